"""What solvers need from a system model, and what models share."""

from collections.abc import Callable
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.pytrees import pytree

T = TypeVar("T")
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


@pytree
class Wrapper:
    """The base of a `Projector` that has another's shapes."""

    projector: Projector

    @property
    def grid(self) -> Grid:
        return self.projector.grid

    @property
    def data_shape(self) -> tuple[int, ...]:
        return self.projector.data_shape

    @property
    def excess_blur(self) -> tuple[float, ...]:
        return self.projector.excess_blur


def innermost(projector: Projector) -> Projector:
    """The scanner's own model, within any wrappers."""
    return innermost(projector.projector) if isinstance(projector, Wrapper) else projector


def require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise InputError(f"The projector needs {name} of shape {expected}, not {shape}.")


def unfused(compute: Callable[[], T], view: Int[Array, ""]) -> T:
    """A branch that is always taken. XLA would fuse across anything less, and gather values, not rows."""
    shapes = jax.eval_shape(compute)
    return jax.lax.cond(view >= 0, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))
