"""What solvers need from a system model, and what models share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol, cast

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.pytrees import pytree, static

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


@pytree
class WithScatter(Wrapper):
    """A scan's model with the scan's own additive term, which solvers use unless they are given another.

    Attributes:
        is_from_windows: Whether that is scatter, as estimated from energy windows.
    """

    scatter: Float[Array, "view *bins"]
    is_from_windows: bool = static()

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        return self.projector.forward(image, views)

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        return self.projector.adjoint(data, views)


class Tabulated:
    """The base of a `Projector` whose arrays hold its geometry, so that its grid only names a place."""


def innermost(projector: Projector) -> Projector:
    """The scanner's own model, within any wrappers."""
    return innermost(projector.projector) if isinstance(projector, Wrapper) else projector


def own_scatter(projector: Projector) -> WithScatter | None:
    if isinstance(projector, WithScatter):
        return projector
    return own_scatter(projector.projector) if isinstance(projector, Wrapper) else None


def attenuation_map(projector: Projector) -> Float[Array, "*grid"] | None:
    """Per cm, on the projector's grid. A matrix or a user's own model has none."""
    return getattr(innermost(projector), "mu", None)


def is_list_mode(projector: Projector) -> bool:
    """Whether its bins are events, so that the lines with no event are missing."""
    return getattr(innermost(projector), "is_list_mode", False)


def anywhere(projector: Projector) -> Projector:
    """The same matrix without what belongs to one patient, so that the next one's compiles nothing."""
    if isinstance(projector, WithScatter):
        return anywhere(projector.projector)
    if isinstance(projector, Wrapper):
        return dataclasses.replace(cast(Any, projector), projector=anywhere(projector.projector))
    if isinstance(projector, Tabulated):
        return dataclasses.replace(cast(Any, projector), grid=_at_origin(projector.grid))
    return projector


@functools.lru_cache
def _at_origin(grid: Grid) -> Grid:
    return Grid.centred(grid.shape, grid.spacing.round(9).tolist())


def jit_anywhere[Method: Callable[..., Any]](method: Method) -> Method:
    """`jax.jit` for a function whose first argument is a projector, wherever its grid lies."""
    jitted = jit(method)
    return cast(
        Method, functools.wraps(method)(lambda own, *rest, **named: jitted(anywhere(own), *rest, **named))
    )


def require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise InputError(f"The projector needs {name} of shape {expected}, not {shape}.")
