"""Splines and masks, and the Gaussian level set that describes an uncertain boundary."""
