"""What solvers need from a system model."""

from typing import Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.geometry.grid import Grid

Views = Int[Array, " view"]


class Projector(Protocol):
    """A pytree for a system matrix A with no negative entry. Data have their views on the first axis."""

    @property
    def grid(self) -> Grid: ...

    @property
    def data_shape(self) -> tuple[int, ...]: ...

    @property
    def excess_blur(self) -> tuple[float, ...]:
        """The variance along each axis, in voxels², by which the model blurs more than the scanner does."""

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        """A λ, in all views or in the subset `views`."""

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        """The exact transpose of `forward`."""


def or_all(views: Views | None, projector: Projector) -> Views:
    return jnp.arange(projector.data_shape[0]) if views is None else views
