"""A system model whose bins are more or less sensitive."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.projectors.projector import Projector, Views, Wrapper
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
    factors, shape = jnp.asarray(factors, float), projector.data_shape
    if factors.shape != shape:
        raise InputError(f"The factors must have shape {shape}, not {factors.shape}.")
    if is_concrete(factors) and not np.all(np.isfinite(factors) & (np.asarray(factors) >= 0)):
        raise InputError("The bins' efficiencies must be finite and not negative.")
    return ScaledProjector(projector, factors)
