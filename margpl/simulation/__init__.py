"""Phantoms, simulated scans, and the experiment function."""
