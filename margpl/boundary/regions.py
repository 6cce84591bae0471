"""What a boundary says about its regions: where they probably are, and how large."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import FULL_ANGLE, crossing, dense_directions, occupancy
from margpl.boundary.window import window_around
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.numerics import einsum, norm, normal_cdf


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
    ndim, directions = boundary.ndim, dense_directions(boundary.ndim)
    radii = jnp.stack([spline.radius(directions) for spline in boundary.splines])
    growth = (
        einsum("rd,rdz->rz", radii ** (ndim - 1), boundary.radial_loadings())
        * FULL_ANGLE[ndim]
        / len(directions)
    )
    to_ml = grid.voxel_ml / grid.voxel_size**ndim
    return to_ml * jnp.stack([spline.size() for spline in boundary.splines]), to_ml * growth


def region_probability(boundary: Boundary, grid: Grid) -> Image:
    """The probability that each voxel's centre lies in a region."""
    window = window_around(boundary, grid, grid.spacing.max())
    return Image(window.embed(_probability(boundary, window.grid)[None], outside=0)[0], grid)


@functools.partial(jax.jit, static_argnames="grid")
def _probability(boundary: Boundary, grid: Grid) -> Float[Array, "*grid"]:
    def of_plane(points: Array) -> Array:
        level_set = boundary.at(points)
        return jnp.minimum(normal_cdf(level_set.mean / level_set.sd).sum(axis=0), 1)

    return jax.lax.map(of_plane, grid.points())


@functools.partial(jax.jit, static_argnames="grid")
def fractions_and_distances(
    boundary: Boundary, grid: Grid
) -> tuple[Float[Array, "region *grid"], Float[Array, "region *grid"]]:
    """The share of each voxel that is inside each mean boundary, and its centre's signed distance in mm."""
    crossings = [crossing(spline.rays(grid.points()), spline.coefficients) for spline in boundary.splines]
    fractions = jnp.stack([occupancy(where, grid.steps) for where in crossings])
    return fractions, jnp.stack([where.distance for where in crossings])
