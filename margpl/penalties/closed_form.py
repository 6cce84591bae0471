"""The exact average of binary weights, from the bivariate normal distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.geometry.neighbours import at_offset
from margpl.numerics import norm, normal_cdf
from margpl.penalties.pairs import Pairs
from margpl.penalties.quadratic import Weights

QUADRATURE_NODES = 16
CERTAIN = 8.0  # Standard deviations beyond which a voxel's side is known to rounding.


def straddle_probability(
    first: Float[Array, "*pairs"], second: Float[Array, "*pairs"], angle: Float[Array, "*pairs"]
) -> Float[Array, "*pairs"]:
    """The probability that normals with unit variance, these means and correlation cos(angle) differ in sign.

    This is Φ(h) + Φ(k) − 2 Φ₂(h, k; ρ). Neighbours have ρ near 1, where that form cancels, so Plackett's
    identity is integrated from ρ = 1 instead.

    >>> round(float(straddle_probability(jnp.array(0.0), jnp.array(0.0), jnp.array(jnp.pi / 4))), 5)
    0.25
    """
    opposed = angle > jnp.pi / 2
    second, angle = jnp.where(opposed, -second, second), jnp.where(opposed, jnp.pi - angle, angle)
    total = jnp.abs(normal_cdf(first) - normal_cdf(second))
    for node, weight in zip(*np.polynomial.legendre.leggauss(QUADRATURE_NODES), strict=True):
        # In u = tan(t/2) the integrand needs no sines. The nodes crowd towards 0, where it turns fastest.
        share = float(node + 1) / 2
        top = jnp.tan(angle / 2)
        u = top * share**2 + 1e-12
        exponent = (1 + u**2) / 8 * ((first - second) ** 2 / u**2 + (first + second) ** 2)
        total += jnp.exp(-exponent) * 2 / (1 + u**2) * top * share * float(weight) / jnp.pi
    return jnp.where(opposed, 1 - total, total)


@jax.jit
def exact_binary_average(pairs: Pairs) -> Weights:
    """E[w] for binary weights. Where two regions' boundaries both pass, it takes them as independent."""
    return pairs.on_whole_grid(jnp.prod(1 - straddle_probabilities(pairs), axis=0))


@jax.jit
def straddle_probabilities(pairs: Pairs) -> Float[Array, "region offset *window"]:
    """The probability that each pair straddles each region's boundary."""
    level_set = pairs.level_set
    # A certain voxel that lies exactly on the boundary is outside, as it is for the plug-in weights.
    scores = jnp.clip((level_set.mean - 1e-9) / level_set.sd, -CERTAIN, CERTAIN)
    units = level_set.loadings / level_set.sd[..., None]

    def along(offset: tuple[int, ...]) -> Array:
        others = at_offset(units, (0, *offset))
        angle = 2 * jnp.arctan2(norm(units - others), norm(units + others))
        return straddle_probability(scores, at_offset(scores, (0, *offset)), angle)

    return jnp.stack([along(offset) for offset in pairs.offsets], axis=1)
