"""Moving regions of any shape, within their stated error, onto the edges that the MRI shows."""

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from margpl.boundary.from_masks import COHERENT_SHARE
from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.geometry.image import Image

ROUNDS = 3
TOO_FINE = 0.2  # The share of an outline's variance that lies within patches, where it cannot be corrected.
REACH_IN_SDS = 3.0
CLEAR_EDGE = 2.0  # An edge counts as much as none when it is this many times the spread within its patch.
EDGE_SD_VOXELS = 0.4  # Where a blurred edge "is" cannot be told much better than this.


def snap_to_edges(boundary: Boundary, image: Image) -> Boundary:
    """Condition a boundary on the MRI, patch by patch. Where that shows no clear edge, nothing changes."""
    if boundary.ndim != image.grid.ndim or not image.grid.contains(boundary.pivot):
        raise InputError("The regions are not inside the anatomy. Check that they were drawn on it.")
    values, size = np.asarray(image.values), boundary.factor.shape[1]
    z: np.ndarray = np.zeros(size)
    for _ in range(ROUNDS):
        precision, pull = np.eye(size), np.zeros(size)
        for points, normals, bumps, loadings in jax.device_get(_surfaces(boundary, z)):
            patches = bumps.T / (bumps.sum(axis=0)[:, None] + 1e-9)
            moves = patches @ loadings
            sds = np.linalg.norm(moves, axis=1) + 1e-6
            offsets, information = _edges(Image(values, image.grid), points, normals, patches, moves @ z, sds)
            # Part of the patches' error is common to all: outlines lie inside or outside of edges by habit.
            alone = np.diag(information)
            shared = np.median(information) / COHERENT_SHARE + information.sum()
            weighed = moves.T @ (alone - np.outer(information, information) / shared)
            precision, pull = precision + weighed @ moves, pull + weighed @ offsets
        z = np.linalg.solve(precision, pull)
    covariance = (1 - TOO_FINE) * np.linalg.inv(precision) + TOO_FINE * np.eye(size)
    factor = np.asarray(boundary.factor) @ np.linalg.cholesky(covariance)
    return Boundary(_moved(boundary, z).shapes, jax.device_put(factor))


_moved = jax.jit(Boundary.moved)


@jax.jit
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
    reach = REACH_IN_SDS * sds.max() + 3 * voxel
    steps = np.arange(-reach, reach, voxel / 4)
    indices = image.grid.to_indices(points + steps[:, None, None] * normals)
    profiles = ndimage.map_coordinates(image.values, np.moveaxis(indices, -1, 0), float, 1, "nearest")
    slopes = ndimage.gaussian_filter1d(profiles, 3.0, axis=0, order=1, mode="nearest")
    strength = np.abs(slopes @ patches.T)
    # The spread is taken off the edge too, since an edge that lies askew in its patch also spreads it.
    spread = np.median(np.sqrt(np.maximum(slopes**2 @ patches.T - strength**2, 0)), axis=0)
    clarity = strength / (CLEAR_EDGE * spread + 1e-3 * strength.max() + 1e-30)
    is_peak = (strength > np.roll(strength, 1, axis=0)) & (strength >= np.roll(strength, -1, axis=0))

    # Each peak, or none, may be the boundary. Their mixture's moments give one Gaussian observation.
    offsets = steps[:, None] + moved
    odds = is_peak * (2 * clarity) ** 4 * np.exp(-0.5 * (offsets / sds) ** 2)
    chance = odds.sum(axis=0) / (1 + odds.sum(axis=0))
    odds /= odds.sum(axis=0) + 1e-30
    mean = np.sum(odds * offsets, axis=0)
    rivalry = np.sum(odds * (offsets - mean) ** 2, axis=0)
    variance = rivalry + (EDGE_SD_VOXELS * voxel) ** 2 + (1 / (chance + 1e-9) - 1) * (sds**2 + mean**2)
    return mean, 1 / variance
