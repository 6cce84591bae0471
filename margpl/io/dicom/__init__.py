"""Reading DICOM. pydicom is slow to import, so these modules are imported only when they are needed."""
