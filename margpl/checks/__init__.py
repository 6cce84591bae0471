"""Whether the model fits the counts: faulty detector elements before a solve, and misfits after it."""
