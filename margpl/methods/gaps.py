"""Views and rows in which the detector did not count."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

CLIFF_COUNTS = 100  # Blur and noise cannot take a whole view, or row, from this many counts to none.


def gaps(
    counts: Float[np.ndarray, "view *bins"],
) -> tuple[Bool[np.ndarray, " view"], Bool[np.ndarray, " row"]]:
    """The runs of empty views, and of empty rows, that begin too abruptly to be the patient's doing.

    >>> gaps(np.array([[300.0], [0], [0], [9], [0]]))[0].tolist()
    [False, True, True, False, False]
    """
    cube = np.atleast_3d(counts)

    def along(totals: np.ndarray) -> np.ndarray:
        beside_many = ndimage.binary_dilation(totals >= CLIFF_COUNTS)
        return ndimage.binary_propagation(beside_many & (totals == 0), mask=totals == 0)

    return along(cube.sum(axis=(1, 2))), along(cube.sum(axis=(0, 1)))
