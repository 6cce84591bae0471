"""Whether a mask is cut by the edge of its file."""

import numpy as np
from jaxtyping import Bool, Float

from margpl.geometry.image import Image

# As shares of the mask's largest cross-section. A sphere cut at the first has lost about 1% of its volume.
BLUNT = 0.15
VERY_BLUNT = 0.6


def is_cut_by_edge(mask: Image) -> bool:
    """Whether the region would go on beyond its grid. Give the mask as it was read, before any padding.

    A whole region tapers towards a border that it touches. A file that is cropped to its bounding box is
    touched on every side, and there only a very blunt end opposite a tapering one is taken for a cut.

    >>> from margpl.geometry.grid import Grid
    >>> disc = np.hypot(*(np.indices((20, 20)) - 9.5)) < 8
    >>> [is_cut_by_edge(Image(part, Grid.centred(part.shape, 1.0))) for part in (disc[2:18, 2:18], disc[6:])]
    [False, True]
    """
    values = np.asarray(mask.values, np.float32)
    axes = range(values.ndim)
    areas = [values.sum(tuple(np.delete(axes, axis))) for axis in axes if values.shape[axis] > 1]
    if not areas or not values.any():
        return False
    ends = np.array([[_beyond(each), _beyond(each[::-1])] for each in areas])
    if all(each[0] > 0 and each[-1] > 0 for each in areas):
        return bool(np.any((ends.max(axis=1) > VERY_BLUNT) & (ends.min(axis=1) < BLUNT)))
    return bool(ends.max() > BLUNT)


def at_cut(mask: Image, points: Float[np.ndarray, "point dim"]) -> Bool[np.ndarray, " point"]:
    """Which of these world points lie where the mask is cut."""
    indices, last = mask.grid.to_indices(points), np.subtract(mask.grid.shape, 1)
    at_border = ((indices < 0) | (indices > last)) & (last > 0)
    return np.logical_and(is_cut_by_edge(mask), at_border.any(axis=1))


def _beyond(areas: Float[np.ndarray, " slice"]) -> float:
    """The cross-section one slice before the first, by linear extrapolation, as a share of the largest."""
    return float(min(2 * areas[0] - areas[1], areas[0]) / areas.max())
