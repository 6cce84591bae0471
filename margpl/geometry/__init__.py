"""Grids with world coordinates, images on them, and their pairs of neighbours."""
