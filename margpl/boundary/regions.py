"""What a boundary says about its regions: where they probably are, and how large."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.shape import Shape
from margpl.boundary.window import window_around
from margpl.errors import InputError
from margpl.geometry.grid import Grid, by_planes
from margpl.geometry.image import Image
from margpl.numerics import matmul, norm, normal_cdf

BATCH = 2**15


class RegionSizes(NamedTuple):
    """Each region's volume, with a standard deviation, and the RMS standard deviation of its radius."""

    volume_ml: Float[Array, " region"]
    volume_sd_ml: Float[Array, " region"]
    radial_sd_mm: Float[Array, " region"]


@functools.partial(jax.jit, static_argnames="grid")
def region_sizes(boundary: Boundary, grid: Grid) -> RegionSizes:
    """The regions' sizes. A 2D region is as thick as the slice of `grid`."""
    volumes, loadings = volumes_and_loadings(boundary, grid)
    radial_variance = jnp.mean(jnp.sum(boundary.radial_loadings() ** 2, axis=-1), axis=-1)
    return RegionSizes(volumes, norm(loadings), jnp.sqrt(radial_variance))


def volumes_and_loadings(
    boundary: Boundary, grid: Grid
) -> tuple[Float[Array, " region"], Float[Array, "region z"]]:
    """Each region's volume in mL, and how it depends on z."""

    def of(region: int, shape: Shape) -> tuple[Array, Array]:
        unchanged = jnp.zeros_like(shape.coefficients)
        size, growth = jax.value_and_grad(lambda change: shape.reshaped(change).size())(unchanged)
        return size, matmul(growth, boundary.shape_factor(region))

    sizes, loadings = zip(*(of(*each) for each in enumerate(boundary.shapes)), strict=True)
    to_ml = grid.voxel_ml / grid.voxel_size**grid.ndim
    return to_ml * jnp.stack(sizes), to_ml * jnp.stack(loadings)


def require_apart(boundary: Boundary, names: Sequence[str]) -> None:
    """Regions may touch, but what lies in two of them would be counted twice."""
    if (
        len(names) > 1
        and (shares := np.asarray(_shares_within(boundary)) * (1 - np.eye(len(names)))).max() > 0.05
    ):
        first, second = sorted(np.unravel_index(shares.argmax(), shares.shape))
        raise InputError(
            f"The regions '{names[first]}' and '{names[second]}' overlap. "
            "Give one seed for each region, and pick masks that are apart with --label."
        )


@jax.jit
def _shares_within(boundary: Boundary) -> Float[Array, "region other"]:
    """How much of a layer just inside each other region's surface lies in the region."""

    def layer(shape: Shape) -> Array:
        return shape.outline() - 0.3 * shape.thickness * shape.near(shape.outline())[0].normal

    layers = jnp.stack([layer(shape) for shape in boundary.shapes])
    inside = jnp.stack([shape.near(layers)[0].distance > 0 for shape in boundary.shapes])
    # Where a region is thin, its layer passes right through it.
    return jnp.mean(inside & jnp.diagonal(inside).T, axis=-1)


def region_labels(boundary: Boundary, grid: Grid) -> Image:
    """For each voxel, the number from 1 of the region in which its centre lies deepest, or 0."""
    labels, deepest = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    for number, shape in enumerate(boundary.shapes, 1):
        window = window_around(Boundary.exact(shape), grid, 0.0)
        indices = np.indices(window.grid.shape).reshape(grid.ndim, -1).T + window.start
        # In batches of one size, so that nothing compiles for the next region.
        batches = np.resize(grid.to_world(indices), (-(-len(indices) // BATCH), BATCH, grid.ndim))
        depths = np.concatenate([_depths(shape, points) for points in batches])[: len(indices)]
        is_deepest = depths > deepest[*indices.T]
        labels[*indices[is_deepest].T], deepest[*indices[is_deepest].T] = number, depths[is_deepest]
    return Image(labels, grid)


@jax.jit
def _depths(shape: Shape, points: Float[np.ndarray, "point dim"]) -> Float[Array, " point"]:
    return shape.near(jnp.asarray(points))[0].distance


def region_probability(boundary: Boundary, grid: Grid) -> Image:
    """The probability that each voxel's centre lies in a region."""
    total = jnp.zeros(grid.shape)
    for region in (boundary.regions(index).pruned() for index in range(len(boundary.shapes))):
        window = window_around(region, grid, grid.spacing.max())
        total += window.embed(_probability(region, window.grid)[None], outside=0)[0]
    return Image(jnp.minimum(total, 1), grid)


@functools.partial(jax.jit, static_argnames="grid")
def _probability(region: Boundary, grid: Grid) -> Float[Array, "*grid"]:
    def at(points: Array) -> Array:
        level_set = region.at(points)
        return normal_cdf(level_set.mean / level_set.sd)[0]

    return by_planes(at, grid)


@functools.partial(jax.jit, static_argnames="grid")
def fractions_and_distances(
    boundary: Boundary, grid: Grid
) -> tuple[Float[Array, "region *grid"], Float[Array, "region *grid"]]:
    """The share of each voxel that is inside each mean boundary, and its centre's signed distance in mm."""

    def at(points: Array) -> tuple[Array, Array]:
        covers = [shape.cover(points, grid.steps) for shape in boundary.shapes]
        return jnp.stack([c.fraction for c in covers]), jnp.stack([c.distance for c in covers])

    return by_planes(at, grid, axis=1)
