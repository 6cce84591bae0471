"""Other ways to regularize, from the literature, for comparison."""
