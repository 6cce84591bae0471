"""A system model whose bins are more or less sensitive."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.projectors.projector import Projector, Views, Wrapper, require_shape
from margpl.pytrees import is_concrete, pytree


@pytree
class ScaledProjector(Wrapper):
    factors: Float[Array, "view *#bins"]

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        return self.projector.forward(image, views) * self._of(views)

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        return self.projector.adjoint(data * self._of(views), views)

    def _of(self, views: Views | None) -> Float[Array, "view *#bins"]:
        return self.factors if views is None else self.factors[views]


def scaled_projector(projector: Projector, factors: ArrayLike) -> Projector:
    """Multiply the expected counts by each bin's efficiency."""
    return ScaledProjector(projector, checked_efficiencies(factors, projector.data_shape))


def checked_efficiencies(norm: ArrayLike, shape: tuple[int, ...]) -> Float[Array, "view *bins"]:
    norm = jnp.asarray(norm, float)
    require_shape("efficiencies", norm.shape, shape)
    if is_concrete(norm) and not (np.min(np.asarray(norm)) >= 0 and 0 < np.max(np.asarray(norm)) < np.inf):
        raise InputError("Efficiencies must be finite and not negative, and some must be above zero.")
    return norm
