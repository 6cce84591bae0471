"""Why a region should have no interval, in words for the user."""

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool

from margpl.boundary.level_set import Boundary
from margpl.boundary.mask import Mask
from margpl.boundary.shape import Shape
from margpl.checks.misfit import misfits
from margpl.geometry.grid import Grid
from margpl.methods.problem import Estimate, Problem
from margpl.refine.priors import Priors

LEAST_SHARE_IN_FIELD = 0.9
LEAST_COUNTS = 50  # With fewer, the errors are far from Gaussian.
BORDER_VOXELS = 2  # A mask that ends this near the border of the field of view holds all that the scan sees.


def in_ras(shift: Iterable[float]) -> str:
    return "(" + ", ".join(f"{mm:+.1f}" for mm in shift) + ") mm in RAS"


class Faults(NamedTuple):
    """What an estimate with intervals shows against itself."""

    is_partly_unseen: Bool[Array, " region"]
    misses_its_activity: Bool[Array, " region"]
    has_few_counts: Bool[Array, " region"]
    is_unfinished: Bool[Array, ""]

    @staticmethod
    def of(found: Estimate) -> Faults:
        assert found.uptake is not None
        return Faults(
            found.uptake.share_in_field < LEAST_SHARE_IN_FIELD,
            found.diagnostics["missed_shifts_mm"].any(axis=1),
            found.diagnostics["region_counts"] < LEAST_COUNTS,
            ~found.reconstruction.converged,
        )

    def any(self) -> Bool[Array, " region"]:
        return functools.reduce(operator.or_, self)


def with_doubts(found: Estimate, problem: Problem, boundary: Boundary, priors: Priors) -> Estimate:
    """Add `doubts` to the diagnostics, a reason or None for each region, and withhold those intervals."""
    reasons: list[str | None] = [None] * len(boundary.shapes)
    if found.uncertainty is not None:
        stated = {name: float(getattr(priors, name)) for name in ("psf_sd", "additive_sd", "mu_sd")}
        reasons, notes, statistics = misfits(problem, boundary, **stated)
        found = found._replace(diagnostics=found.diagnostics | {"misfits": notes, "fit": statistics})
    doubts = [
        _doubt(found, region, _is_cut_in_field(shape, problem.projector.grid), misfit)
        for region, (misfit, shape) in enumerate(zip(reasons, boundary.shapes, strict=True))
    ]
    withheld = jax.device_put(np.array([doubt is not None for doubt in doubts]))
    return found._replace(
        diagnostics=found.diagnostics | {"doubts": doubts},
        uncertainty=found.uncertainty and found.uncertainty._replace(withheld=withheld),
    )


def _is_cut_in_field(shape: Shape, grid: Grid) -> bool:
    if not isinstance(shape, Mask):
        return False
    mask = jax.device_get(shape)
    indices = grid.to_indices(mask.centre + mask.surface[mask.cut > 0] @ mask.axes.T)
    return bool(
        ((indices > BORDER_VOXELS) & (indices < np.subtract(grid.shape, 1 + BORDER_VOXELS))).all(1).any()
    )


def _doubt(found: Estimate, region: int, is_cut: bool, misfit: str | None) -> str | None:
    assert found.uptake is not None
    if is_cut:
        return "The mask is cut by the edge of its file, so a part of the region is missing. Save all of it."
    if (seen := np.asarray(found.uptake.share_in_field)[region]) < LEAST_SHARE_IN_FIELD:
        return f"The scan sees only {seen:.0%} of the region. The rest is taken to be like it."
    if misfit:
        return misfit
    if found.uncertainty is None:
        return "This method cannot tell its bias from blur and boundary error. Use 'refined'."
    faults = Faults.of(jax.device_get(found._replace(boundary=None)))
    if faults.misses_its_activity[region]:
        shift = np.asarray(found.diagnostics["missed_shifts_mm"])[region]
        return (
            "THE REGION SEEMS TO MISS ITS ACTIVITY. Its shape stands out far more if moved by "
            f"{in_ras(shift)}. Correct the registration, and run again."
        )
    if faults.has_few_counts[region]:
        return f"The region gives fewer than {LEAST_COUNTS} counts."
    return "The solver did not converge." if faults.is_unfinished else None
