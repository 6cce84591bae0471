"""The relative difference penalty (Nuyts and others, 2002)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.geometry.neighbours import at_offset
from margpl.numerics import Scalar
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights
from margpl.pytrees import pytree

GAMMA = 2.0


@pytree
class RelativeDifference:
    """β Σ w (λ_i − λ_j)² × 2 level / (λ_i + λ_j + γ |λ_i − λ_j| + level / 100).

    The constant `level` makes β mean what it does for `Quadratic`, where the activity is at that level.
    """

    weights: Weights
    level: Scalar
    beta: Scalar
    gamma: Scalar = GAMMA
    model_lasts = True

    def _as_quadratic(self, image: Float[Array, "*grid"], weights: Weights) -> Quadratic:
        others = jnp.stack([at_offset(image, offset) for offset in weights.offsets])
        size = image + others + self.gamma * jnp.abs(image - others) + self.level / 100
        return Quadratic(weights.scaled(2 * self.level / size), self.beta)

    def value(self, image: Float[Array, "*grid"]) -> Float[Array, ""]:
        return self._as_quadratic(image, self.weights).value(image)

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        weights = self.weights.within(field)
        gradient = jax.grad(lambda x: self._as_quadratic(x, weights).value(x))(image)
        return LocalModel.tangent(self._as_quadratic(image, weights), image, gradient)
