"""A system matrix held whole: the fastest model for batches of small images."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.numerics import matmul
from margpl.projectors.projector import Projector, Tabulated, Views
from margpl.pytrees import pytree, static


@pytree
class MatrixProjector(Tabulated):
    """A `Projector` with a dense matrix. Under `vmap`, projecting a batch is one matrix product.

    Attributes:
        voxels: The voxel of each column, in order, if those that no ray sees are left out.
    """

    matrix: Float[Array, "view bin column"]
    grid: Grid = static()
    data_shape: tuple[int, ...] = static()
    excess_blur: tuple[float, ...] = static()
    voxels: Int[Array, " column"] | None = None

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        seen = image.ravel() if self.voxels is None else jnp.ravel(image)[self.voxels]
        return matmul(seen, self._rows(views).T).reshape(-1, *self.data_shape[1:])

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        seen = matmul(data.ravel(), self._rows(views))
        if self.voxels is not None:  # A gather, since a batch's scatter is slow.
            columns = (
                jnp.full(math.prod(self.grid.shape), len(seen)).at[self.voxels].set(jnp.arange(len(seen)))
            )
            seen = seen.at[columns].get(mode="fill", fill_value=0)
        return seen.reshape(self.grid.shape)

    def whole(self) -> Float[np.ndarray, "bin voxel"]:
        rows = np.asarray(self.matrix).reshape(math.prod(self.data_shape), -1)
        whole = np.zeros((len(rows), math.prod(self.grid.shape)), rows.dtype)
        whole[:, slice(None) if self.voxels is None else np.asarray(self.voxels)] = rows
        return whole

    def _rows(self, views: Views | None) -> Float[Array, "row column"]:
        return (self.matrix if views is None else self.matrix[views]).reshape(-1, self.matrix.shape[-1])


def without_unseen(projector: MatrixProjector) -> MatrixProjector:
    whole = projector.whole()
    voxels = np.flatnonzero(whole.any(axis=0))
    matrix = whole.take(voxels, axis=1).reshape(*projector.matrix.shape[:2], -1)
    return dataclasses.replace(projector, matrix=jnp.asarray(matrix), voxels=jnp.asarray(voxels))


@jit
def as_matrix(projector: Projector) -> MatrixProjector:
    """Tabulate a projector. This takes 4 bytes for each pair of a bin and a voxel."""
    views, *bins = projector.data_shape
    units = jnp.eye(math.prod(bins)).reshape(-1, 1, *bins)

    def rows_of(view: Array) -> Array:
        return jax.vmap(lambda unit: projector.adjoint(unit, view[None]).ravel())(units)

    return MatrixProjector(
        jax.lax.map(rows_of, jnp.arange(views)), projector.grid, projector.data_shape, projector.excess_blur
    )
