"""A system matrix held whole: the fastest model for batches of small images."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.numerics import matmul
from margpl.projectors.projector import Projector, Tabulated, Views
from margpl.pytrees import pytree, static


@pytree
class MatrixProjector(Tabulated):
    """A `Projector` with a dense matrix. Under `vmap`, projecting a batch is one matrix product."""

    matrix: Float[Array, "view bin voxel"]
    grid: Grid = static()
    data_shape: tuple[int, ...] = static()
    excess_blur: tuple[float, ...] = static()

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        return matmul(image.ravel(), self._rows(views).T).reshape(-1, *self.data_shape[1:])

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        return matmul(data.ravel(), self._rows(views)).reshape(self.grid.shape)

    def _rows(self, views: Views | None) -> Float[Array, "row voxel"]:
        return (self.matrix if views is None else self.matrix[views]).reshape(-1, self.matrix.shape[-1])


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
