"""A few unpenalized steps, so that what remains of the residual is not the penalty's doing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.numerics import divide
from margpl.projectors.projector import Projector
from margpl.solvers.em import osem_pass
from margpl.solvers.likelihood import Likelihood, poisson_likelihood

OSEM_PASSES = 2
MLEM_STEPS = 2  # These remove the limit cycle, which would look like views of unequal sensitivity.
LEAST_FACTOR = 0.3  # No subset may wipe out a voxel.
FLOOR = 0.01  # Of the image's mean. EM cannot raise a voxel from zero.
COUNTS_PER_BIN = 2.0  # With fewer, a second pass would only fit the noise.


class Fit(NamedTuple):
    """An image, its counts without the additive term, and Aᵀ1."""

    image: Float[np.ndarray, "*grid"]
    trues: Float[np.ndarray, "view *bins"]
    sensitivity: Float[np.ndarray, "*grid"]


def refit(counts: ArrayLike, projector: Projector, additive: ArrayLike, image: ArrayLike) -> Fit:
    """This costs six passes, each a forward and a back projection."""
    likelihood = poisson_likelihood(counts, projector, additive)
    passes = OSEM_PASSES if np.mean(np.asarray(counts)) >= COUNTS_PER_BIN else 1
    return Fit(*map(np.asarray, _refit(likelihood, jnp.asarray(image, float), passes)))


@jax.jit
def _refit(likelihood: Likelihood, image: Float[Array, "*grid"], passes: int) -> tuple[Array, Array, Array]:
    projector = likelihood.projector
    sensitivity = projector.adjoint(jnp.ones_like(likelihood.counts))

    def mlem_step(_: int, image: Array) -> Array:
        return image * divide(projector.adjoint(likelihood.counts / likelihood.expected(image)), sensitivity)

    image = jnp.maximum(image, FLOOR * divide(jnp.sum(image * sensitivity), jnp.sum(sensitivity)))
    image = jax.lax.fori_loop(0, passes, lambda _, each: osem_pass(likelihood, each, LEAST_FACTOR), image)
    image = jax.lax.fori_loop(0, MLEM_STEPS, mlem_step, image)
    return image, projector.forward(image), sensitivity
