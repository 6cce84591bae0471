"""Files: the only place where units and frames are converted."""
