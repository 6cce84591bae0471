"""The exact average of binary weights, from the bivariate normal distribution."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.compiling import jit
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


@jit
def exact_binary_average(pairs: Pairs) -> Weights:
    """E[w] for binary weights. It is only close where the boundaries of two regions both pass."""
    straddling, (scores, units) = straddle_probabilities(pairs), _standardized(pairs)
    ends = normal_cdf(jnp.stack([at_offset(scores, (0, *offset)) for offset in pairs.offsets], axis=1))
    middles = (normal_cdf(scores)[:, None] + ends) / 2

    def add_covariance(total: Array, two: Array) -> tuple[Array, None]:
        # If one normal moves both boundaries, each parts the pair over an interval of its quantiles.
        correlation = jnp.sum(units[two[0]] * units[two[1]], axis=-1)
        apart = jnp.abs(middles[two[0]] - jnp.where(correlation < 0, 1 - middles[two[1]], middles[two[1]]))
        both = jnp.clip(straddling[two].mean(axis=0) - apart, 0, straddling[two].min(axis=0))
        return total + correlation**4 * (both - straddling[two].prod(axis=0)), None

    kept, twos = jnp.prod(1 - straddling, axis=0), np.transpose(np.triu_indices(len(scores), 1))
    return pairs.on_whole_grid(
        jax.lax.scan(add_covariance, kept, jnp.asarray(twos))[0] if len(twos) else kept
    )


def _standardized(pairs: Pairs) -> tuple[Float[Array, "region *window"], Float[Array, "region *window z"]]:
    level_set = pairs.level_set
    # A certain voxel that lies exactly on the boundary is outside, as it is for the plug-in weights.
    scores = jnp.clip((level_set.mean - 1e-9) / level_set.sd, -CERTAIN, CERTAIN)
    return scores, level_set.loadings / level_set.sd[..., None]


@jit
def straddle_probabilities(pairs: Pairs) -> Float[Array, "region offset *window"]:
    """The probability that each pair straddles each region's boundary."""
    scores, units = _standardized(pairs)

    def along(offset: tuple[int, ...]) -> Array:
        others = at_offset(units, (0, *offset))
        angle = 2 * jnp.arctan2(norm(units - others), norm(units + others))
        return straddle_probability(scores, at_offset(scores, (0, *offset)), angle)

    return jnp.stack([along(offset) for offset in pairs.offsets], axis=1)
