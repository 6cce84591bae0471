"""Whether an image follows the paper's model. If it does not, that model's information is far too sure."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, Int

from margpl.geometry.image import Image
from margpl.mri.arrays import ratio
from margpl.mri.spline_fit.fit import SplineFit
from margpl.mri.spline_fit.residuals import TOLERANCE


@dataclasses.dataclass(frozen=True)
class AdequacyLimits:
    """Empirical values, between what images of the paper's model give and what real ones do."""

    # Texture: second differences near the seed, at lags of one and two voxels.
    patch_reach: int = 16  # In voxels.
    shortest_line: int = 9  # In voxels.
    flat_quantile: float = 0.25  # Low enough to leave the edge out.
    lag_ratio: float = 1.6  # White noise gives 1, and a smooth image 4.
    rounding: float = 1e-3  # As a share of the patch's range.
    # A closed edge. Each knot is free to follow the noise, and gains a little even in a flat image.
    least_gain: float = 25  # In χ² over a flat image.
    gain_per_knot: float = 2
    local_contrast: float = 0.3  # At which a knot sees the edge, as a share of the whole fit's.
    least_leverage: float = 0.1  # Of a knot's voxels on its contrast, as a share of the mean.
    closed_share: float = 0.7  # Of the knots.
    # Plain sides: the mean residuals of small blocks.
    pure_share: float = 0.98  # A voxel with so much on one side is clear of the edge.
    block_voxels: int = 3
    block_score: float = 2.5  # In standard errors. White noise takes 1% of the blocks past it.
    plain_blocks: float = 0.08  # The share that may stand out.
    patchy_blocks: float = 0.2  # The share beyond which more knots would not help.
    # A blurred step: the mean residuals of layers across the edge.
    layers: int = 10
    layer_score: float = 4  # In standard errors.
    layer_tolerance: float = 3 * TOLERANCE  # As a share of the contrast.
    weakest_quantile: float = 0.02  # Of the contrast along the boundary...
    weakest_contrast: float = 0.4  # ...and the least that it may be, as a share of the whole fit's.


LIMITS = AdequacyLimits()


def has_texture(image: Image, seed: Float[np.ndarray, " dim"]) -> bool:
    """Whether even the flattest parts near the seed differ more over two voxels than over one."""
    middle, reach = np.round(image.grid.to_indices(seed)).astype(int), LIMITS.patch_reach
    patch = np.asarray(image.values[*(slice(max(i - reach, 0), i + reach + 1) for i in middle)], float)

    def second_difference(lines: np.ndarray, lag: int) -> float:
        differences = lines[: -2 * lag] - 2 * lines[lag:-lag] + lines[2 * lag :]
        return np.quantile(np.abs(differences), LIMITS.flat_quantile)

    rounding = LIMITS.rounding * np.ptp(patch)
    return any(
        second_difference(lines, 2) > LIMITS.lag_ratio * second_difference(lines, 1) + rounding
        for lines in (np.moveaxis(patch, axis, 0) for axis in range(patch.ndim))
        if len(lines) >= LIMITS.shortest_line
    )


def has_closed_edge(fit: SplineFit) -> bool:
    """Whether the fit is far likelier than a flat image, and most knots see its edge.

    A knot's contrast is the slope of a regression of its voxels' values on their shares inside.
    """
    model, voxels, used = fit.model, fit.band.batches, _used(fit)
    contrast = model.inside - model.outside
    share, values = fit.residuals.share[used].astype(float), (voxels.values[used] - model.outside) / contrast
    weights = voxels.rays.basis.value[used].astype(float)

    def co_moment(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, " knot"]:
        return (first * second) @ weights - ratio((first @ weights) * (second @ weights), weights.sum(axis=0))

    leverage, noise = co_moment(share, share), np.exp(model.log_noise) / np.abs(contrast)
    local_contrast, standard_error = (
        ratio(co_moment(share, values), leverage),
        ratio(noise, np.sqrt(leverage)),
    )
    has_voxels = leverage > LIMITS.least_leverage * leverage.mean()
    sees_edge = has_voxels & (local_contrast + standard_error > LIMITS.local_contrast)
    is_significant = leverage.sum() / noise**2 > LIMITS.least_gain + LIMITS.gain_per_knot * fit.guess.knots
    return bool(is_significant and sees_edge.mean() >= LIMITS.closed_share)


def is_patchy(fit: SplineFit) -> bool:
    """Whether the sides are so uneven that more knots would not mend the fit."""
    return _outlying_blocks(fit) > LIMITS.patchy_blocks


def leaves_only_noise(fit: SplineFit) -> bool:
    """Whether each side is plain, and the edge is a blurred step all round. Its place is not tested."""
    model, voxels, used = fit.model, fit.band.batches, _used(fit)
    layers = np.round(LIMITS.layers * fit.residuals.share[used]).astype(int)
    has_rim = _outlying(fit, used, layers, LIMITS.layer_score, LIMITS.layer_tolerance).any()
    contrasts = 1 + (voxels.shading_inside - voxels.shading_outside)[used] / (model.inside - model.outside)
    is_closed = np.quantile(contrasts, LIMITS.weakest_quantile) > LIMITS.weakest_contrast
    return bool(_outlying_blocks(fit) < LIMITS.plain_blocks and not has_rim and is_closed)


def _used(fit: SplineFit) -> Bool[np.ndarray, "batch voxel"]:
    return fit.band.batches.used > 0


def _outlying_blocks(fit: SplineFit) -> float:
    """The share of small blocks, clear of the edge, whose mean residual stands out."""
    share, rays = fit.residuals.share, fit.band.batches.rays
    clear = _used(fit) & (np.maximum(share, 1 - share) > LIMITS.pure_share)
    if not clear.any():
        return 1.0
    offsets = rays.directions[clear] * rays.lengths[clear][:, None] / fit.band.voxel_size
    blocks = np.unique(np.round(offsets / LIMITS.block_voxels), axis=0, return_inverse=True)[1].ravel()
    return float(_outlying(fit, clear, blocks, LIMITS.block_score, TOLERANCE).mean())


def _outlying(
    fit: SplineFit,
    chosen: Bool[np.ndarray, "batch voxel"],
    groups: Int[np.ndarray, " chosen"],
    score: float,
    tolerance: float,
) -> Bool[np.ndarray, " group"]:
    """Whether each group's mean residual is beyond `score` standard errors plus `tolerance`."""
    values, counts = fit.residuals.values, np.bincount(groups)
    limit = score * values[_used(fit)].std() * np.sqrt(counts) + tolerance * counts
    return np.abs(np.bincount(groups, values[chosen])) > limit
