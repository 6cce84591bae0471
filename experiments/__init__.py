"""One script for each figure, table or benchmark. Run them with `python -m experiments`."""
