"""The part of a SPECT scan's field of view that holds the patient, and so is worth reconstructing."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.scans.scan import Scan
from margpl.projectors.attenuation import TISSUE_PER_CM
from margpl.projectors.collimator import Collimator
from margpl.projectors.rotation import SIZES, size_like
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.projectors.spect_layout import RIM_VOXELS, around

AIR_MM = 16.0  # Kept around the skin: enough for breathing, and for the checks of the map's outline.
BLUR_SDS = 3.0  # How far the tissue's own counts may spread.
# Beyond that, a column of bins holds a source if it has more than this many times its additive term, plus
# this share of the fullest column's counts, by this many standard deviations.
ADDITIVE_FACTOR, NEGLIGIBLE_SHARE, SIGNIFICANT = 1.5, 1e-3, 5.0


def body_grid(
    scan: Scan, mu: Image | None, blur: Collimator, additive: ArrayLike | None = None
) -> Grid | None:
    """The smallest of a few grids that holds the tissue and all the activity, for `scan_projector`.

    It is None if that would save nothing, or if counts come from beyond it that `additive` (default: the
    scan's own scatter) does not explain.
    """
    if mu is None or not isinstance(scan.geometry, SpectGeometry) or mu.grid.ndim != scan.counts.ndim:
        return None
    geometry = scan.geometry.placed_on(mu.grid)
    tissue = _tissue_outline(geometry, mu)
    if not len(tissue):
        return None
    middle = np.round((tissue.min(axis=0) + tissue.max(axis=0)) / 2)
    radius = np.hypot(*(tissue - middle).T).max()
    width = size_like(geometry.bins, 2 * (radius + AIR_MM / geometry.bin_size + RIM_VOXELS), SIZES)
    if width > geometry.bins:
        return None
    centred = geometry.grid(width)
    grid = centred.window([*middle, 0][: centred.ndim], centred.shape)
    reach = max(width / 2, radius + BLUR_SDS * blur.sigma(np.max(geometry.radii)) / geometry.bin_size)
    from_middle = np.arange(geometry.bins) - (geometry.bins - 1) / 2 - around(geometry, grid).middles[:, 1:]
    return None if np.any(_shows_a_source(scan, additive) & (np.abs(from_middle) > reach)) else grid


def _tissue_outline(geometry: SpectGeometry, mu: Image) -> Float[np.ndarray, "point 2"]:
    """Points that span the tissue's shadow along the axis, in bins from that axis."""
    is_tissue = np.asarray(mu.values) > TISSUE_PER_CM
    ends = np.argwhere(is_tissue & ~(np.roll(is_tissue, 1, axis=0) & np.roll(is_tissue, -1, axis=0)))
    at_border = np.argwhere(is_tissue[[0, -1]]) * [len(is_tissue) - 1, *[1] * (mu.grid.ndim - 1)]
    points = mu.grid.to_world(np.vstack([ends, at_border]))
    return geometry.grid().to_indices(points)[:, :2] - (geometry.bins - 1) / 2


def _shows_a_source(scan: Scan, additive: ArrayLike | None) -> Bool[np.ndarray, "view bin"]:
    extra = additive if additive is not None else 0.0 if scan.scatter is None else scan.scatter
    counts, expected = (
        np.atleast_3d(np.broadcast_to(np.asarray(each), scan.counts.shape)).sum(axis=2, dtype=float)
        for each in (scan.counts, extra)
    )
    allowed = ADDITIVE_FACTOR * expected + NEGLIGIBLE_SHARE * counts.max()
    return counts > allowed + SIGNIFICANT * np.sqrt(allowed + 1)
