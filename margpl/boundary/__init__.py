"""Closed splines, and the Gaussian level set that describes an uncertain boundary."""
