"""What a fit leaves in its band, and where that would move the boundary if it had no knots."""

from typing import NamedTuple

from jaxtyping import Float, Int

from margpl.boundary.spline import DENSE_DIRECTIONS, FULL_ANGLE, dense_directions, radial_matrix
from margpl.mri.arrays import AnyArray, group_sums, map_batches, namespace, ratio
from margpl.mri.spline_fit.band import Band, Voxels
from margpl.mri.spline_fit.likelihood import MriModel, mean_and_derivatives

TOLERANCE = 0.015  # Departures from the model by this share of the contrast do not count.


class Residuals(NamedTuple):
    """For each voxel of a band. Grey levels are in units of the fit's contrast.

    Attributes:
        share: How much of it is inside.
        slopes: The change of its mean for each mm of radius.
        direction: The nearest of the dense directions.
    """

    values: Float[AnyArray, "batch voxel"]
    share: Float[AnyArray, "batch voxel"]
    slopes: Float[AnyArray, "batch voxel"]
    direction: Int[AnyArray, "batch voxel"]


class FreeRadii(NamedTuple):
    """Each dense direction's radius if it were fitted alone, in mm, and one over the variance of that."""

    radii: Float[AnyArray, " direction"]
    precisions: Float[AnyArray, " direction"]


def residuals_of(model: MriModel, band: Band) -> Residuals:
    def of_batch(voxels: Voxels, model: MriModel) -> Residuals:
        mean, derivatives = mean_and_derivatives(voxels, model, band.steps)
        contrast = model.inside - model.outside
        return Residuals(
            values=(voxels.values - mean) / contrast,
            share=derivatives.inside,
            slopes=derivatives.coefficients.sum(axis=1) / contrast,
            direction=_nearest_dense(voxels.rays.directions),
        )

    return map_batches(of_batch, band.batches, model)


def _nearest_dense(directions: Float[AnyArray, "voxel dim"]) -> Int[AnyArray, " voxel"]:
    xp, ndim = namespace(directions), directions.shape[1]
    if ndim == 3:
        return (directions @ dense_directions(ndim).T.astype(directions.dtype)).argmax(axis=1)
    turns = xp.arctan2(directions[:, 1], directions[:, 0]) / FULL_ANGLE[ndim]
    return xp.round(DENSE_DIRECTIONS[ndim] * turns).astype(int) % DENSE_DIRECTIONS[ndim]


def free_radii(model: MriModel, band: Band, residuals: Residuals) -> FreeRadii:
    """One Gauss-Newton step from the model, for each direction with the voxels nearest to it."""
    xp, ndim, used = namespace(residuals), len(band.steps), band.batches.used
    count = DENSE_DIRECTIONS[ndim]
    score, information = (
        group_sums((used * residuals.slopes * factor).ravel(), residuals.direction.ravel(), count)
        for factor in (residuals.values, residuals.slopes)
    )
    information = xp.where(information > 1e-30, information, 0)  # Whether or not it would underflow.
    radii = radial_matrix(count, ndim, len(model.coefficients)) @ model.coefficients
    variance = xp.var(residuals.values, where=used > 0) + TOLERANCE**2
    return FreeRadii(radii + ratio(score, information), information / variance)
