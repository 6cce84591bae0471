"""How far to follow a direction whose projection is known. It needs no further projection."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.penalties.quadratic import LocalModel
from margpl.solvers.likelihood import Likelihood

FRACTIONS_TRIED = (1.0, 0.5, 0.15)


def best_fraction(
    likelihood: Likelihood,
    penalty: LocalModel,
    image: Float[Array, "*grid"],
    expected: Float[Array, "view *bins"],
    direction: Float[Array, "*grid"],
    change: Float[Array, "view *bins"],
) -> Float[Array, ""]:
    """How much of a move to make: 0 if none of those tried raises the objective."""
    slope, curvature = jnp.sum(penalty.gradient(image) * direction), penalty.quadratic.value(direction)
    gains = [likelihood.gain(expected, t * change) - t * slope - t**2 * curvature for t in FRACTIONS_TRIED]
    return jnp.array([*FRACTIONS_TRIED, 0])[jnp.nanargmax(jnp.stack([*gains, 0]))]
