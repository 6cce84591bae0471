"""From an MRI and a seed point to a posterior over the boundary."""
