"""The paper's MRI model: two grey levels, Gaussian blur and white Gaussian noise."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from margpl.boundary.shape import occupancy
from margpl.boundary.spline import Basis, Rays, Spline, crossing, dense_directions, radial_matrix
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.mri.shading import shading
from margpl.pytrees import is_concrete

BATCH = {2: 2**11, 3: 2**13}
MOST_VOXELS = 2**17  # With so many, the radii are known to a small fraction of a voxel.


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
    def voxel_size(self) -> Float[Array, ""]:
        return _voxel_size(self.steps)

    @property
    def leeway(self) -> Float[Array, ""]:
        """How far, in mm, the boundary can move and still have the band on both sides."""
        return 3 * self.voxel_size

    def part(self, first: Int[Array, ""], size: int) -> "Band":
        """The voxels from `first` on, as a band of `size`."""
        voxels = first + jnp.arange(size)
        take = functools.partial(jnp.take, indices=voxels, axis=0, mode="clip")
        lengths, directions, (value, gradient, laplacian) = self.rays
        rays = Rays(
            take(lengths), take(directions), Basis(take(value), take(gradient, axis=1), take(laplacian))
        )
        used = take(self.used) * (voxels < len(self.used))
        return Band(take(self.values), used, take(self.shading, axis=1), rays, self.steps)


def _voxel_size(steps: Float[Array, "dim dim"]) -> Float[Array, ""]:
    return jnp.abs(jnp.linalg.det(steps)) ** (1 / len(steps))


def band_around(image: Image, spline: Spline) -> Band:
    """The voxels within 5 to 8 of the spline. Farther ones say nothing of θ, and may be other tissue."""
    grid = image.grid
    if not is_concrete(image, spline):
        points = grid.points().reshape(-1, grid.ndim)
        used = _is_near(spline, points, grid.voxel_size)
        return _band(jnp.asarray(image.values, float).ravel(), points, used, spline, grid.steps)
    indices = _voxels_around(spline, grid)
    # Few distinct sizes mean few compilations.
    batch = BATCH[grid.ndim]
    batches = np.resize(grid.to_world(indices), (len(indices) // batch + 1, batch, grid.ndim))
    near = np.concatenate([_is_near(spline, points, grid.voxel_size) for points in batches])
    indices = indices[near[: len(indices)]]
    if len(indices) > MOST_VOXELS:  # An even sample, by position so that the voxels' order does not matter.
        indices = indices[
            np.argsort(grid.to_world(indices) @ np.sqrt([2, 3, 5])[: grid.ndim] % 1)[:MOST_VOXELS]
        ]
    size = round(2 ** (np.ceil(2 * np.log2(max(len(indices), 1024))) / 2) + 0.49)
    used, indices = np.arange(size) < len(indices), np.resize(indices, (size, grid.ndim))
    values = np.asarray(image.values)[*indices.T].astype(float)
    return _band(values, grid.to_world(indices), used, spline, grid.steps)


def _voxels_around(spline: Spline, grid: Grid) -> Int[np.ndarray, "voxel dim"]:
    """Those of a box that holds the band."""
    directions = dense_directions(grid.ndim)
    radii = radial_matrix(*directions.shape, spline.knots) @ np.asarray(spline.coefficients)
    outline = grid.to_indices(np.asarray(spline.centre) + radii[:, None] * directions)
    reach = 12 * grid.voxel_size * np.linalg.norm(np.linalg.inv(grid.steps), axis=1)
    low, high = (
        np.clip(x, 0, grid.shape).astype(int) for x in (outline.min(0) - reach, outline.max(0) + reach + 2)
    )
    return np.indices(high - low).reshape(grid.ndim, -1).T + low


@jax.jit
def _is_near(spline: Spline, points: Float[Array, "voxel dim"], voxel_size: float) -> Array:
    half_width = jnp.clip(0.35 * spline.coefficients.mean(), 5 * voxel_size, 8 * voxel_size)
    return jnp.abs(spline.distance(points)) < half_width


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
