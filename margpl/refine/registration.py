"""The rigid motion that all the regions share, by expectation propagation (Minka, 2001).

Each region's fit gives a Gaussian message about it, and takes its prior from the others' messages.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.numerics import matmul
from margpl.pytrees import stacked, unstacked
from margpl.refine.box import Frame
from margpl.refine.priors import Priors

# No scan can place a region better than this, in voxels, since the system model is itself made of voxels.
LEAST_SD_VOXELS = 0.1
LEAST_ROTATION_SD = 1e-3


class Message(NamedTuple):
    """exp(informationᵀ motion − ½ motionᵀ precision motion)."""

    precision: Float[Array, "*region rigid rigid"]
    information: Float[Array, "*region rigid"]

    @staticmethod
    def none(regions: int, rigid: int) -> Message:
        return Message(jnp.zeros((regions, rigid, rigid)), jnp.zeros((regions, rigid)))

    def sum(self) -> Message:
        return Message(self.precision.sum(axis=0), self.information.sum(axis=0))


@jit
def motion_factors(
    rigid_factor: Float[Array, "rigid z"], frame: Frame, priors: Priors
) -> Float[Array, "2 rigid rigid"]:
    """Square roots of the motion's covariance: as it is stated, and if that is wrong."""
    stated = matmul(rigid_factor, rigid_factor.T)
    is_shift = np.arange(len(stated)) < len(frame.origin)
    stated += jnp.diag(jnp.where(is_shift, LEAST_SD_VOXELS * frame.spacing.mean(), LEAST_ROTATION_SD) ** 2)
    return jnp.linalg.cholesky(
        jnp.stack([stated, stated + jnp.diag(is_shift * priors.misregistration_mm**2)])
    )


def _standardized(factor: Float[Array, "rigid rigid"], message: Message) -> tuple[Array, Array]:
    """The Cholesky factor of the posterior precision of N(0, I), and the whitened information."""
    root = jnp.linalg.cholesky(jnp.eye(len(factor)) + matmul(factor.T, matmul(message.precision, factor)))
    return root, solve_triangular(root, matmul(message.information, factor), lower=True)


def updated(
    factor: Float[Array, "rigid rigid"], message: Message
) -> tuple[Float[Array, " rigid"], Float[Array, "rigid rigid"]]:
    """The mean and a square root of the covariance, from a prior with mean zero and a message."""
    root, information = _standardized(factor, message)
    spread = solve_triangular(root, factor.T, lower=True).T
    return matmul(spread, information), spread


@jit
def shared(
    factors: Float[Array, "2 rigid rigid"], misregistered: Bool[Array, ""], messages: Message
) -> tuple[Array, Array]:
    """The posterior given all the regions, in the form that `updated` gives."""
    return updated(factors[misregistered.astype(int)], messages.sum())


@jit
def given_the_others(
    factors: Float[Array, "2 rigid rigid"], misregistered: Bool[Array, ""], messages: Message
) -> list[tuple[Array, Array]]:
    """Each region's prior, in the form that `updated` gives."""
    others = jax.tree.map(jnp.subtract, messages.sum(), messages)
    return unstacked(jax.vmap(updated, (None, 0))(factors[misregistered.astype(int)], others))


@jit
def messages_of(priors: list[tuple[Array, Array]], posteriors: list[tuple[Array, Array]]) -> Message:
    """Each posterior is a mean and a covariance."""
    return jax.vmap(_message)(stacked(priors), *stacked(posteriors))


def _message(
    prior: tuple[Array, Array], mean: Float[Array, " rigid"], covariance: Float[Array, "rigid rigid"]
) -> Message:
    """What takes this prior to this posterior. A mixture may be wider than its prior, which says nothing."""
    whiten = jnp.linalg.inv(prior[1])
    variances, axes = jnp.linalg.eigh(matmul(whiten, matmul(covariance, whiten.T)))
    gains, axes = 1 / jnp.clip(variances, 1e-5, 1) - 1, matmul(whiten.T, axes)
    precision = matmul(axes * gains, axes.T)
    return Message(precision, matmul(precision, mean) + matmul(matmul(whiten, mean - prior[0]), whiten))


@jit
def is_misregistered(
    factors: Float[Array, "2 rigid rigid"], messages: Message, priors: Priors
) -> Bool[Array, ""]:
    """Whether it is more probable than not that the stated error is wrong."""
    roots, information = jax.vmap(_standardized, (0, None))(factors, messages.sum())
    stated, wrong = jnp.sum(information**2 / 2 - jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)), axis=1)
    return wrong + jnp.log(priors.misregistered) > stated + jnp.log1p(-priors.misregistered)
