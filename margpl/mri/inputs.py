"""What the fits of a boundary share: their options, the checks of their inputs, and the loop over seeds."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import require_apart
from margpl.compiling import is_transformed, jit
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.mri.arrays import AnyArray, namespace
from margpl.mri.detectors import DETECTORS
from margpl.mri.prior import ShapePrior
from margpl.numerics import one_blas_thread
from margpl.pytrees import is_concrete

ESTIMATORS = ("spline", *DETECTORS)
LARGEST_RADIUS = 70.0  # In mm: above nearly any lesion's, and below a trunk's.


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The keywords of `fit_boundary`. `knots` is None only if neither the user nor a prior has set it."""

    knots: int | None
    estimator: str
    prior: ShapePrior | None
    largest_radius: float

    @staticmethod
    def checked(
        knots: int | None, estimator: str, prior: ShapePrior | None, largest_radius: float
    ) -> FitOptions:
        if estimator not in ESTIMATORS:
            raise InputError(f"The estimator must be one of {', '.join(ESTIMATORS)}, not '{estimator}'.")
        if prior is not None and (estimator != "spline" or knots not in (None, len(prior.mean))):
            raise InputError(f"This prior needs the estimator 'spline', with {len(prior.mean)} knots.")
        return FitOptions(knots if prior is None else len(prior.mean), estimator, prior, largest_radius)


RegionFit = Callable[[Image, Float[AnyArray, " dim"], FitOptions], Boundary]


@one_blas_thread()
def fit_each_seed(fit: RegionFit, image: Image, seed: ArrayLike, options: FitOptions) -> Boundary:
    """The regions around one seed or several, as one boundary."""
    # NumPy starts from the values that JAX would see.
    xp, dtype = namespace(seed), jax.dtypes.canonicalize_dtype(float)
    seeds = xp.atleast_2d(xp.asarray(seed, dtype)).astype(float)
    image = Image(namespace(image).asarray(image.values, dtype), image.grid)
    _check(image, seeds)
    regions = [fit(image, point, options) for point in seeds]
    return regions[0] if len(regions) == 1 else _joined(regions)


_joined = jit(Boundary.joined)


def fit_on_host(name: str, fit: RegionFit, image: Image, seed: ArrayLike, options: FitOptions) -> Boundary:
    """`fit_each_seed`, for the function `name`, whose steps depend on the image's values."""
    if is_transformed(image, seed, options.prior):
        raise InputError(
            f"`{name}` chooses its steps from the image's values, so it cannot run under `jit` or `vmap`. "
            "Use `fit_spline` there."
        )
    boundary = fit_each_seed(fit, image, seed, options)
    require_apart(boundary, [f"seed {number + 1}" for number in range(len(boundary.shapes))])
    return boundary


def _check(image: Image, seeds: Float[AnyArray, "seed dim"]) -> None:
    grid = image.grid
    if seeds.shape[1:] != (grid.ndim,):
        raise InputError(f"A seed in a {grid.ndim}D image needs {grid.ndim} coordinates.")
    if is_concrete(image) and not np.isfinite(np.asarray(image.values)).all():
        raise InputError("The image has values that are not finite. Replace them, with zero for instance.")
    for point in seeds if is_concrete(seeds) else ():
        if not grid.contains(point):
            low, high = grid.corners().min(axis=0), grid.corners().max(axis=0)
            raise InputError(
                f"The seed {in_mm(point)} is outside the image, which spans {in_mm(low)} to {in_mm(high)}."
            )


def in_mm(point: ArrayLike) -> str:
    return "(" + ", ".join(f"{x + 0:.4g}" for x in np.asarray(point)) + ") mm"
