"""Fisher information about the boundary (§5), and the bound that it sets."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from margpl.boundary.spline import spline_basis
from margpl.mri.likelihood import Band, MriModel, log_likelihood, mean_image
from margpl.numerics import einsum, matmul

VOXELS_AT_ONCE = 2048
LOG_BLUR_SD = 0.25  # Of a weak prior, which keeps the blur finite where the noise hides it.


@jax.jit
def observed_information(model: MriModel, band: Band) -> Float[Array, "knot knot"]:
    """F = −∇² ln f(Y_M | θ) at the model, with the grey levels, blur and noise marginalized."""
    flat, unravel = ravel_pytree(model)

    def of(part: Band) -> Array:
        return -jax.hessian(lambda parameters: log_likelihood(unravel(parameters), part))(flat)

    with jax.default_matmul_precision("highest"):
        joint = _summed(of, band)
    return _marginalized(joint, len(model.coefficients))


@jax.jit
def expected_information(model: MriModel, band: Band) -> Float[Array, "knot knot"]:
    """I = −E[∇² ln f(Y_M | θ)], with the same parameters marginalized. It ignores the band's values."""
    return _marginalized(joint_expected_information(model, band), len(model.coefficients))


def joint_expected_information(model: MriModel, band: Band) -> Float[Array, "parameter parameter"]:
    """The expected information about all of the model's parameters, in their order."""
    flat, unravel = ravel_pytree(model)

    def of(part: Band) -> Array:
        slopes = jax.jacfwd(lambda parameters: mean_image(unravel(parameters), part))(flat)
        slopes *= part.used[:, None] * jnp.exp(-model.log_noise)
        return matmul(slopes.T, slopes)

    return _summed(of, band).at[-1, -1].set(2 * band.used.sum())


def _summed(information: Callable[[Band], Array], band: Band) -> Float[Array, "parameter parameter"]:
    """Part by part, since derivatives take memory for each voxel and parameter."""
    if len(band.used) <= 2 * VOXELS_AT_ONCE:
        return information(band)
    firsts = jnp.arange(0, len(band.used), VOXELS_AT_ONCE)
    return jax.lax.map(lambda first: information(band.part(first, VOXELS_AT_ONCE)), firsts).sum(axis=0)


def _marginalized(joint: Float[Array, "parameter parameter"], knots: int) -> Float[Array, "knot knot"]:
    """The Schur complement. The nuisance block is equilibrated, as grey levels have arbitrary units."""
    nuisance = joint[knots:, knots:].at[-2, -2].add(LOG_BLUR_SD**-2)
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
