"""What a boundary says about its regions: where they probably are, and how large."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.shape import Shape
from margpl.boundary.window import Window, window_around
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid, Lattice, by_planes
from margpl.geometry.image import Image
from margpl.numerics import matmul, norm, normal_cdf
from margpl.pytrees import map_alike, stacked

BATCH = 2**14
LAYER_DEPTH, MOST_OVERLAP = 0.3, 0.05  # Of a region's thickness; and of the layer at that depth.


class RegionSizes(NamedTuple):
    """Each region's volume, with a standard deviation, and the RMS standard deviation of its radius."""

    volume_ml: Float[Array, " region"]
    volume_sd_ml: Float[Array, " region"]
    radial_sd_mm: Float[Array, " region"]


def region_sizes(boundary: Boundary, grid: Grid) -> RegionSizes:
    """The regions' sizes. A 2D region is as thick as the slice of `grid`."""
    return _region_sizes(boundary, grid.ml_per_size)


@jit
def _region_sizes(boundary: Boundary, ml_per_size: float) -> RegionSizes:
    def size_and_sd(shape: Shape, factor: Array) -> tuple[Array, Array]:
        unchanged = jnp.zeros_like(shape.coefficients)
        size, growth = jax.value_and_grad(lambda change: shape.reshaped(change).size())(unchanged)
        return size, norm(matmul(growth, factor))

    sizes, sds = stacked(boundary.map_regions(size_and_sd))
    radial_variance = jnp.mean(jnp.sum(boundary.radial_loadings() ** 2, axis=-1), axis=-1)
    return RegionSizes(ml_per_size * sizes, ml_per_size * sds, jnp.sqrt(radial_variance))


def volumes_ml(boundary: Boundary, grid: Grid) -> Float[Array, " region"]:
    """Those of `region_sizes`, for far less compiling."""
    return jnp.stack(map_alike(functools.partial(_volume_ml, grid.ml_per_size), boundary.shapes))


@jit
def _volume_ml(ml_per_size: float, shape: Shape) -> Float[Array, ""]:
    return ml_per_size * shape.size()


def require_apart(boundary: Boundary, names: Sequence[str]) -> None:
    """Regions may touch, but what lies in two of them would be counted twice."""
    if len(names) < 2:
        return
    shares = _shares_within(boundary) * (1 - np.eye(len(names)))
    if shares.max() > MOST_OVERLAP:
        first, second = sorted(np.unravel_index(shares.argmax(), shares.shape))
        raise InputError(
            f"The regions '{names[first]}' and '{names[second]}' overlap. "
            "Give one seed for each region, and pick masks that are apart with --label."
        )


def _shares_within(boundary: Boundary) -> Float[np.ndarray, "region other"]:
    """How much of a layer just inside each other region's surface lies in the region."""
    layers = np.stack([_inner_layer(shape) for shape in boundary.shapes])
    inside = np.stack([_depths(shape, layers) > 0 for shape in boundary.shapes])
    # Where a region is thin, its layer passes right through it.
    return np.mean(inside & np.diagonal(inside).T, axis=-1)


@jit
def _inner_layer(shape: Shape) -> Float[Array, "point dim"]:
    return shape.outline() - LAYER_DEPTH * shape.thickness * shape.near(shape.outline())[0].normal


def region_labels(boundary: Boundary, grid: Grid) -> Image:
    """For each voxel, the number from 1 of the region in which its centre lies deepest, or 0."""
    labels, deepest = np.zeros(grid.shape, np.uint8), np.zeros(grid.shape, np.float32)
    for number, shape in enumerate(boundary.shapes, 1):
        window = window_around(Boundary.exact(shape), grid, 0.0)
        indices = np.indices(window.shape).reshape(grid.ndim, -1).T + window.start
        depths = _depths(shape, grid.to_world(indices))
        is_deepest = depths > deepest[*indices.T]
        labels[*indices[is_deepest].T], deepest[*indices[is_deepest].T] = number, depths[is_deepest]
    return Image(labels, grid)


def _depths(shape: Shape, points: Float[np.ndarray, "*points dim"]) -> Float[np.ndarray, "*points"]:
    """In batches of one size, so that nothing compiles for the next region."""
    *counts, ndim = points.shape
    batches = np.resize(points, (-(-math.prod(counts) // BATCH), BATCH, ndim))
    return np.concatenate([_distances(shape, batch) for batch in batches])[: math.prod(counts)].reshape(
        counts
    )


@jit
def _distances(shape: Shape, points: Float[Array, "point dim"]) -> Float[Array, " point"]:
    return shape.near(points)[0].distance


def region_probability(boundary: Boundary, grid: Grid) -> Image:
    """The probability that each voxel's centre lies in a region."""
    total = jnp.zeros(grid.shape)
    for region in (boundary.regions(index).pruned() for index in range(len(boundary.shapes))):
        total += _probability(region, window_around(region, grid, grid.spacing.max()))
    return Image(jnp.minimum(total, 1), grid)


@jit
def _probability(region: Boundary, window: Window) -> Float[Array, "*grid"]:
    def at(points: Array) -> Array:
        level_set = region.at(points)
        return normal_cdf(level_set.mean / level_set.sd)[0]

    return window.embed(by_planes(at, window.lattice)[None], outside=0)[0]


@jit
def fractions_and_distances(
    shapes: Sequence[Shape], lattice: Lattice
) -> tuple[Float[Array, "region *grid"], Float[Array, "region *grid"]]:
    """The share of each voxel that is inside each shape, and its centre's signed distance in mm."""

    def of(shape: Shape) -> tuple[Array, Array]:
        return by_planes(lambda points: shape.cover(points, lattice.steps)[:2], lattice)

    return stacked(map_alike(of, shapes))
