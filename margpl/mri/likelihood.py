"""The paper's MRI model: two grey levels, Gaussian blur and white Gaussian noise."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.shape import occupancy
from margpl.boundary.spline import Rays, Spline, crossing
from margpl.boundary.window import window_around
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.mri.shading import shading
from margpl.pytrees import is_concrete


class MriModel(NamedTuple):
    """The spline's coefficients θ, and the nuisance parameters. The blur is a standard deviation in mm."""

    coefficients: Float[Array, " knot"]
    inside: Float[Array, ""]
    outside: Float[Array, ""]
    log_blur: Float[Array, ""]
    log_noise: Float[Array, ""]


class Band(NamedTuple):
    """The voxels of an MRI that lie near a boundary. Those with `used` 0 only fill out the arrays."""

    values: Float[Array, " voxel"]
    used: Float[Array, " voxel"]
    shading: Float[Array, "2 voxel"]
    rays: Rays
    steps: Float[Array, "dim dim"]

    @property
    def leeway(self) -> Float[Array, ""]:
        """How far, in mm, the boundary can move and still have the band on both sides."""
        return 3 * _voxel_size(self.steps)


def _voxel_size(steps: Float[Array, "dim dim"]) -> Float[Array, ""]:
    return jnp.abs(jnp.linalg.det(steps)) ** (1 / len(steps))


def band_around(image: Image, spline: Spline) -> Band:
    """The voxels within 5 to 8 of the spline. Farther ones say nothing of θ, and may be other tissue."""
    grid, values = image.grid, jnp.asarray(image.values, float)
    if not is_concrete(image, spline):
        return _band(
            values.ravel(), grid.points().reshape(-1, grid.ndim), _is_near(spline, grid), spline, grid.steps
        )
    window = window_around(Boundary.exact(spline), grid, 8 * grid.voxel_size)
    near = np.flatnonzero(np.asarray(_is_near(spline, window.grid)))
    # Few distinct sizes mean few compilations.
    size = round(2 ** (np.ceil(2 * np.log2(max(len(near), 1024))) / 2) + 0.49)
    indices = np.add(np.transpose(np.unravel_index(np.resize(near, size), window.grid.shape)), window.start)
    used = np.arange(size) < len(near)
    return _band(np.asarray(values)[*indices.T], grid.to_world(indices), used, spline, grid.steps)


@functools.partial(jax.jit, static_argnames="grid")
def _is_near(spline: Spline, grid: Grid) -> Array:
    half_width = jnp.clip(0.35 * spline.coefficients.mean(), 5 * grid.voxel_size, 8 * grid.voxel_size)
    distances = (
        spline.distance(grid.points()) if grid.ndim == 2 else jax.lax.map(spline.distance, grid.points())
    )
    return (jnp.abs(distances) < half_width).ravel()


@jax.jit
def _band(values: Array, points: Array, used: Array, spline: Spline, steps: Array) -> Band:
    rays = spline.rays(points)
    distance = crossing(rays, spline.coefficients).distance / _voxel_size(steps)
    clear_of_edge = used & jnp.stack([distance > 2, distance < -2])
    return Band(values, used.astype(float), shading(values, clear_of_edge, rays.basis.value), rays, steps)


def inside_share(model: MriModel, band: Band) -> Float[Array, " voxel"]:
    """The blurred indicator of the region."""
    return occupancy(crossing(band.rays, model.coefficients), band.steps, jnp.exp(model.log_blur))


def mean_image(model: MriModel, band: Band) -> Float[Array, " voxel"]:
    inside, outside = model.inside + band.shading[0], model.outside + band.shading[1]
    return outside + (inside - outside) * inside_share(model, band)


def log_likelihood(model: MriModel, band: Band) -> Float[Array, ""]:
    """ln f(Y_M | θ), up to a constant."""
    residuals = (band.values - mean_image(model, band)) * jnp.exp(-model.log_noise)
    return -jnp.sum(band.used * (residuals**2 / 2 + model.log_noise))
