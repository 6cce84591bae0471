"""A region's uptake, allowing for the voxels that it only partly fills."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import fractions_and_distances, volumes_ml
from margpl.boundary.shape import Shape
from margpl.boundary.window import Window, outlines_and_sd, require_same_dimensions, window_around
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.numerics import divide, einsum
from margpl.pytrees import is_concrete

SHELL_VOXELS = 3.0
LEAST_SURFACE_IN_GRID = 0.4


class Uptake(NamedTuple):
    """For each region, in the image's units.

    Attributes:
        mean: The concentration c from a fit of λ ≈ c f + b (1 − f) near the region, where f is the share
            of each voxel that is inside.
        total: mean × volume_ml.
        plain_mean: Σ f λ / Σ f, which mixes in some background even on a perfect image.
        share_in_field: How much of the region the image holds. The rest is taken to be like it.
    """

    volume_ml: Float[Array, " region"]
    mean: Float[Array, " region"]
    total: Float[Array, " region"]
    plain_mean: Float[Array, " region"]
    share_in_field: Float[Array, " region"]


class UptakeGauge(NamedTuple):
    """Uptake as linear functions of the image, so that one boundary can measure many images."""

    volume_ml: Float[Array, " region"]
    mean: Float[Array, "region *grid"]
    plain_mean: Float[Array, "region *grid"]
    contrast: Float[Array, "region *grid"]
    share_in_field: Float[Array, " region"]

    def __call__(self, image: Float[Array, "*grid"]) -> Uptake:
        mean, plain_mean = (einsum("r...,...->r", weights, image) for weights in (self.mean, self.plain_mean))
        return Uptake(self.volume_ml, mean, mean * self.volume_ml, plain_mean, self.share_in_field)


def regional_uptake(image: Image, boundary: Boundary) -> Uptake:
    """The uptake inside each of the boundary's regions, which must not overlap."""
    return uptake_gauge(boundary, image.grid)(jnp.asarray(image.values))


def uptake_gauge(boundary: Boundary, grid: Grid) -> UptakeGauge:
    require_measurable(boundary, grid)
    certain = Boundary.exact(*boundary.shapes)
    window = window_around(certain, grid, SHELL_VOXELS * grid.voxel_size)
    return _gauge(boundary.shapes, window, volumes_ml(boundary, grid), grid.voxel_ml)


def require_measurable(boundary: Boundary, grid: Grid) -> None:
    """Refuse a region that is smaller than a voxel, or mostly outside the grid."""
    require_same_dimensions(boundary, grid)
    if not is_concrete(boundary):
        return
    with jax.ensure_compile_time_eval():
        volume_ml = np.asarray(volumes_ml(boundary, grid))
    from_middle = grid.to_indices(outlines_and_sd(boundary)[0]) - (np.array(grid.shape) - 1) / 2
    seen = np.all(np.abs(from_middle) <= np.array(grid.shape) / 2, axis=-1).mean(axis=1)
    if volume_ml.min() < grid.voxel_ml:
        raise InputError(
            f"Region {volume_ml.argmin() + 1} holds {volume_ml.min():.2g} mL, less than a voxel of the "
            f"scan ({grid.voxel_ml:.2g} mL), so its uptake cannot be measured. Enlarge it, or leave it out."
        )
    if seen.min() < LEAST_SURFACE_IN_GRID:
        raise InputError(
            f"Only {seen.min():.0%} of region {seen.argmin() + 1}'s surface lies in the emission image: "
            "the anatomy and the scan do not overlap there. Check that they are registered."
        )


@jit
def _gauge(
    shapes: Sequence[Shape], window: Window, volumes: Float[Array, " region"], voxel_ml: float
) -> UptakeGauge:
    fractions, distances = fractions_and_distances(shapes, window.lattice)
    regions = len(fractions)
    levels = jnp.concatenate([fractions, 1 - fractions.sum(axis=0, keepdims=True)])

    def own_and_background(region: Array) -> tuple[Array, Array]:
        # Each region has a background of its own. A neighbour that reaches into it gets a level too.
        nearby = levels * jnp.clip(distances[region] / window.lattice.voxel_size + SHELL_VOXELS + 0.5, 0, 1)
        inverse = jnp.linalg.inv(einsum("a...,b...->ab", nearby, levels) + 1e-6 * jnp.eye(regions + 1))
        return einsum("a,a...->...", inverse[region], nearby), einsum("a,a...->...", inverse[-1], nearby)

    voxels = fractions.sum(axis=range(1, fractions.ndim), keepdims=True)
    own, background = jax.lax.map(own_and_background, jnp.arange(regions))
    mean, plain_mean, contrast = (
        window.embed(f, outside=0) for f in (own, divide(fractions, voxels), own - background)
    )
    return UptakeGauge(volumes, mean, plain_mean, contrast, voxels.ravel() * voxel_ml / volumes)
