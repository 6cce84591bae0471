"""The Gaussian posterior of Theorem 1, from an image and seed points."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import require_apart
from margpl.boundary.spline import DEFAULT_KNOTS, Spline, least_squares_matrix, radial_matrix, unit_knot_sd
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.mri.checks import has_closed_edge
from margpl.mri.edges import DETECTORS, edge_radii
from margpl.mri.fisher import observed_information
from margpl.mri.fit import fit_model
from margpl.mri.knots import best_knots, unfollowed_variance
from margpl.mri.likelihood import Band, MriModel, band_around
from margpl.mri.misfit import Residuals, has_texture, misfit_sd
from margpl.mri.outline import find_outlines, radial_covariance, why_no_region
from margpl.mri.prior import ShapePrior, vague_prior
from margpl.mri.search import search_boundary
from margpl.mri.surface import RAYS, Surface
from margpl.numerics import Scalar, matmul, square_root
from margpl.pytrees import is_concrete

ESTIMATORS = ("spline", *DETECTORS)
LARGEST_RADIUS = 70.0

Region = tuple[Spline, Float[Array, "knot knot"]]


def fit_boundary(
    image: Image,
    seed: ArrayLike,
    *,
    knots: int | None = None,
    estimator: str = "spline",
    prior: ShapePrior | None = None,
    largest_radius: float = LARGEST_RADIUS,
) -> Boundary:
    """The Gaussian posterior of the star-shaped region around each seed.

    Where the image follows the paper's model it is N(θ̂, F⁻¹). Elsewhere it comes from the edges that the
    image shows. It describes the image alone: see `Boundary.with_registration_error`. A seed with no closed
    edge around it raises `InputError`. Under `jit` or `vmap` only the paper's model is fitted, and its best
    outline is returned regardless.

    Args:
        seed: A point inside the region, in world mm, or a list of points, one for each region.
        knots: The number of coefficients. Default: from the data, or under `jit` 12 in 2D and 42 in 3D.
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
    knots = len(prior.mean) if prior is not None else knots
    if not is_concrete(image, seeds, prior):
        knots = knots or DEFAULT_KNOTS[image.grid.ndim]
        return Boundary.joined([_traced(image, s, knots, estimator, prior, largest_radius) for s in seeds])

    image, points = Image(np.asarray(image.values, np.float32), image.grid), np.asarray(seeds, float)
    if not np.isfinite(image.values).all():
        raise InputError("The image has values that are not finite. Replace them, with zero for instance.")
    for point in points:
        if not image.grid.contains(point):
            low, high = image.grid.corners().min(axis=0), image.grid.corners().max(axis=0)
            raise InputError(
                f"The seed {_mm(point)} is outside the image, which spans {_mm(low)} to {_mm(high)}."
            )
    regions = [
        _by_the_model(image, point, knots, estimator, prior, largest_radius)
        or _by_the_edges(image, point, knots, estimator, prior, largest_radius)
        for point in points
    ]
    boundary = Boundary.joined([_gaussian(*region) for region in regions])
    require_apart(boundary, [f"seed {number + 1}" for number in range(len(regions))])
    return boundary


_gaussian = jax.jit(Boundary.gaussian)


def _traced(
    image: Image, seed: Array, knots: int, estimator: str, prior: ShapePrior | None, largest_radius: float
) -> Boundary:
    guess = search_boundary(image, seed, knots, largest_radius)
    band = band_around(image, guess)
    model = fit_model(band, guess.coefficients, prior)
    unmodelled = misfit_sd(image, seed, model, band) ** 2
    estimate = _estimate(image, Spline(guess.centre, model.coefficients), guess, estimator)
    return _gaussian(estimate, _covariance(estimate, guess, model, band, prior, unmodelled))


