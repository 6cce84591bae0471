"""How far the counts are from the fit, in effect as well as in significance."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.checks.arrays import Cube, ratio

ANSCOMBE = 3 / 8  # With this added, twice the root of a Poisson count has a variance of 1.
NEIGHBOURS = 7  # An element is compared with the median of this many, since wide trends are not its own.
SMEARED = 0.0075  # Of a scatter estimate: what smoothing it may carry beyond the skin.
LEAST_TAIL = 0.01  # Of the additive term. Estimates of scatter are poor in any smaller part.
TAIL_MARGIN = 4.0  # Standard deviations added to the counts in a tail, which was chosen for having few.


class Effect(NamedTuple):
    """A departure's size, and the number of standard deviations by which it exceeds noise."""

    size: float = 0.0
    score: float = 0.0

    def exceeds(self, size: float, score: float) -> bool:
        return abs(self.size) > size and abs(self.score) > score


def pooled(values: Cube, side: int) -> Cube:
    """The sums over square blocks of each view."""
    for axis in (1, 2):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis, dtype=float)
    return values


def _standardized(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Anscombe's residuals. Unlike Pearson's, they stay bounded where next to nothing is expected."""
    return 2 * (np.sqrt(counts + ANSCOMBE) - np.sqrt(expected + ANSCOMBE))


def _beyond_noise(squares: Float[np.ndarray, " term"], information: float) -> Effect:
    """The RMS effect that would raise these χ² terms, each of one degree of freedom, to what they are."""
    excess = float(np.sum(squares - 1))
    return Effect(
        math.sqrt(ratio(max(excess, 0), information)), float(ratio(excess, (2 * squares.size) ** 0.5))
    )


def chi_square(counts: Cube, expected: Cube) -> float:
    """Pearson's, per bin, over the bins that expect a count or more."""
    used = expected >= 1
    return float(ratio(np.sum((counts - expected)[used] ** 2 / expected[used], dtype=float), used.sum()))


def relative_misfit(counts: Cube, expected: Cube, forgiven: Cube) -> Effect:
    """The RMS of counts / expected − 1, weighted by counts, beyond noise and the `forgiven` difference."""
    nearest = np.clip(counts, expected - forgiven, expected + forgiven)
    used = (np.maximum(counts, expected) >= 1) & (nearest != counts)
    return _beyond_noise(_standardized(counts, nearest)[used] ** 2, expected.sum())


def unexplained_detail(counts: Cube, expected: Cube, sigmas: Float[np.ndarray, "2"]) -> Effect:
    """The RMS share of the counts in detail finer than `sigmas` pixels that the fit lacks.

    Only what two adjacent views agree on is counted, which noise does not add to.
    """
    residuals = _standardized(counts, expected)
    fine = residuals - ndimage.gaussian_filter(residuals, (0, *sigmas), mode="nearest")
    products = fine[1:] * fine[:-1]
    shared, noise = products.sum(dtype=float), math.sqrt(np.sum(products**2, dtype=float))
    return Effect(math.sqrt(ratio(max(shared, 0), expected.sum(dtype=float))), float(ratio(shared, noise)))


def amounts_by_view(counts: Cube, expected: Cube, patterns: list[Cube]) -> list[Effect]:
    """Fit each view's residual as a sum of `patterns`, and give each one's RMS amount over the views."""
    views = len(counts)
    weights = 1 / (expected + ANSCOMBE)  # Weights from the counts would bias a sparse scan's gain.
    design = np.stack([each.reshape(views, -1) for each in patterns], axis=1)
    weighted = design * weights.reshape(views, 1, -1)
    covariance = np.linalg.pinv((weighted @ design.transpose(0, 2, 1)).astype(float), hermitian=True)
    amounts = (covariance @ (weighted @ (counts - expected).reshape(views, -1, 1)))[..., 0]
    informations = ratio(1.0, np.diagonal(covariance, axis1=1, axis2=2))
    return [
        _beyond_noise((amount**2 * information)[information > 0], information.sum())
        for amount, information in zip(amounts.T, informations.T, strict=True)
    ]


def worst_element(counts: Cube, expected: Cube, axis: int) -> tuple[int, Effect]:
    """The view, column or row whose gain departs most from its neighbours'. Faint ones are passed over."""
    others = tuple(np.delete(range(3), axis))
    measured, predicted = counts.sum(others, float), expected.sum(others, float)
    used = np.flatnonzero(predicted >= predicted.mean() / 2)
    gains = ratio(measured, predicted)[used]
    errors = gains - ndimage.median_filter(gains, NEIGHBOURS, mode="mirror")
    scores = errors * np.sqrt(predicted[used])
    worst = np.abs(scores).argmax()
    return int(used[worst]), Effect(float(errors[worst]), float(scores[worst]))


def additive_ratio(counts: Cube, trues: Cube, additive: Cube) -> float:
    """The additive term over the counts, in the bins where the image contributes least.

    Counts from the image are never negative, so the additive term is too large by at least this factor.
    """
    given = additive > 0
    if not given.any():
        return 0.0
    order = np.argsort(trues[given] / additive[given])
    stated, measured = additive[given][order].cumsum(), counts[given][order].cumsum()
    most = (np.sqrt(measured + ANSCOMBE) + TAIL_MARGIN / 2) ** 2
    return float(np.max(((stated - SMEARED * stated[-1]) / most)[stated >= LEAST_TAIL * stated[-1]]))
