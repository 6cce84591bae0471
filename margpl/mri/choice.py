"""The choice between the paper's fit and the fit to real images, region by region."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import Spline, least_squares_matrix, radial_matrix
from margpl.geometry.image import Image
from margpl.mri.arrays import same_arithmetic
from margpl.mri.edge_fit.fit import edge_posterior
from margpl.mri.edge_fit.surface import RAYS, Surface
from margpl.mri.inputs import LARGEST_RADIUS, FitOptions, fit_on_host
from margpl.mri.knots import best_knots
from margpl.mri.prior import ShapePrior
from margpl.mri.spline_fit.adequacy import has_closed_edge, has_texture, is_patchy, leaves_only_noise
from margpl.mri.spline_fit.fit import SplineFit, fit_from_guess, fit_from_seed, spline_posterior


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

    It is that of `fit_spline` where the image follows the paper's model, and that of `fit_edges` elsewhere.
    The result's `sources` says which. It describes the image alone: see `Boundary.with_registration_error`.
    A seed with no closed edge around it raises `InputError`, and so does a call under `jit` or `vmap`.

    Args:
        seed: A point inside the region, in world mm, or a list of points, one for each region.
        knots: The number of coefficients. Default: from the data.
        estimator: "spline" for maximum likelihood, or the edge detector "canny" or "marr-hildreth".
        prior: From `learn_prior`, to be combined with the likelihood.
        largest_radius: In mm. It keeps the body's outline from being taken for the region's.
    """
    options = FitOptions.checked(knots, estimator, prior, largest_radius)
    return fit_on_host("fit_boundary", _chosen_posterior, image, seed, options)


def _chosen_posterior(image: Image, seed: Float[np.ndarray, " dim"], options: FitOptions) -> Boundary:
    if (fit := _adequate_fit(image, seed, options)) is not None:
        boundary = spline_posterior(image, fit, options)
        if np.isfinite(np.asarray(boundary.factor)).all():
            return boundary
    return edge_posterior(image, seed, options)


@same_arithmetic()
def _adequate_fit(image: Image, seed: Float[np.ndarray, " dim"], options: FitOptions) -> SplineFit | None:
    """The paper's fit with as many knots as it needs, or None unless it leaves only noise."""
    if has_texture(image, seed):
        return None
    ndim, fit = image.grid.ndim, fit_from_seed(image, seed, options)
    radii = radial_matrix(RAYS[ndim], ndim, fit.guess.knots) @ fit.model.coefficients
    surface = Surface(np.asarray(fit.guess.centre), radii)
    holds_seed = Surface(surface.centre, radii + image.grid.voxel_size).relative_radii(seed[None]) < 1
    is_region = holds_seed and radii.min() > 0 and surface.size < options.largest_radius
    if not is_region or not has_closed_edge(fit) or is_patchy(fit):
        return None
    if options.knots is None:
        knots = best_knots(*fit.free_radii, ndim)
        if knots > fit.guess.knots:
            finer = Spline(fit.guess.centre, least_squares_matrix(len(radii), ndim, knots) @ radii)
            fit = fit_from_guess(image, finer, options.prior)
    return fit if leaves_only_noise(fit) else None
