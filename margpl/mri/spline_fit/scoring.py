"""The maximum-likelihood fit of a spline, with the grey levels, the blur and the noise, by Fisher scoring.

Each step is −I⁻¹g, for the gradient g and the expected information I. One that raises the loss is shortened.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from margpl.boundary.spline import Spline, radial_matrix
from margpl.mri.arrays import AnyArray, map_batches, namespace, on_host, ratio, same_arithmetic
from margpl.mri.prior import ShapePrior, vague_prior
from margpl.mri.spline_fit.band import WIDTHS, Band, Voxels
from margpl.mri.spline_fit.information import (
    LOG_BLUR_SD,
    Quadratic,
    blur_precision,
    least_squares,
    unit_vector,
)
from margpl.mri.spline_fit.likelihood import MriModel, as_vector, from_vector, mean_and_derivatives, mixture
from margpl.pytrees import repeat_while


@dataclasses.dataclass(frozen=True)
class ScoringSettings:
    most_evaluations: int = 40
    tolerance: float = 0.02  # The step at which to stop, in standard errors of the estimate.
    backtracking: float = 0.3  # What is left of a step that raised the loss.
    ridge: float = 1e-5  # On the information, scaled to a unit diagonal.
    rounding: float = 1e-6  # A rise of the loss by this share is single precision's.
    noise_floor: float = 1e-3  # As a share of the contrast, for images with no noise.
    barrier_weight: float = 5  # For each voxel, were the whole boundary twice its leeway out.
    barrier_directions: int = 8  # For each knot.


SCORING = ScoringSettings()
VOXEL_VARIANCE = 1 / 12  # Of a uniform density one voxel wide.


@same_arithmetic()
def fit_model(
    band: Band, coefficients: Float[AnyArray, " knot"], prior: ShapePrior | None = None
) -> MriModel:
    """Maximize the likelihood, times a prior that by default is vague, from these coefficients."""
    band, coefficients, prior = on_host((band, coefficients, prior))
    if prior is None:
        prior = vague_prior(Spline(namespace(coefficients).zeros(len(band.steps)), coefficients))
    first = _first_guess(coefficients, band)

    def loss(parameters: Float[AnyArray, " parameter"]) -> Quadratic:
        model = from_vector(parameters)
        terms = (
            least_squares(model, band),
            _shape_prior(model, prior),
            _blur_prior(model, first),
            _barrier(model, first, band),
        )
        return jax.tree.map(lambda *parts: sum(parts), *terms)

    # The loss has no gradient by the noise, which keeps its first value until the end.
    model = from_vector(_minimize(loss, as_vector(first)))
    return _with_best_noise(model, band, _shares_inside(model, band))


def _first_guess(coefficients: Float[AnyArray, " knot"], band: Band) -> MriModel:
    """A blur of one voxel, and each side's mean grey level."""
    xp, voxels = namespace(coefficients, band), band.batches
    log_blur = xp.log(xp.linalg.norm(band.steps, axis=0).min())
    model = MriModel(coefficients, xp.ones(()), xp.zeros(()), log_blur, xp.zeros(()))
    share = _shares_inside(model, band)
    inside, outside = (
        ratio(xp.sum(side * voxels.used * voxels.values), xp.sum(side * voxels.used))
        for side in (share, 1 - share)
    )
    return _with_best_noise(model._replace(inside=inside, outside=outside), band, share)


def _shares_inside(model: MriModel, band: Band) -> Float[AnyArray, "batch voxel"]:
    def of_batch(voxels: Voxels, model: MriModel) -> AnyArray:
        return mean_and_derivatives(voxels, model, band.steps)[1].inside

    return map_batches(of_batch, band.batches, model)


def _with_best_noise(model: MriModel, band: Band, share: Float[AnyArray, "batch voxel"]) -> MriModel:
    xp, voxels = namespace(model, band, share), band.batches
    variance = ratio(
        xp.sum(voxels.used * (voxels.values - mixture(model, voxels, share)) ** 2), voxels.used.sum()
    )
    floor = (SCORING.noise_floor * (model.inside - model.outside)) ** 2 + 1e-30
    return model._replace(log_noise=xp.log(variance + floor) / 2)


