"""Grids of experiments, in batches, over devices and machines."""
