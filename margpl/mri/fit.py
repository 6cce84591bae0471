"""The maximum-likelihood fit of a spline, with the grey levels, the blur and the noise."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from margpl.boundary.spline import Spline, radial_matrix
from margpl.mri.fisher import LOG_BLUR_SD, joint_expected_information
from margpl.mri.likelihood import Band, MriModel, inside_share, log_likelihood, mean_image
from margpl.mri.minimize import minimize
from margpl.mri.prior import ShapePrior, vague_prior
from margpl.numerics import divide, matmul


def _with_best_noise(model: MriModel, band: Band) -> MriModel:
    mean_square = divide(jnp.sum(band.used * (band.values - mean_image(model, band)) ** 2), band.used.sum())
    floor = (1e-3 * (model.inside - model.outside)) ** 2 + 1e-30  # For images with no noise.
    return model._replace(log_noise=jnp.log(mean_square + floor) / 2)


def _first_guess(coefficients: Float[Array, " knot"], band: Band) -> MriModel:
    voxel_size = jnp.linalg.norm(band.steps, axis=0).min()
    model = MriModel(coefficients, jnp.ones(()), jnp.zeros(()), jnp.log(voxel_size), jnp.zeros(()))
    share = inside_share(model, band)
    inside, outside = (
        divide(jnp.sum(w * band.used * band.values), jnp.sum(w * band.used)) for w in (share, 1 - share)
    )
    return _with_best_noise(model._replace(inside=inside, outside=outside), band)


@jax.jit
def fit_model(band: Band, coefficients: Float[Array, " knot"], prior: ShapePrior | None = None) -> MriModel:
    """Maximize the likelihood, times a prior that by default is vague, from these coefficients."""
    prior = vague_prior(Spline(jnp.zeros(len(band.steps)), coefficients)) if prior is None else prior
    first = _first_guess(coefficients, band)
    origin, unravel = ravel_pytree(first)
    knots = len(coefficients)
    # In units of the estimate's own errors the problem is round, whatever the image's scale.
    information = joint_expected_information(first, band).at[:knots, :knots].add(prior.precision)
    information = information.at[-2, -2].add(LOG_BLUR_SD**-2)
    scale = jax.lax.rsqrt(jnp.diag(information) + 1e-30)
    root = jnp.linalg.cholesky(information * scale * scale[:, None] + 1e-5 * jnp.eye(len(origin)))
    whitening = scale[:, None] * solve_triangular(root.T, jnp.eye(len(origin)))

    radial = radial_matrix(8 * knots, len(band.steps), knots)

    def model_at(position: Array) -> MriModel:
        return unravel(origin + matmul(whitening, position))._replace(log_noise=first.log_noise)

    def loss(position: Array) -> Array:
        model = model_at(position)
        away = model.coefficients - prior.mean
        priors = (
            matmul(away, matmul(prior.precision, away))
            + ((model.log_blur - first.log_blur) / LOG_BLUR_SD) ** 2
        )
        # The knots can follow more noise the sharper the edge is, so the blur would come out too small.
        # Taking off half the log-determinant of their information corrects that (Cox and Reid, 1987).
        sharpness = -knots / 4 * jnp.log(jnp.exp(2 * (model.log_blur - first.log_blur)) + 1 / 12)
        # The band cannot speak of a boundary that leaves it. Within its inner part this term is zero.
        strayed = jnp.maximum(jnp.abs(matmul(radial, model.coefficients - coefficients)) / band.leeway - 1, 0)
        misfit = -log_likelihood(model._replace(log_noise=jnp.zeros(())), band) * jnp.exp(
            -2 * first.log_noise
        )
        return misfit + priors / 2 + sharpness + 5 * band.used.sum() * jnp.mean(strayed**3)

    return _with_best_noise(model_at(minimize(loss, jnp.zeros_like(origin))), band)
