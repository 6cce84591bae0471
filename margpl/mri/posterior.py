"""The Gaussian posterior of Theorem 1, from an image and seed points."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import DEFAULT_KNOTS, Spline, unit_knot_sd
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.mri.checks import missing_edge
from margpl.mri.edges import DETECTORS, edge_radii
from margpl.mri.fisher import observed_information
from margpl.mri.fit import fit_model
from margpl.mri.likelihood import band_around
from margpl.mri.misfit import misfit_sd
from margpl.mri.prior import ShapePrior, vague_prior
from margpl.mri.search import search_boundary
from margpl.numerics import matmul, square_root
from margpl.pytrees import is_concrete

ESTIMATORS = ("spline", *DETECTORS)
LARGEST_RADIUS = 70.0


def fit_boundary(
    image: Image,
    seed: ArrayLike,
    *,
    knots: int | None = None,
    estimator: str = "spline",
    prior: ShapePrior | None = None,
    largest_radius: float = LARGEST_RADIUS,
) -> Boundary:
    """The posterior N(θ̂, F⁻¹) of the star-shaped region around each seed.

    It describes the image alone: see `Boundary.with_registration_error`. A seed with no closed edge around
    it raises `InputError`, except under `jit` or `vmap`, where the best outline is returned regardless.

    Args:
        seed: A point inside the region, in world mm, or a list of points, one for each region.
        knots: The number of coefficients. Default: 12 in 2D and 42 in 3D.
        estimator: "spline" for maximum likelihood, or the edge detector "canny" or "marr-hildreth".
        prior: From `learn_prior`, to be combined with the likelihood.
        largest_radius: In mm. It keeps the body's outline from being taken for the region's.
    """
    if estimator not in ESTIMATORS:
        raise InputError(f"The estimator must be one of {', '.join(ESTIMATORS)}, not '{estimator}'.")
    seeds = jnp.atleast_2d(jnp.asarray(seed, float))
    if seeds.shape[1:] != (image.grid.ndim,):
        raise InputError(f"A seed in a {image.grid.ndim}D image needs {image.grid.ndim} coordinates.")
    if prior is not None and (estimator != "spline" or knots not in (None, len(prior.mean))):
        raise InputError(f"This prior needs the estimator 'spline', with {len(prior.mean)} knots.")
    knots = len(prior.mean) if prior is not None else knots or DEFAULT_KNOTS[image.grid.ndim]
    boundary = Boundary.joined(
        [_fit_region(image, s, knots, estimator, prior, largest_radius) for s in seeds]
    )
    if is_concrete(boundary):
        for (i, first), (j, second) in itertools.permutations(enumerate(boundary.shapes, 1), 2):
            if (
                jnp.mean(_distance(first, _outline(second)) > image.grid.voxel_size) > 0.05
                or _distance(first, second.centre) > 0
            ):
                raise InputError(f"The regions of seeds {i} and {j} overlap. Give one seed for each region.")
    return boundary


def _fit_region(
    image: Image, seed: Array, knots: int, estimator: str, prior: ShapePrior | None, largest_radius: float
) -> Boundary:
    if is_concrete(seed) and not image.grid.contains(seed):
        low, high = image.grid.corners().min(axis=0), image.grid.corners().max(axis=0)
        raise InputError(f"The seed {_mm(seed)} is outside the image, which spans {_mm(low)} to {_mm(high)}.")
    guess = search_boundary(image, seed, knots, largest_radius)
    band = band_around(image, guess)
    prior = vague_prior(guess) if prior is None else prior
    model = fit_model(band, guess.coefficients, prior)
    fitted = Spline(guess.centre, model.coefficients)
    if is_concrete(model):
        reason = missing_edge(model, band, largest_radius)
        if reason is None and _distance(fitted, seed) < -image.grid.voxel_size:
            reason = "the best outline does not hold it"
        if reason:
            raise InputError(f"There is no closed edge around the seed {_mm(seed)}: {reason}.")
    estimate = fitted
    if estimator != "spline":
        estimate = Spline.through(guess.centre, lambda _: edge_radii(image, guess, estimator), knots)
    return _posterior(
        estimate, fitted, observed_information(model, band), prior, misfit_sd(image, seed, model, band)
    )


_distance, _outline = jax.jit(Spline.distance), jax.jit(Spline.outline)


@jax.jit
def _posterior(
    estimate: Spline,
    fitted: Spline,
    information: Float[Array, "k k"],
    prior: ShapePrior,
    misfit: Float[Array, ""],
) -> Boundary:
    # Noise can make the observed information indefinite, and a negative curvature is no information.
    root = square_root(information)
    precision = matmul(root, root) + prior.precision
    # Another estimator's variance is the efficient one's, plus that of their difference (Hausman, 1978).
    difference = estimate.coefficients - fitted.coefficients
    inefficiency = 1 + matmul(difference, matmul(precision, difference)) / estimate.knots
    unmodelled = (misfit * unit_knot_sd(estimate.ndim, estimate.knots)) ** 2 * jnp.eye(estimate.knots)
    return Boundary.gaussian(estimate, inefficiency * jnp.linalg.inv(precision) + unmodelled)


def _mm(point: ArrayLike) -> str:
    return "(" + ", ".join(f"{x + 0:.4g}" for x in np.asarray(point)) + ") mm"