def _by_the_model(
    image: Image,
    seed: np.ndarray,
    knots: int | None,
    estimator: str,
    prior: ShapePrior | None,
    largest: float,
) -> Region | None:
    """The paper's posterior, or None unless its model finds a region that leaves only noise."""
    if has_texture(image, seed):
        return None
    ndim = image.grid.ndim

    def fitted(guess: Spline) -> tuple[MriModel, Band]:
        band = band_around(image, guess)
        return fit_model(band, guess.coefficients, prior), band

    guess = search_boundary(image, jnp.asarray(seed), knots or DEFAULT_KNOTS[ndim], largest)
    model, band = fitted(guess)
    surface = _surface(Spline(guess.centre, model.coefficients))
    holds_seed = surface._replace(radii=surface.radii + image.grid.voxel_size).shares(seed[None]) < 1
    if not (
        holds_seed and surface.radii.min() > 0 and surface.size < largest and has_closed_edge(model, band)
    ):
        return None
    residuals = Residuals.of(model, band)
    if residuals.patchiness > 0.2:  # More knots would not mend that.
        return None
    radii, precisions = residuals.free_radii(model.coefficients)
    if knots is None and (more := best_knots(radii, precisions, ndim)) > guess.knots:
        guess = _through(surface, more)
        model, band = fitted(guess)
        residuals = Residuals.of(model, band)
        radii, precisions = residuals.free_radii(model.coefficients)
    if not residuals.are_noise():
        return None
    estimate = _estimate(image, Spline(guess.centre, model.coefficients), guess, estimator)
    unfollowed = unfollowed_variance(radii, precisions, ndim, guess.knots)
    covariance = _covariance(estimate, guess, model, band, prior, unfollowed)
    return (estimate, covariance) if np.isfinite(covariance).all() else None


def _by_the_edges(
    image: Image,
    seed: np.ndarray,
    knots: int | None,
    estimator: str,
    prior: ShapePrior | None,
    largest: float,
) -> Region:
    outlines, ndim = find_outlines(image, seed, largest), image.grid.ndim
    if reason := why_no_region(outlines, image.grid.voxel_size, largest):
        raise InputError(f"There is no closed edge around the seed {_mm(seed)}: {reason}.")
    surface, errors = outlines[0].surface, radial_covariance(outlines)
    # The radii are already smooth, so detail counts once it is about a third of their error.
    knots = knots or best_knots(surface.radii, 9 / np.diag(errors), ndim)
    nearest = least_squares_matrix(len(errors), ndim, knots)
    mean, covariance = nearest @ surface.radii, nearest @ errors @ nearest.T
    unfollowed = np.mean((radial_matrix(len(errors), ndim, knots) @ mean - surface.radii) ** 2)
    covariance += unfollowed * unit_knot_sd(ndim, knots) ** 2 * np.eye(knots)
    if prior is not None:
        precision = np.asarray(prior.precision, float)
        covariance = np.linalg.solve(np.eye(knots) + covariance @ precision, covariance)
        mean += covariance @ precision @ (np.asarray(prior.mean) - mean)
    fitted = Spline(jnp.asarray(surface.centre), jnp.asarray(mean))
    estimate = _estimate(image, fitted, fitted, estimator)
    difference = np.asarray(estimate.coefficients) - mean
    return estimate, jnp.asarray(covariance + np.outer(difference, difference))


def _estimate(image: Image, fitted: Spline, guess: Spline, estimator: str) -> Spline:
    if estimator == "spline":
        return fitted
    return Spline.through(guess.centre, lambda _: edge_radii(image, guess, estimator), guess.knots)


@jax.jit
def _covariance(
    estimate: Spline, guess: Spline, model: MriModel, band: Band, prior: ShapePrior | None, unmodelled: Scalar
) -> Float[Array, "knot knot"]:
    """F⁻¹, and independent errors in the knots that give the radius a variance of `unmodelled`."""
    # Noise can make the observed information indefinite, and a negative curvature is no information.
    root = square_root(observed_information(model, band))
    precision = matmul(root, root) + (vague_prior(guess) if prior is None else prior).precision
    # Another estimator's variance is the efficient one's, plus that of their difference (Hausman, 1978).
    difference = estimate.coefficients - model.coefficients
    inefficiency = 1 + matmul(difference, matmul(precision, difference)) / estimate.knots
    independent = unit_knot_sd(estimate.ndim, estimate.knots) ** 2 * jnp.eye(estimate.knots)
    return inefficiency * jnp.linalg.inv(precision) + unmodelled * independent


def _surface(spline: Spline) -> Surface:
    basis = radial_matrix(RAYS[spline.ndim], spline.ndim, spline.knots)
    return Surface(np.asarray(spline.centre, float), basis @ np.asarray(spline.coefficients))


def _through(surface: Surface, knots: int) -> Spline:
    nearest = least_squares_matrix(len(surface.radii), len(surface.centre), knots)
    return Spline(jnp.asarray(surface.centre), jnp.asarray(nearest @ surface.radii))


def _mm(point: ArrayLike) -> str:
    return "(" + ", ".join(f"{x + 0:.4g}" for x in np.asarray(point)) + ") mm"
