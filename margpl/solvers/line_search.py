"""How far to follow a direction whose projection is known. It needs no further projection."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.penalties.quadratic import LocalModel
from margpl.solvers.likelihood import Likelihood

FRACTIONS_TRIED = (1.0, 0.5, 0.15)
INTERVALS = 20  # Each of those fractions ends one.


def best_fraction(
    likelihood: Likelihood,
    penalty: LocalModel,
    field: Bool[Array, "*grid"],
    image: Float[Array, "*grid"],
    expected: Float[Array, "view *bins"],
    direction: Float[Array, "*grid"],
    change: Float[Array, "view *bins"],
) -> Float[Array, ""]:
    """How much of a move to make: 0 if none of those tried raises the objective."""
    if penalty.renewed is None:
        slope, curvature = jnp.sum(penalty.gradient(image) * direction), penalty.quadratic.value(direction)
        costs = [t * slope + t**2 * curvature for t in FRACTIONS_TRIED]
    else:
        costs = _integrated(penalty, field, image, direction)
    gains = [
        likelihood.gain(expected, t * change) - cost for t, cost in zip(FRACTIONS_TRIED, costs, strict=True)
    ]
    return jnp.array([*FRACTIONS_TRIED, 0])[jnp.nanargmax(jnp.stack([*gains, 0]))]


def _integrated(
    penalty: LocalModel,
    field: Bool[Array, "*grid"],
    image: Float[Array, "*grid"],
    direction: Float[Array, "*grid"],
) -> list[Float[Array, ""]]:
    """The penalty's rise up to each fraction, by the midpoint rule. Its values would cancel when rounded."""

    def slope(fraction: Array) -> Array:
        moved = image + fraction * direction
        return jnp.sum(penalty.at(moved, field).gradient(moved) * direction)

    rises = jnp.cumsum(jax.lax.map(slope, (jnp.arange(INTERVALS) + 0.5) / INTERVALS)) / INTERVALS
    return [rises[round(t * INTERVALS) - 1] for t in FRACTIONS_TRIED]
