"""Moving an image in the world."""

import numpy as np
from numpy.typing import ArrayLike

from margpl.geometry.grid import Grid
from margpl.geometry.image import Image


def transformed(image: Image, matrix: ArrayLike) -> Image:
    """The same voxels, each moved by a 4 × 4 `matrix` in RAS mm. Nothing is resampled."""
    return Image(image.values, Grid.from_affine(image.grid.shape, np.asarray(matrix) @ image.grid.affine))