def _of_coefficients(model: MriModel, term: Quadratic) -> Quadratic:
    """A term in the coefficients alone, as one in all the parameters."""
    pad = functools.partial(namespace(term).pad, pad_width=(0, len(model) - 1))
    return Quadratic(term.value, pad(term.gradient), pad(term.information))


def _shape_prior(model: MriModel, prior: ShapePrior) -> Quadratic:
    deviation = model.coefficients - prior.mean
    gradient = prior.precision @ deviation
    return _of_coefficients(model, Quadratic(deviation @ gradient / 2, gradient, prior.precision))


def _blur_prior(model: MriModel, first: MriModel) -> Quadratic:
    """Log-normal about one voxel, with Cox and Reid's (1987) adjustment.

    The knots can follow more noise the sharper the edge is, so the blur would come out too small. The
    adjustment is half the log-determinant of their information, which goes as one over the edge's width.
    """
    xp, knots = namespace(model, first), len(model.coefficients)
    log_blur = model.log_blur - first.log_blur
    variance = xp.exp(2 * log_blur)
    value = (log_blur / LOG_BLUR_SD) ** 2 / 2 - knots / 4 * xp.log(variance + VOXEL_VARIANCE)
    slope = log_blur / LOG_BLUR_SD**2 - knots / 2 * variance / (variance + VOXEL_VARIANCE)
    return Quadratic(value, slope * unit_vector("log_blur", knots), blur_precision(knots))


def _barrier(model: MriModel, first: MriModel, band: Band) -> Quadratic:
    """Cubic in each radius's move beyond its leeway: the band cannot speak of a boundary that leaves it."""
    xp, knots = namespace(model, first, band), len(model.coefficients)
    basis = radial_matrix(SCORING.barrier_directions * knots, len(band.steps), knots)
    basis = basis / (WIDTHS.leeway * band.voxel_size)
    moves = basis @ (model.coefficients - first.coefficients)
    excess = xp.maximum(xp.abs(moves) - 1, 0)
    weight = SCORING.barrier_weight * band.batches.used.sum() / len(basis)
    term = Quadratic(
        value=weight * xp.sum(excess**3),
        gradient=weight * (3 * excess**2 * xp.sign(moves)) @ basis,
        information=weight * (basis.T * 6 * excess) @ basis,
    )
    return _of_coefficients(model, term)


class _Iterate(NamedTuple):
    """The best parameters so far, the scoring step from them, and the share of it to try next."""

    parameters: Float[AnyArray, " parameter"]
    loss: Float[AnyArray, ""]
    step: Float[AnyArray, " parameter"]
    step_in_sds: Float[AnyArray, ""]
    share: Float[AnyArray, ""]
    evaluations: Int[AnyArray, ""]


def _minimize(
    loss: Callable[[AnyArray], Quadratic], start: Float[AnyArray, " parameter"]
) -> Float[AnyArray, " parameter"]:
    def advance(best: _Iterate) -> _Iterate:
        trial = best.parameters + best.share * best.step
        value, gradient, information = loss(trial)
        xp = namespace(value)
        scale = ratio(1.0, xp.sqrt(xp.diag(information)))  # Grey levels have arbitrary units.
        scaled = information * scale * scale[:, None] + SCORING.ridge * np.eye(len(scale))
        step = -scale * xp.linalg.solve(scaled, scale * gradient)
        moved = _Iterate(trial, value, step, xp.sqrt(xp.abs(gradient @ step)), 1.0, best.evaluations + 1)
        shortened = best._replace(share=SCORING.backtracking * best.share, evaluations=best.evaluations + 1)
        is_lower = value < best.loss + SCORING.rounding * xp.abs(best.loss)
        return jax.tree.map(functools.partial(xp.where, is_lower), moved, shortened)

    def unfinished(best: _Iterate) -> AnyArray:
        return (best.evaluations < SCORING.most_evaluations) & (
            best.share * best.step_in_sds > SCORING.tolerance
        )

    best = repeat_while(unfinished, advance, _Iterate(start, np.inf, 0 * start, np.inf, 1.0, 0))
    # A step within the tolerance needs no trial.
    return best.parameters + namespace(best).where(best.step_in_sds <= SCORING.tolerance, best.step, 0)
