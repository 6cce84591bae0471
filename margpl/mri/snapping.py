"""Moving regions of any shape, within their stated error, onto the edges that the MRI shows."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from margpl.boundary.from_masks import COHERENT_SHARE
from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.numerics import one_blas_thread


@dataclasses.dataclass(frozen=True)
class SnappingSettings:
    """Empirical values."""

    rounds: int = 3
    fine_share: float = 0.2  # Of an outline's variance. It lies within patches, and cannot be corrected.
    # How far along its normals the outline is searched: the sum of these two.
    reach_sds: float = 3.0
    reach_voxels: float = 3.0
    samples_per_voxel: int = 4
    smoothing_voxels: float = 0.75  # The standard deviation of the Gaussian whose derivative gives slopes.
    # A peak is as likely the edge as not when its mean slope is the sum of these multiples...
    clear_of_spread: float = 1.0  # ...of the slopes' spread within its patch...
    faintest_share: float = 5e-4  # ...and of the steepest slope anywhere.
    odds_power: int = 4
    edge_sd_voxels: float = 0.4  # The place of a blurred edge cannot be told much better than this.


SNAPPING = SnappingSettings()


@one_blas_thread()
def snap_to_edges(boundary: Boundary, image: Image) -> Boundary:
    """Condition a boundary on the MRI, patch by patch. Where that shows no clear edge, nothing changes."""
    if boundary.ndim != image.grid.ndim or not image.grid.contains(boundary.pivot):
        raise InputError("The regions are not inside the anatomy. Check that they were drawn on it.")
    values, size = np.asarray(image.values), boundary.factor.shape[1]
    z: np.ndarray = np.zeros(size)
    for _ in range(SNAPPING.rounds):
        precision, precision_mean = np.eye(size), np.zeros(size)
        for points, normals, bumps, loadings in jax.device_get(_surfaces(boundary, z)):
            patches = bumps.T / (bumps.sum(axis=0)[:, None] + 1e-9)
            moves = patches @ loadings
            sds = np.linalg.norm(moves, axis=1) + 1e-6
            offsets, information = _edges(Image(values, image.grid), points, normals, patches, moves @ z, sds)
            # Part of the patches' error is common to all: outlines lie inside or outside of edges by habit.
            alone = np.diag(information)
            shared = np.median(information) / COHERENT_SHARE + information.sum()
            weighted = moves.T @ (alone - np.outer(information, information) / shared)
            precision, precision_mean = precision + weighted @ moves, precision_mean + weighted @ offsets
        z = np.linalg.solve(precision, precision_mean)
    covariance = (1 - SNAPPING.fine_share) * np.linalg.inv(precision) + SNAPPING.fine_share * np.eye(size)
    factor = np.asarray(boundary.factor) @ np.linalg.cholesky(covariance)
    shapes = _moved(boundary, z).shapes
    return Boundary(shapes, jax.device_put(factor), ("snap_to_edges",) * len(shapes))


_moved = jit(Boundary.moved)


@jit
def _surfaces(boundary: Boundary, z: Float[Array, " z"]) -> list[tuple[Array, Array, Array, Array]]:
    """For each region at z: points of its outline, its normals, each knot's share in them, and l."""
    moved, surfaces = boundary.moved(z), []
    for region, shape in enumerate(moved.shapes):
        points = shape.outline()
        where, bumps = shape.near(points)
        surfaces.append((points, where.normal, bumps, moved.region_at(region, points)[1]))
    return surfaces


def _edges(
    image: Image,
    points: Float[np.ndarray, "point dim"],
    normals: Float[np.ndarray, "point dim"],
    patches: Float[np.ndarray, "patch point"],
    moved: Float[np.ndarray, " patch"],
    sds: Float[np.ndarray, " patch"],
) -> tuple[Float[np.ndarray, " patch"], Float[np.ndarray, " patch"]]:
    """How far out from its first place each patch's edge lies, and one over the variance of that."""
    voxel = image.grid.voxel_size
    reach = SNAPPING.reach_sds * sds.max() + SNAPPING.reach_voxels * voxel
    steps = np.arange(-reach, reach, voxel / SNAPPING.samples_per_voxel)
    indices = image.grid.to_indices(points + steps[:, None, None] * normals)
    profiles = ndimage.map_coordinates(image.values, np.moveaxis(indices, -1, 0), float, 1, "nearest")
    smoothing = SNAPPING.smoothing_voxels * SNAPPING.samples_per_voxel
    slopes = ndimage.gaussian_filter1d(profiles, smoothing, axis=0, order=1, mode="nearest")
    strength = np.abs(slopes @ patches.T)
    # The spread is taken off the edge too, since an edge that lies askew in its patch also spreads it.
    spread = np.median(np.sqrt(np.maximum(slopes**2 @ patches.T - strength**2, 0)), axis=0)
    clarity = strength / (
        SNAPPING.clear_of_spread * spread + SNAPPING.faintest_share * strength.max() + 1e-30
    )
    is_peak = (strength > np.roll(strength, 1, axis=0)) & (strength >= np.roll(strength, -1, axis=0))

    # Each peak, or none, may be the boundary. Their mixture's moments give one Gaussian observation.
    offsets = steps[:, None] + moved
    odds = is_peak * clarity**SNAPPING.odds_power * np.exp(-0.5 * (offsets / sds) ** 2)
    chance = odds.sum(axis=0) / (1 + odds.sum(axis=0))
    odds /= odds.sum(axis=0) + 1e-30
    mean = np.sum(odds * offsets, axis=0)
    between_peaks = np.sum(odds * (offsets - mean) ** 2, axis=0)
    variance = (
        between_peaks
        + (SNAPPING.edge_sd_voxels * voxel) ** 2
        + (1 / (chance + 1e-9) - 1) * (sds**2 + mean**2)
    )
    return mean, 1 / variance
