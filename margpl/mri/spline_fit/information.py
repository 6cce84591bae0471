"""Fisher information about the boundary (§5), and the bound that it sets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.spline import spline_basis
from margpl.compiling import jit
from margpl.mri.arrays import AnyArray, namespace, on_host, same_arithmetic, sum_batches
from margpl.mri.spline_fit.band import Band, Voxels
from margpl.mri.spline_fit.likelihood import (
    MriModel,
    as_vector,
    batch_log_likelihood,
    from_vector,
    mean_and_derivatives,
)
from margpl.numerics import einsum, matmul

LOG_BLUR_SD = 0.25  # Of a weak prior, which keeps the blur finite where the noise hides it.

Joint = Float[AnyArray, "parameter parameter"]


class Quadratic(NamedTuple):
    """A negative log density at one point: its value, its gradient and its expected Hessian."""

    value: Float[AnyArray, ""]
    gradient: Float[AnyArray, " parameter"]
    information: Joint


def observed_information(model: MriModel, band: Band) -> Float[Array, "knot knot"]:
    """F = −∇² ln f(Y_M | θ) at the model, with the grey levels, blur and noise marginalized."""
    return marginalized(joint_observed_information(model, band))


def expected_information(model: MriModel, band: Band) -> Float[Array, "knot knot"]:
    """I = −E[∇² ln f(Y_M | θ)], with the same parameters marginalized. It ignores the band's values."""
    return marginalized(joint_expected_information(model, band))


@same_arithmetic()
def joint_observed_information(model: MriModel, band: Band) -> Joint:
    """About all of the model's parameters, in the order of `as_vector`."""
    return sum_batches(_negative_hessian, band.batches, as_vector(on_host(model)), band.steps)


@jit
def _negative_hessian(
    voxels: Voxels, at: Float[Array, " parameter"], steps: Float[Array, "dim dim"]
) -> Joint:
    return -jax.hessian(lambda parameters: batch_log_likelihood(voxels, from_vector(parameters), steps))(at)


@same_arithmetic()
def joint_expected_information(model: MriModel, band: Band) -> Joint:
    """About all of the model's parameters, in the order of `as_vector`."""
    about_noise = 2 * band.batches.used.sum() * np.diag(unit_vector("log_noise", len(model.coefficients)))
    return least_squares(on_host(model), band).information + about_noise


def least_squares(model: MriModel, band: Band) -> Quadratic:
    """Half the sum of squared residuals over the noise's variance, which is taken as known."""

    def of_batch(voxels: Voxels, model: MriModel) -> Quadratic:
        mean, derivatives = mean_and_derivatives(voxels, model, band.steps)
        weights = voxels.used * namespace(model).exp(-model.log_noise)
        residuals, jacobian = weights * (mean - voxels.values), weights[:, None] * as_vector(derivatives)
        return Quadratic(residuals @ residuals / 2, residuals @ jacobian, jacobian.T @ jacobian)

    return sum_batches(of_batch, band.batches, model)


def unit_vector(nuisance: str, knots: int) -> Float[np.ndarray, " parameter"]:
    """1 at the nuisance parameter of this name, and 0 elsewhere."""
    return as_vector(MriModel(np.zeros(knots), 0.0, 0.0, 0.0, 0.0)._replace(**{nuisance: 1.0}))


def blur_precision(knots: int) -> Float[np.ndarray, "parameter parameter"]:
    """Of the prior on the blur."""
    return np.diag(unit_vector("log_blur", knots)) / LOG_BLUR_SD**2


@jit
def marginalized(joint: Joint) -> Float[Array, "knot knot"]:
    """The Schur complement. The nuisance block is equilibrated, as grey levels have arbitrary units."""
    knots = len(from_vector(np.zeros(len(joint))).coefficients)
    nuisance = (joint + blur_precision(knots))[knots:, knots:]
    scale = jax.lax.rsqrt(jnp.abs(jnp.diag(nuisance)) + 1e-30)
    coupling = joint[knots:, :knots] * scale[:, None]
    explained = matmul(coupling.T, jnp.linalg.solve(nuisance * scale * scale[:, None], coupling))
    information = joint[:knots, :knots] - explained
    return (information + information.T) / 2


def cramer_rao_bound(
    information: Float[Array, "knot knot"], directions: Float[Array | np.ndarray, "direction dim"]
) -> Float[Array, " direction"]:
    """The least standard deviation, in mm, of any unbiased estimate of the radius: √(bᵀ I⁻¹ b)."""
    basis = spline_basis(directions, len(information)).value
    return jnp.sqrt(einsum("dk,kd->d", basis, jnp.linalg.solve(information, basis.T)))
