"""The regions' posteriors as one `Uncertainty`, with each source's share of the variance."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.intervals import Uncertainty
from margpl.numerics import einsum
from margpl.pytrees import stacked
from margpl.refine.mixture import limits
from margpl.refine.posterior import Posterior


@jit
def uncertainty_of(posteriors: list[Posterior], ml_per_size: Float[Array, ""]) -> Uncertainty:
    """Errors of the system model are the same for all the regions. All others are each region's own."""
    found, regions = stacked(posteriors), len(posteriors)

    def reported(quantities: Array) -> Array:
        total, size, background = quantities
        return jnp.stack([total / size, background, size * ml_per_size])

    slopes, errors = jax.vmap(jax.jacfwd(reported))(found.mean), found.errors

    def own(covariances: Array) -> Array:
        return einsum("rai,rij,rbj,rs->arbs", slopes, covariances, slopes, np.eye(regions))

    def squares(errors: Array) -> Array:
        return einsum("rzi,rzj->rij", errors, errors)

    def common(errors: Array) -> Array:
        return einsum("rai,ri,sbj,sj->arbs", slopes, errors, slopes, errors)

    physics = [errors.psf, errors.additive, errors.mu]
    apart = [found.counting, squares(errors.boundary), squares(errors.registration)]
    rest = found.covariance - sum(apart) - squares(jnp.stack(physics, axis=1))
    covariances = jnp.stack([*map(own, [*apart, rest]), *map(common, physics)])
    in_ml = jnp.array([1, ml_per_size, ml_per_size])[:, None, None]
    return Uncertainty(
        jax.vmap(reported, out_axes=1)(found.mean).ravel(),
        covariances.reshape(-1, 3 * regions, 3 * regions),
        in_ml * jax.vmap(limits, out_axes=1)(found.marginals),
    )
