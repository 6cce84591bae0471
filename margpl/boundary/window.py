"""The part of a grid near a boundary: the only part where anything needs computing."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from margpl.boundary.level_set import RIGID_PARAMETERS, Boundary, by_motion
from margpl.boundary.shape import Shape
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid, Lattice
from margpl.pytrees import is_concrete, pytree, static

REACH_IN_SDS = 5
SIZE_STEP = 8  # Few distinct sizes mean few compilations.


@pytree
class Window:
    """A box of voxels that begins at index `start` of a grid of the shape `whole`."""

    start: Int[Array | np.ndarray, " dim"]
    lattice: Lattice
    whole: tuple[int, ...] = static()

    @staticmethod
    def of(grid: Grid, start: Sequence[int] | None = None, shape: Sequence[int] | None = None) -> Window:
        """By default, all of the grid."""
        start = start or [0] * grid.ndim
        return Window(np.array(start), grid.window(start, shape or grid.shape).lattice, grid.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lattice.shape

    def cut(self, values: Float[Array, "batch *whole"]) -> Float[Array, "batch *window"]:
        return jax.lax.dynamic_slice(values, [0, *self.start], (len(values), *self.shape))

    def embed(self, values: Float[Array, "batch *window"], outside: float) -> Float[Array, "batch *whole"]:
        whole = jnp.full((len(values), *self.whole), outside, values.dtype)
        return jax.lax.dynamic_update_slice(whole, values, [0, *self.start])


def require_same_dimensions(boundary: Boundary, grid: Grid) -> None:
    if boundary.ndim != grid.ndim:
        raise InputError(f"The boundary is {boundary.ndim}D, but the grid is {grid.ndim}D.")


def window_around(boundary: Boundary, grid: Grid, margin: float) -> Window:
    """The voxels within `margin` mm of anywhere that the regions may be.

    For a traced boundary that is all the voxels, which costs more and gives the same.
    """
    require_same_dimensions(boundary, grid)
    if margin == math.inf or not is_concrete(boundary):
        return Window.of(grid)
    outlines, sd = outlines_and_sd(boundary)
    indices = grid.to_indices(outlines.reshape(-1, grid.ndim))
    # Distances are taken to a tangent plane, which is nearer than a point far along a slanting ray.
    reach = (1.5 * margin + REACH_IN_SDS * sd) * np.linalg.norm(np.linalg.inv(grid.steps), axis=1) + 1
    low, high = np.floor(indices.min(0) - reach), np.ceil(indices.max(0) + reach) + 1
    shape = np.minimum(np.ceil((high - low) / SIZE_STEP) * SIZE_STEP, grid.shape).astype(int)
    start = np.clip(low, 0, grid.shape - shape).astype(int).tolist()
    return Window.of(grid, start, shape.tolist())


def neighbourhoods(boundary: Boundary, gap: float) -> list[tuple[int, ...]]:
    """The regions in groups: any two within `gap` mm of each other share one. Under `jit`, all do."""
    if len(boundary.shapes) == 1 or not is_concrete(boundary):
        return [tuple(range(len(boundary.shapes)))]
    outlines, _ = outlines_and_sd(boundary)
    gaps = np.array([[cdist(first, second).min() for second in outlines] for first in outlines])
    count, labels = connected_components(gaps < gap)
    return [tuple(np.flatnonzero(labels == label).tolist()) for label in range(count)]


def outlines_and_sd(boundary: Boundary) -> tuple[Float[np.ndarray, "region point dim"], float]:
    """Points on each mean boundary, and the largest standard deviation at any of them."""
    # On the host, so that nothing compiles for another number of regions or of sources of error.
    factor, rigid = np.asarray(boundary.factor), RIGID_PARAMETERS[boundary.ndim]
    pivot = np.mean([np.asarray(shape.centre) for shape in boundary.shapes], axis=0)
    with jax.ensure_compile_time_eval():
        found = jax.device_get([_outline_and_slopes(shape, pivot) for shape in boundary.shapes])
    own_rows = np.split(factor, np.cumsum([len(shape.coefficients) for shape in boundary.shapes]))
    sds = [
        np.linalg.norm(slopes @ np.vstack([rows, factor[-rigid:]]), axis=1)
        for (_, slopes), rows in zip(found, own_rows, strict=False)
    ]
    return np.stack([outline for outline, _ in found]), float(np.max(sds))


@jit
def _outline_and_slopes(
    shape: Shape, pivot: Float[np.ndarray, " dim"]
) -> tuple[Float[Array, "point dim"], Float[Array, "point parameter"]]:
    """The slopes are those of each point's radius, by the coefficients and then by the rigid motion."""
    outline = shape.outline()
    where, by_coefficient = shape.near(outline)
    slopes = jnp.concatenate([by_coefficient, by_motion(outline - pivot, where.normal)], axis=1)
    return outline, slopes / where.cosine[:, None]
