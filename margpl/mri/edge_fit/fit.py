"""The Gaussian posterior of a boundary in a real image, from the outlines that its edges give."""

import dataclasses

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import Spline, least_squares_matrix, radial_matrix, unit_knot_sd
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.mri.detectors import detected_spline
from margpl.mri.edge_fit.outline import find_outlines, radial_covariance, why_no_region
from margpl.mri.inputs import LARGEST_RADIUS, FitOptions, fit_on_host, in_mm
from margpl.mri.knots import best_knots
from margpl.mri.prior import ShapePrior

# The radii are already smooth, so detail counts for more knots once it is this share of their error.
DETAIL_SHARE = 1 / 3

_gaussian = jit(Boundary.gaussian)


def fit_edges(
    image: Image,
    seed: ArrayLike,
    *,
    knots: int | None = None,
    estimator: str = "spline",
    prior: ShapePrior | None = None,
    largest_radius: float = LARGEST_RADIUS,
) -> Boundary:
    """The posterior of the region around each seed in a real image, with the arguments of `fit_boundary`.

    It follows edges of either sign, and is wide where they are graded, missing or ambiguous. A seed with no
    closed edge around it raises `InputError`, and so does a call under `jit` or `vmap`.
    """
    options = FitOptions.checked(knots, estimator, prior, largest_radius)
    return fit_on_host("fit_edges", edge_posterior, image, seed, options)


def edge_posterior(image: Image, seed: Float[np.ndarray, " dim"], options: FitOptions) -> Boundary:
    outlines, ndim = find_outlines(image, seed, options.largest_radius), image.grid.ndim
    if reason := why_no_region(outlines, image.grid.voxel_size, options.largest_radius):
        raise InputError(f"There is no closed edge around the seed {in_mm(seed)}: {reason}.")
    surface, errors = outlines[0].surface, radial_covariance(outlines)
    knots = options.knots or best_knots(surface.radii, 1 / (DETAIL_SHARE**2 * np.diag(errors)), ndim)
    nearest = least_squares_matrix(len(errors), ndim, knots)
    mean, covariance = nearest @ surface.radii, nearest @ errors @ nearest.T
    lack_of_fit = np.mean((radial_matrix(len(errors), ndim, knots) @ mean - surface.radii) ** 2)
    covariance += lack_of_fit * unit_knot_sd(ndim, knots) ** 2 * np.eye(knots)
    if options.prior is not None:
        precision = np.asarray(options.prior.precision, float)
        covariance = np.linalg.solve(np.eye(knots) + covariance @ precision, covariance)
        mean += covariance @ precision @ (np.asarray(options.prior.mean) - mean)
    estimate = Spline(surface.centre, mean)  # type: ignore[arg-type]
    if options.estimator != "spline":
        estimate = detected_spline(image, estimate, options.estimator)
    difference = np.asarray(estimate.coefficients) - mean
    boundary = _gaussian(estimate, covariance + np.outer(difference, difference))
    return dataclasses.replace(boundary, sources=("fit_edges",))
