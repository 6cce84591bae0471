"""The voxels of an MRI that lie near a boundary, in batches of one size."""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.boundary.spline import Rays, Spline, crossing, dense_directions, radial_matrix
from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.mri.arrays import AnyArray, map_batches, namespace, on_host, same_arithmetic
from margpl.mri.spline_fit.shading import shading
from margpl.pytrees import is_concrete

BATCH = 2048  # Voxels at once. Derivatives take memory for each voxel and parameter.
MOST_VOXELS = 2**17  # With so many, the radii are known to a small fraction of a voxel.


@dataclasses.dataclass(frozen=True)
class BandWidths:
    """In voxels from the first outline. They allow for its error, and for a blur of a voxel or two."""

    least: float = 5
    most: float = 8
    share_of_radius: float = 0.35  # The half-width between those limits.
    along_ray: float = 12  # Where the outline is steep, a voxel near its tangent plane may be far from it.
    leeway: float = 3  # How far the boundary can move and still have the band on both sides.
    blurred: float = 2  # Farther out, a voxel shows its side's own grey level.


WIDTHS = BandWidths()


class Voxels(NamedTuple):
    """A batch of a band's voxels. Those with `used` 0 only fill out the arrays."""

    values: Float[AnyArray, "*voxel"]
    used: Float[AnyArray, "*voxel"]
    shading_inside: Float[AnyArray, "*voxel"]
    shading_outside: Float[AnyArray, "*voxel"]
    rays: Rays


class Band(NamedTuple):
    """The batches, stacked along a first axis, with the grid's `steps` and `voxel_size`."""

    batches: Voxels
    steps: Float[AnyArray, "dim dim"]
    voxel_size: Float[AnyArray, ""]


@same_arithmetic()
def band_around(image: Image, spline: Spline) -> Band:
    """The voxels within 5 to 8 of the spline. Farther ones say nothing of θ, and may be other tissue."""
    grid, spline = image.grid, on_host(spline)
    indices, used = _band_indices(spline, grid)
    xp = namespace(image, spline, indices)
    points = indices @ grid.steps.T + grid.origin
    values = xp.asarray(image.values)[*xp.moveaxis(indices, -1, 0)].astype(float)
    rays, distance, cosine = map_batches(_locate, points, spline)
    used = used & _is_near(distance, cosine, spline, grid)

    depth = distance.ravel() / grid.voxel_size
    sides = used.ravel() & xp.stack([depth > WIDTHS.blurred, depth < -WIDTHS.blurred])
    inside, outside = shading(values.ravel(), sides, rays.basis.value.reshape(-1, spline.knots))
    batches = Voxels(
        values, used.astype(float), inside.reshape(used.shape), outside.reshape(used.shape), rays
    )
    return Band(batches, grid.steps, np.array(grid.voxel_size))


def _band_indices(
    spline: Spline, grid: Grid
) -> tuple[Int[AnyArray, "batch voxel dim"], Bool[AnyArray, "batch voxel"]]:
    """Voxels among which are all of the band's, or an even sample of those; and which are not padding."""
    if is_concrete(spline):
        candidates = _box_around(spline, grid)
    else:
        candidates = np.indices(grid.shape).reshape(grid.ndim, -1).T
        if len(candidates) <= MOST_VOXELS:
            return _batched(candidates, math.ceil(len(candidates) / max(len(candidates) // BATCH, 1)))
    if len(candidates) > MOST_VOXELS:
        # A Kronecker sequence, by position so that the voxels' order in the file does not matter.
        candidates = candidates[np.argsort(grid.to_world(candidates) @ np.sqrt([2, 3, 5])[: grid.ndim] % 1)]

    def is_near(indices: AnyArray, spline: Spline) -> AnyArray:
        _, distance, cosine = _locate(indices @ grid.steps.T + grid.origin, spline)
        return _is_near(*on_host((distance, cosine)), spline, grid)

    near = map_batches(is_near, _batched(candidates)[0], spline).ravel()[: len(candidates)]
    if is_concrete(near):
        return _batched(candidates[near][:MOST_VOXELS])
    size = min(BATCH * math.ceil(len(candidates) / BATCH), MOST_VOXELS)
    chosen = jnp.flatnonzero(near, size=size, fill_value=-1).reshape(-1, BATCH)
    return jnp.asarray(candidates)[chosen], chosen >= 0


def _batched(
    indices: Int[np.ndarray, "voxel dim"], size: int = BATCH
) -> tuple[Int[np.ndarray, "batch size dim"], Bool[np.ndarray, "batch size"]]:
    count = max(math.ceil(len(indices) / size), 1)
    is_real = np.arange(count * size).reshape(count, size) < len(indices)
    return np.resize(indices, (count, size, indices.shape[1])), is_real


def _box_around(spline: Spline, grid: Grid) -> Int[np.ndarray, "voxel dim"]:
    directions = dense_directions(grid.ndim)
    radii = radial_matrix(*directions.shape, spline.knots) @ spline.coefficients
    outline = grid.to_indices(spline.centre + radii[:, None] * directions)
    reach = WIDTHS.along_ray * grid.voxel_size * np.linalg.norm(np.linalg.inv(grid.steps), axis=1)
    low, high = (
        np.clip(corner, 0, grid.shape).astype(int)
        for corner in (outline.min(0) - reach, outline.max(0) + reach + 2)
    )
    return np.indices(high - low).reshape(grid.ndim, math.prod(high - low)).T + low


@jit
def _locate(
    points: Float[Array, "voxel dim"], spline: Spline
) -> tuple[Rays, Float[Array, " voxel"], Float[Array, " voxel"]]:
    """The points' rays, and the `distance` and `cosine` of their crossings."""
    rays = spline.rays(points)
    where = crossing(rays, spline.coefficients)
    return rays, where.distance, where.cosine


def _is_near(
    distance: Float[AnyArray, "*voxel"], cosine: Float[AnyArray, "*voxel"], spline: Spline, grid: Grid
) -> Bool[AnyArray, "*voxel"]:
    xp, radius = namespace(distance, spline), spline.mean_radius / grid.voxel_size
    half_width = xp.clip(WIDTHS.share_of_radius * radius, WIDTHS.least, WIDTHS.most)
    return xp.abs(distance) / grid.voxel_size < xp.minimum(half_width, WIDTHS.along_ray * cosine)
