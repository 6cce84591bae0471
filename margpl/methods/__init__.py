"""The named methods, from counts and a boundary to an image and its regional uptake."""
