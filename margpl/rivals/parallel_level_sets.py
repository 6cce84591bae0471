"""The parallel level sets penalty (Ehrhardt and others, 2016)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.geometry.neighbours import at_offset, closeness, neighbour_offsets
from margpl.numerics import Scalar, add_up, divide
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights
from margpl.pytrees import pytree

SMOOTHING = 0.1  # Of the activity's level.


def _gradient(image: Float[Array, "*grid"], pairs: Weights) -> Float[Array, "dim *grid"]:
    return jnp.stack([weight * (at_offset(image, offset) - image) for offset, weight in pairs])


@pytree
class ParallelLevelSets:
    """β Σ 2ε √(ε² + |∇λ|² − ⟨∇λ, ξ⟩²): total variation that spares edges along the anatomy's, ξ.

    The factor 2ε makes β mean what it does for `Quadratic`, where the image is nearly flat.
    """

    edges: Float[Array, "dim *grid"]
    pairs: Weights
    smoothing: Scalar
    beta: Scalar

    def _lengths(self, image: Float[Array, "*grid"], pairs: Weights) -> Float[Array, "*grid"]:
        slope = _gradient(image, pairs)
        return jnp.sqrt(self.smoothing**2 + add_up(slope**2) - add_up(slope * self.edges) ** 2)

    def value(self, image: Float[Array, "*grid"]) -> Float[Array, ""]:
        return 2 * self.beta * self.smoothing * jnp.sum(self._lengths(image, self.pairs))

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        pairs = self.pairs.within(field)
        lengths, pull_back = jax.vjp(lambda x: self._lengths(x, pairs), image)
        (gradient,) = pull_back(jnp.full_like(lengths, 2 * self.beta * self.smoothing))
        return LocalModel.tangent(
            Quadratic(pairs.scaled(self.smoothing / lengths), self.beta), image, gradient
        )


@jit
def parallel_level_sets(anatomy: Float[Array, "*grid"], level: Scalar, beta: Scalar) -> ParallelLevelSets:
    """ξ = ∇v / √(|∇v|² + η²), where η is the anatomy's mean slope, so that noise is no edge."""
    offsets = neighbour_offsets(anatomy.ndim)
    pairs = Weights(closeness(anatomy.shape, offsets), offsets)
    slope = _gradient(anatomy, pairs)
    steepness = jnp.linalg.norm(slope, axis=0)
    edges = divide(slope, jnp.hypot(steepness, jnp.mean(steepness, where=steepness > 0)))
    return ParallelLevelSets(edges, pairs, SMOOTHING * level, beta)
