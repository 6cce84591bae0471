"""Dead and hot detector elements, found from the counts before any solve."""
