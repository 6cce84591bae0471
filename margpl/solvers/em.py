"""Expectation maximization: ordered subsets, and De Pierro's monotone version for penalties."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.numerics import add_up, divide
from margpl.penalties.quadratic import Penalty
from margpl.projectors.projector import Projector
from margpl.solvers.likelihood import Likelihood, poisson_likelihood
from margpl.solvers.result import Reconstruction


def flat_image(likelihood: Likelihood, sensitivity: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
    """The constant, on the voxels that are seen, that accounts for all the counts."""
    return (sensitivity > 0) * jnp.sum(likelihood.counts) / jnp.sum(sensitivity)


def osem_pass(
    likelihood: Likelihood,
    sensitivities: Float[Array, "subset *grid"],
    image: Float[Array, "*grid"],
    least_factor: float = 0.0,
) -> Float[Array, "*grid"]:
    """One update from each subset. None multiplies a voxel by less than `least_factor`."""

    def update(image: Array, subset: tuple[Array, Array]) -> tuple[Array, None]:
        members, sensitivity = subset
        views = members % len(likelihood.counts)
        ratio = likelihood.counts[views] / likelihood.expected(image, views)
        factor = divide(likelihood.from_subset(ratio, members), sensitivity)
        return image * jnp.where(sensitivity > 0, jnp.maximum(factor, least_factor), 1), None

    return jax.lax.scan(update, image, (likelihood.subset_table, sensitivities))[0]


def _stopped_early(image: Float[Array, "*grid"], passes: ArrayLike) -> Reconstruction:
    return Reconstruction(image, jnp.array(False), jnp.asarray(passes, float), jnp.array(jnp.inf))


def osem(
    counts: ArrayLike,
    projector: Projector,
    iterations: ArrayLike,
    subsets: int,
    *,
    additive: ArrayLike | None = None,
) -> Reconstruction:
    """Ordered-subsets EM (Hudson and Larkin, 1994) from a flat image. With one subset it is MLEM."""
    return _osem(poisson_likelihood(counts, projector, additive, subsets), jnp.asarray(iterations, int))


@jit
def _osem(likelihood: Likelihood, iterations: int) -> Reconstruction:
    sensitivities = likelihood.subset_sensitivities()
    start = flat_image(likelihood, add_up(sensitivities))
    image = jax.lax.fori_loop(
        0, iterations, lambda _, image: osem_pass(likelihood, sensitivities, image), start
    )
    return _stopped_early(image, 0.5 + iterations)


def de_pierro(
    counts: ArrayLike,
    projector: Projector,
    penalty: Penalty,
    iterations: int,
    *,
    additive: ArrayLike | None = None,
) -> Reconstruction:
    """De Pierro's modified EM (1995): slow, but each iteration provably raises the objective."""
    return _de_pierro(poisson_likelihood(counts, projector, additive), penalty, iterations)


@jit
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
