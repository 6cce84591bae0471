"""The part of a grid near a boundary: the only part where anything needs computing."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.numerics import norm
from margpl.pytrees import is_concrete

REACH_IN_SDS = 5
SIZE_STEP = 8  # Few distinct sizes mean few compilations.


@dataclasses.dataclass(frozen=True)
class Window:
    """A box of voxels, `grid`, that begins at index `start` of the grid `whole`."""

    whole: Grid
    start: tuple[int, ...]
    grid: Grid

    def cut(self, values: Float[Array | np.ndarray, "*batch_and_whole"]) -> Float[Array, "..."]:
        box = (slice(first, first + size) for first, size in zip(self.start, self.grid.shape, strict=True))
        return jnp.asarray(values)[..., *box]

    def embed(self, values: Float[Array, "batch *window"], outside: float) -> Float[Array, "batch *whole"]:
        after = np.array(self.whole.shape) - self.grid.shape - self.start
        return jnp.pad(
            values, [(0, 0), *zip(self.start, after.tolist(), strict=True)], constant_values=outside
        )


def require_same_dimensions(boundary: Boundary, grid: Grid) -> None:
    if boundary.ndim != grid.ndim:
        raise InputError(f"The boundary is {boundary.ndim}D, but the grid is {grid.ndim}D.")


def window_around(boundary: Boundary, grid: Grid, margin: float) -> Window:
    """The voxels within `margin` mm of anywhere that the regions may be. Under `jit`, all voxels."""
    require_same_dimensions(boundary, grid)
    if margin == math.inf or not is_concrete(boundary):
        return Window(grid, (0,) * grid.ndim, grid)
    outlines, sd = outlines_and_sd(boundary)
    indices = grid.to_indices(outlines.reshape(-1, grid.ndim))
    # Distances are taken to a tangent plane, which is nearer than a point far along a slanting ray.
    reach = (1.5 * margin + REACH_IN_SDS * sd) * np.linalg.norm(np.linalg.inv(grid.steps), axis=1) + 1
    low, high = np.floor(indices.min(0) - reach), np.ceil(indices.max(0) + reach) + 1
    shape = np.minimum(np.ceil((high - low) / SIZE_STEP) * SIZE_STEP, grid.shape).astype(int)
    start = np.clip(low, 0, grid.shape - shape).astype(int).tolist()
    return Window(grid, tuple(start), grid.window(start, shape.tolist()))


def bounds(boundary: Boundary) -> tuple[Float[np.ndarray, " dim"], Float[np.ndarray, " dim"]]:
    """The lowest and the highest corner of a box, in the world, that holds wherever the regions may be."""
    outlines, sd = outlines_and_sd(boundary)
    margin = REACH_IN_SDS * sd + 0.05 * np.ptp(outlines, axis=1).max()
    return outlines.min(axis=(0, 1)) - margin, outlines.max(axis=(0, 1)) + margin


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
    with jax.ensure_compile_time_eval():
        outlines, sd = _extent(boundary)
    return np.asarray(outlines), float(sd)


@jax.jit
def _extent(boundary: Boundary) -> tuple[Float[Array, "region direction dim"], Float[Array, ""]]:
    outlines = jnp.stack([shape.outline() for shape in boundary.shapes])
    return outlines, norm(boundary.radial_loadings()).max()
