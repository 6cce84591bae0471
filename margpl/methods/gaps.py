"""Views and rows in which the detector did not count."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from margpl.projectors.projector import Projector, innermost
from margpl.projectors.spect import SpectProjector

CLIFF_COUNTS = 100  # Blur and noise cannot take a whole view, or row, from this many counts to none.


def gaps(
    counts: Float[np.ndarray, "view *bins"], projector: Projector
) -> tuple[Bool[np.ndarray, " view"], Bool[np.ndarray, " row"]]:
    """The runs of empty views, and of SPECT's rows, that begin too abruptly to be the patient's doing."""
    projector = innermost(projector)
    cube = np.atleast_3d(counts)

    def along(totals: np.ndarray) -> np.ndarray:
        beside_many = ndimage.binary_dilation(totals >= CLIFF_COUNTS)
        return ndimage.binary_propagation(beside_many & (totals == 0), mask=totals == 0)

    return along(cube.sum(axis=(1, 2))), along(cube.sum(axis=(0, 1))) & isinstance(projector, SpectProjector)
