"""Linear operators from an activity image to expected counts."""
