"""Whether a fitted spline is really the boundary of something."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.mri.likelihood import Band, MriModel, inside_share
from margpl.numerics import divide, matmul

LEAST_CLOSED_SHARE = 0.7


@jax.jit
def edge_evidence(model: MriModel, band: Band) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Twice the log-likelihood gained over a flat image, and the share of the knots that see an edge."""
    share, sectors = inside_share(model, band), band.rays.basis.value * band.used[:, None]
    contrast = model.inside - model.outside
    values = divide((band.values - model.outside) * jnp.sign(contrast), jnp.abs(contrast))

    def total(quantity: Array) -> Array:
        return matmul(quantity, sectors)

    voxels = sectors.sum(axis=0)
    spread = total(share**2) - divide(total(share) ** 2, voxels)
    local_contrast = divide(total(share * values) - divide(total(share) * total(values), voxels), spread)
    noise = jnp.exp(model.log_noise) / jnp.abs(contrast)
    seen = (local_contrast + divide(noise, jnp.sqrt(spread)) > 0.3) & (spread > 0.1 * spread.mean())
    return spread.sum() / noise**2, seen.mean()


def has_closed_edge(model: MriModel, band: Band) -> bool:
    gain, closed_share = map(float, edge_evidence(model, band))
    # Each knot is free to follow the noise, and gains a little even in a flat image.
    return gain > 25 + 2 * len(model.coefficients) and closed_share >= LEAST_CLOSED_SHARE
