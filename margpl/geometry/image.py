"""Values on a grid, and moving them to another."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Bool, Float, Int

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid, Lattice
from margpl.pytrees import pytree, static


@pytree
class Image:
    """An array and the grid that places it in the world."""

    values: Float[Array | np.ndarray, "*grid"]
    grid: Grid = static()


def interpolate(
    values: Float[Array | np.ndarray, "*grid"], lattice: Lattice, points: Float[Array, "*points dim"]
) -> tuple[Float[Array, "*points"], Bool[Array, "*points"]]:
    """The linear interpolant at world points, continued past the border, and which points are inside."""
    indices = jnp.moveaxis(lattice.locate(points), -1, 0)
    inside = [jnp.abs(index - (n - 1) / 2) <= n / 2 for index, n in zip(indices, lattice.shape, strict=True)]
    found = map_coordinates(jnp.asarray(values, float), list(indices), order=1, mode="nearest")
    return found, functools.reduce(jnp.logical_and, inside)


def resample(image: Image, grid: Grid) -> Float[Array, "*grid"]:
    """The image's mean in each voxel of `grid`, taking it as zero outside its own box."""
    if image.grid.ndim != grid.ndim:
        raise InputError(f"A {image.grid.ndim}D image cannot be placed on a {grid.ndim}D grid.")
    # Files round their positions, and a thousandth of a voxel is no reason to interpolate.
    first = np.round(image.grid.to_indices(grid.origin)).astype(int)
    aligned = image.grid.window(first.tolist(), grid.shape).affine
    if np.allclose(aligned, grid.affine, rtol=0, atol=1e-3 * grid.spacing.min()):
        values, is_same = jnp.asarray(image.values, float), image.grid.shape == grid.shape and not first.any()
        return values if is_same else _cropped_or_padded(values, first, grid.shape)
    # One sample for each source voxel that a target voxel spans, so that fine detail is not aliased.
    spanned = np.abs(np.linalg.solve(image.grid.steps, grid.steps)).max(axis=0)
    counts = np.ceil(spanned - 1e-3).clip(1).astype(int)
    offsets = np.array(list(itertools.product(*[(np.arange(n) + 0.5) / n - 0.5 for n in counts])))
    return _mean_of_samples(image.values, image.grid.lattice, grid.lattice, offsets @ grid.steps.T)


@functools.partial(jit, static_argnames="shape")
def _cropped_or_padded(values: Array, first: Int[np.ndarray, " dim"], shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        indices = first[axis] + jnp.arange(size)
        values = jnp.take(values, jnp.where(indices < 0, values.shape[axis], indices), axis, fill_value=0)
    return values


@jit
def _mean_of_samples(
    values: Float[Array, "*source"], source: Lattice, target: Lattice, shifts: Float[Array, "sample dim"]
) -> Float[Array, "*target"]:
    def add(total: Array, shift: Array) -> tuple[Array, None]:
        found, inside = interpolate(values, source, target.points() + shift)
        return total + jnp.where(inside, found, 0), None

    return jax.lax.scan(add, jnp.zeros(target.shape), shifts)[0] / len(shifts)


def coarsen(values: Float[np.ndarray, "..."], factor: int, ndim: int) -> Float[np.ndarray, "..."]:
    """The mean over blocks of `factor` along each of the last `ndim` axes: the way back from `refined`."""
    batch = values.shape[: values.ndim - ndim]
    blocks = [n for size in values.shape[len(batch) :] for n in (size // factor, factor)]
    return values.reshape(*batch, *blocks).mean(axis=tuple(range(-1, -2 * ndim, -2)))
