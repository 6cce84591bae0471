"""Penalties that grow only in proportion to a large step, and so spare the edges that the anatomy misses.

They are linear in the weights, so the averaged weights give their exact mean over the boundary's posterior.
"""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.numerics import Scalar
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, squared_differences
from margpl.pytrees import pytree

Squares = Float[Array, "offset *grid"]


@pytree
class _OfSquares:
    """β Σ w ψ(t²) of each pair's step t, with ψ concave. So its tangent in t² lies above it (Huber, 1981)."""

    weights: Weights
    knee: Scalar
    beta: Scalar

    def _potential(self, squares: Squares) -> Squares:
        raise NotImplementedError

    def _slope(self, squares: Squares) -> Squares:
        raise NotImplementedError

    def value(self, image: Float[Array, "*grid"]) -> Float[Array, ""]:
        squares = squared_differences(image, self.weights.offsets)
        return self.beta * jnp.sum(self.weights.values * self._potential(squares))

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        slopes = self._slope(squared_differences(image, self.weights.offsets))
        return LocalModel(Quadratic(self.weights.within(field).scaled(slopes), self.beta))


@pytree
class Huber(_OfSquares):
    """β Σ w ψ(λ_i − λ_j), where ψ(t) is t² up to the `knee` k, as in `Quadratic`, and 2k|t| − k² beyond."""

    def _potential(self, squares: Squares) -> Squares:
        return jnp.minimum(squares, self.knee**2) + 2 * self.knee * (self._beyond(squares) - self.knee)

    def _slope(self, squares: Squares) -> Squares:
        return self.knee / self._beyond(squares)

    def _beyond(self, squares: Squares) -> Squares:
        return jnp.sqrt(jnp.maximum(squares, self.knee**2))


@pytree
class TotalVariation(_OfSquares):
    """β level Σ w (√((λ_i − λ_j)² + k²) − k): anisotropic, and rounded within a small `knee` k.

    A step as large as `level` costs about what it does in `Quadratic`.
    """

    level: Scalar = 1.0

    def _potential(self, squares: Squares) -> Squares:
        return self.level * (jnp.sqrt(squares + self.knee**2) - self.knee)

    def _slope(self, squares: Squares) -> Squares:
        return self.level / 2 / jnp.sqrt(squares + self.knee**2)
