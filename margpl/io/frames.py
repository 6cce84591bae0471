"""DICOM and ITK count x to the left and y to the back (LPS), where margpl counts the other way (RAS)."""

import numpy as np

# Its own inverse.
SWAP_LPS_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
