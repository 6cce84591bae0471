"""Expectation maximization: ordered subsets, and De Pierro's monotone version for penalties."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.numerics import divide
from margpl.penalties.quadratic import Penalty
from margpl.projectors.projector import Projector
from margpl.solvers.likelihood import Likelihood, poisson_likelihood
from margpl.solvers.result import Reconstruction


def flat_image(likelihood: Likelihood, sensitivity: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
    """The constant, on the voxels that are seen, that accounts for all the counts."""
    return (sensitivity > 0) * jnp.sum(likelihood.counts) / jnp.sum(sensitivity)


def osem_pass(
    likelihood: Likelihood, image: Float[Array, "*grid"], least_factor: float = 0.0
) -> Float[Array, "*grid"]:
    """One update from each subset. None multiplies a voxel by less than `least_factor`."""
    views, *bins = likelihood.projector.data_shape

    def update(image: Array, members: Array) -> tuple[Array, None]:
        used = jnp.broadcast_to((members < views).reshape(-1, *[1] * len(bins)), (len(members), *bins))
        members %= views
        ratio = likelihood.counts[members] / likelihood.expected(image, members)
        seen = likelihood.projector.adjoint(used.astype(float), members)
        factor = divide(likelihood.projector.adjoint(used * ratio, members), seen)
        return image * jnp.where(seen > 0, jnp.maximum(factor, least_factor), 1), None

    return jax.lax.scan(update, image, likelihood.subset_table)[0]


def _stopped_early(image: Float[Array, "*grid"], passes: ArrayLike) -> Reconstruction:
    return Reconstruction(image, jnp.array(False), jnp.asarray(passes, float), jnp.array(jnp.inf))


def osem(
    counts: ArrayLike, projector: Projector, iterations: ArrayLike, subsets: int, *, additive: ArrayLike = 0.0
) -> Reconstruction:
    """Ordered-subsets EM (Hudson and Larkin, 1994) from a flat image. With one subset it is MLEM."""
    return _osem(poisson_likelihood(counts, projector, additive, subsets), iterations)


@jax.jit
def _osem(likelihood: Likelihood, iterations: int) -> Reconstruction:
    start = flat_image(likelihood, likelihood.projector.adjoint(jnp.ones_like(likelihood.counts)))
    image = jax.lax.fori_loop(0, iterations, lambda _, image: osem_pass(likelihood, image), start)
    return _stopped_early(image, 0.5 + 1.5 * iterations)


def de_pierro(
    counts: ArrayLike, projector: Projector, penalty: Penalty, iterations: int, *, additive: ArrayLike = 0.0
) -> Reconstruction:
    """De Pierro's modified EM (1995): slow, but each iteration provably raises the objective."""
    return _de_pierro(poisson_likelihood(counts, projector, additive), penalty, iterations)


@jax.jit
def _de_pierro(likelihood: Likelihood, penalty: Penalty, iterations: int) -> Reconstruction:
    sensitivity = likelihood.projector.adjoint(jnp.ones_like(likelihood.counts))

    def update(_: int, image: Array) -> Array:
        model = penalty.quadratic_at(image, sensitivity > 0)
        emitted = image * likelihood.projector.adjoint(likelihood.counts / likelihood.expected(image))
        # The positive root of a λ² + b λ − emitted, in whichever form does not cancel.
        a = 2 * model.quadratic.diagonal()
        b = sensitivity + model.gradient(image) - a * image
        root = jnp.sqrt(b**2 + 4 * a * emitted)
        return jnp.where(b > 0, divide(2 * emitted, b + root), divide(root - b, 2 * a))

    image = jax.lax.fori_loop(0, iterations, update, flat_image(likelihood, sensitivity))
    return _stopped_early(image, 0.5 + iterations)
