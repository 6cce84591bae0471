"""margpl's own files, and the folders that hold them."""
