"""The Gaussian posterior of Theorem 1, from an image and seed points."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import DEFAULT_KNOTS, Spline, unit_knot_sd
from margpl.compiling import jit
from margpl.geometry.image import Image
from margpl.mri.arrays import AnyArray, on_host, same_arithmetic
from margpl.mri.detectors import detected_spline
from margpl.mri.inputs import LARGEST_RADIUS, FitOptions, fit_each_seed
from margpl.mri.knots import lack_of_fit_variance
from margpl.mri.prior import ShapePrior, vague_prior
from margpl.mri.spline_fit.band import Band, band_around
from margpl.mri.spline_fit.information import Joint, joint_observed_information, marginalized
from margpl.mri.spline_fit.likelihood import MriModel
from margpl.mri.spline_fit.residuals import FreeRadii, Residuals, free_radii, residuals_of
from margpl.mri.spline_fit.scoring import fit_model
from margpl.mri.spline_fit.search import search_boundary
from margpl.numerics import Scalar, matmul, square_root


def fit_spline(
    image: Image,
    seed: ArrayLike,
    *,
    knots: int | None = None,
    estimator: str = "spline",
    prior: ShapePrior | None = None,
    largest_radius: float = LARGEST_RADIUS,
) -> Boundary:
    """The paper's posterior N(θ̂, F⁻¹) of the region around each seed, with the arguments of `fit_boundary`.

    It is pure, and gives the same numbers under `jit`, `vmap` and neither. By default it has 12 knots in 2D
    and 42 in 3D. Shape that they cannot follow is added to the covariance, where noise does not explain it.
    It returns its best outline whether or not the image follows the paper's model, so on a real MRI it is
    far too sure: use `fit_boundary` there.
    """
    return fit_each_seed(_posterior, image, seed, FitOptions.checked(knots, estimator, prior, largest_radius))


def _posterior(image: Image, seed: Float[AnyArray, " dim"], options: FitOptions) -> Boundary:
    return spline_posterior(image, fit_from_seed(image, seed, options), options)


class SplineFit(NamedTuple):
    """The outline that a fit began from, the band around that, the fitted model, and what it leaves."""

    guess: Spline
    band: Band
    model: MriModel
    residuals: Residuals
    free_radii: FreeRadii


def fit_from_seed(image: Image, seed: Float[AnyArray, " dim"], options: FitOptions) -> SplineFit:
    knots = options.knots or DEFAULT_KNOTS[image.grid.ndim]
    return fit_from_guess(image, search_boundary(image, seed, knots, options.largest_radius), options.prior)


@same_arithmetic()
def fit_from_guess(image: Image, guess: Spline, prior: ShapePrior | None) -> SplineFit:
    band = band_around(image, guess)
    model = fit_model(band, guess.coefficients, prior)
    residuals = residuals_of(model, band)
    return SplineFit(guess, band, model, residuals, free_radii(model, band, residuals))


@same_arithmetic()
def spline_posterior(image: Image, fit: SplineFit, options: FitOptions) -> Boundary:
    guess, model = fit.guess, fit.model
    fitted = Spline(guess.centre, model.coefficients)
    boundary = _gaussian(
        fitted if options.estimator == "spline" else detected_spline(image, guess, options.estimator),
        model.coefficients,
        joint_observed_information(model, fit.band),
        on_host(options.prior or vague_prior(guess)).precision,
        lack_of_fit_variance(*fit.free_radii, guess.ndim, guess.knots),
    )
    return dataclasses.replace(boundary, sources=("fit_spline",))


@jit
def _gaussian(
    estimate: Spline,
    likeliest: Float[Array, " knot"],
    joint_information: Joint,
    prior_precision: Float[Array, "knot knot"],
    lack_of_fit: Scalar,
) -> Boundary:
    """F⁻¹, and independent errors in the knots that give the radius a variance of `lack_of_fit`."""
    # Noise can make the observed information indefinite, and a negative curvature is no information.
    root = square_root(marginalized(joint_information))
    precision = matmul(root, root) + prior_precision
    # Another estimator's variance is the efficient one's, plus that of their difference (Hausman, 1978).
    difference = estimate.coefficients - likeliest
    inefficiency = 1 + matmul(difference, matmul(precision, difference)) / estimate.knots
    independent = unit_knot_sd(estimate.ndim, estimate.knots) ** 2 * jnp.eye(estimate.knots)
    return Boundary.gaussian(estimate, inefficiency * jnp.linalg.inv(precision) + lack_of_fit * independent)
