"""NIfTI and the formats that ITK reads, and what a volume of masks holds."""
