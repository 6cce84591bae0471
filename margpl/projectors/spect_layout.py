"""Which voxels a SPECT projector sees, and where each view's lattice lies so as to hold them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.projectors.rotation import SIZES, size_like
from margpl.projectors.spect_geometry import SpectGeometry

RIM_VOXELS = 1.5  # A lattice as wide as its grid holds all but these, however it is turned and shifted.


class Layout(NamedTuple):
    """Positions are in voxels from the axis: towards a view's detector, and along its bins.

    Attributes:
        field: The columns of voxels that are seen.
        lattice: Its depths and bins.
        middles, shifts: In each view, the position of the grid's middle, and that of the lattice's.
    """

    grid: Grid
    field: Bool[np.ndarray, "width width"]
    lattice: tuple[int, int]
    middles: Float[np.ndarray, "view 2"]
    shifts: Int[np.ndarray, "view 2"]


def _from_middle(width: int) -> Float[np.ndarray, "width width"]:
    return np.hypot(*(np.indices((width, width)) - (width - 1) / 2))


def about_the_axis(geometry: SpectGeometry, width: int | None) -> Layout:
    """All that is within the orbit or, if that is more, within the grid's inscribed cylinder."""
    width = size_like(geometry.bins, width or geometry.bins)
    field = _from_middle(width) <= max(width / 2, max(geometry.radii) / geometry.bin_size)
    depths = size_like(width + 2, 2 * _from_middle(width)[field].max() + 2, SIZES)
    none = np.zeros((len(geometry.angles), 2), int)
    return Layout(geometry.grid(width), field, (depths, geometry.bins), 1.0 * none, none)


def around(geometry: SpectGeometry, grid: Grid) -> Layout:
    """The cylinder just within a grid that may lie off the axis."""
    width = grid.shape[0]
    centred = geometry.grid(size_like(geometry.bins, width))
    x, y = np.round(centred.to_indices(grid.origin)[:2]).astype(int).tolist()
    aligned = centred.window([x, y, 0][: grid.ndim], centred.shape)
    if grid.shape != aligned.shape or not np.allclose(grid.affine, aligned.affine, atol=1e-3):
        raise InputError(
            "A SPECT grid must be a square part of `geometry.grid()`, with all its slices, and a width that "
            "is odd or even as the number of bins is."
        )
    sines, cosines = np.sin(geometry.angles), np.cos(geometry.angles)
    middles = np.stack([-sines * x - cosines * y, cosines * x - sines * y], axis=1)
    bins, shifts = min(width, geometry.bins), np.round(middles).astype(int)
    spare = (geometry.bins - bins) // 2  # The lattice stays on the detector, which sees no more.
    shifts[:, 1] = shifts[:, 1].clip(-spare, spare)
    return Layout(grid, _from_middle(width) <= width / 2 - RIM_VOXELS, (width, bins), middles, shifts)
