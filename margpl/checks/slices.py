"""A scanner's images as [x, y, slice]: in 2D too, and whichever of the grid's axes lies along the bore."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from margpl.boundary.shape import Shape
from margpl.geometry.grid import Grid

Volume = Float[np.ndarray, "x y slice"]
Mask = Bool[np.ndarray, "x y slice"]
Slices = Bool[np.ndarray, " slice"]


class Slicing(NamedTuple):
    grid: Grid
    axis: int

    @property
    def spacing(self) -> Float[np.ndarray, "3"]:
        spacing = np.resize(self.grid.spacing, 3)
        return np.r_[np.delete(spacing, self.axis), spacing[self.axis]]

    def volume(self, image: ArrayLike) -> Volume:
        return np.moveaxis(np.atleast_3d(np.asarray(image)), self.axis, 2)

    def within(self, slices: Slices, image: Float[np.ndarray, "*grid"]) -> Float[np.ndarray, "*grid"]:
        """The image, with zeros in all the other slices."""
        return np.moveaxis(self.volume(image) * slices, 2, self.axis).reshape(image.shape)

    def meets(self, slices: Slices, shape: Shape) -> bool:
        """Whether the shape reaches into any of these slices."""
        if not slices.any():
            return False
        heights = np.round(self.grid.to_indices(np.asarray(shape.outline()))[:, self.axis])
        return bool(
            np.any((heights.min() <= np.flatnonzero(slices)) & (np.flatnonzero(slices) <= heights.max()))
        )
