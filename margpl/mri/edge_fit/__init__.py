"""The fit to real images, which assumes of them only that the region ends at an edge."""
