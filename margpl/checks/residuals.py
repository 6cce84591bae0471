"""How far the counts are from the fit, in effect as well as in significance, and in what pattern."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.checks.steps import ratio

BLOCKS_ACROSS = 16  # Bins are pooled into blocks, so that errors finer than the resolution cancel.
ANSCOMBE = 3 / 8  # With this added, twice the root of a Poisson count has a variance of 1.
NEIGHBOURS = 7  # An element is compared with the median of this many, since wide trends are not its own.
TAIL_SHARE = 0.01  # Of the additive term: the part that lies where the image contributes least.
TAIL_MARGIN = 4.0  # Standard deviations added to the counts there, which were chosen for being few.

Cube = Float[np.ndarray, "view bin row"]


class Effect(NamedTuple):
    """A departure's size, and the number of standard deviations by which it exceeds noise."""

    size: float
    score: float

    def exceeds(self, size: float, score: float) -> bool:
        return abs(self.size) > size and abs(self.score) > score


class Worst(NamedTuple):
    """The element that departs most from its neighbours, and by what share of its counts."""

    element: int
    effect: Effect


class ByView(NamedTuple):
    """How much of one pattern each view's residual holds, and the inverse of that amount's variance."""

    amounts: Float[np.ndarray, " view"]
    information: Float[np.ndarray, " view"]

    @property
    def rms(self) -> Effect:
        """Over the views, beyond noise."""
        squares = (self.amounts**2 * self.information)[self.information > 0]
        return _excess(squares, float(self.information.sum()))

    @property
    def mean(self) -> float:
        return float(ratio(self.amounts @ self.information, self.information.sum()))


def pooled(values: Cube, block: tuple[int, int]) -> Cube:
    for axis, size in enumerate(block, 1):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], size), axis, dtype=float)
    return values


def standardized(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Anscombe's residuals. Unlike Pearson's, they stay bounded where next to nothing is expected."""
    return 2 * (np.sqrt(counts + ANSCOMBE) - np.sqrt(expected + ANSCOMBE))


def _excess(squares: np.ndarray, information: float) -> Effect:
    """The RMS effect that would raise these χ² terms, each of one degree of freedom, to what they are."""
    excess = float(np.sum(squares - 1))
    return Effect(
        math.sqrt(max(excess, 0) / (information or math.inf)), excess / math.sqrt(2 * squares.size or 1)
    )


def chi_square(counts: Cube, expected: Cube) -> float:
    """Pearson's, per bin, over the bins that expect a count or more."""
    used = expected >= 1
    return float(ratio(np.sum((counts - expected)[used] ** 2 / expected[used], dtype=float), used.sum()))


def relative_misfit(counts: Cube, expected: Cube, tolerated: Cube) -> Effect:
    """The RMS of counts / expected − 1, weighted by counts, beyond noise and the `tolerated` difference."""
    nearest = np.clip(counts, expected - tolerated, expected + tolerated)
    used = (np.maximum(counts, expected) >= 1) & (nearest != counts)
    return _excess(standardized(counts, nearest)[used] ** 2, float(expected.sum()))


def unexplained_detail(counts: Cube, expected: Cube, sigma: tuple[float, float]) -> Effect:
    """The RMS share of the counts in detail finer than `sigma` pixels that the fit lacks.

    Only what two adjacent views agree on is counted, which noise does not add to.
    """
    residuals = standardized(counts, expected)
    fine = residuals - ndimage.gaussian_filter(residuals, (0, *sigma), mode="nearest")
    products = fine[1:] * fine[:-1]
    shared, noise = products.sum(dtype=float), math.sqrt(np.sum(products**2, dtype=float))
    return Effect(math.sqrt(ratio(max(shared, 0), expected.sum(dtype=float))), float(ratio(shared, noise)))


def per_view(counts: Cube, expected: Cube, patterns: list[Cube]) -> list[ByView]:
    """Fit each view's residual as a sum of `patterns`, by weighted least squares."""
    weights = 1 / (expected + ANSCOMBE)  # Weights from the counts would bias a sparse scan's gain.
    flat = np.stack([each.reshape(len(counts), -1) for each in patterns], axis=1)
    weighted = flat * weights.reshape(len(counts), 1, -1)
    covariance = np.linalg.pinv((weighted @ flat.transpose(0, 2, 1)).astype(float), hermitian=True)
    shares = covariance @ (weighted @ (counts - expected).reshape(len(counts), -1, 1))
    information = ratio(1.0, np.diagonal(covariance, axis1=1, axis2=2))
    return [ByView(*each) for each in zip(shares[..., 0].T, information.T, strict=True)]


def worst_element(counts: Cube, expected: Cube, axis: int) -> Worst:
    """Among the views, columns or rows that hold at least half of the mean one's counts."""
    others = tuple(np.delete(range(3), axis))
    measured, predicted = counts.sum(others, float), expected.sum(others, float)
    used = np.flatnonzero(predicted >= predicted.mean() / 2)
    gains = ratio(measured, predicted)[used]
    errors = gains - ndimage.median_filter(gains, NEIGHBOURS, mode="mirror")
    scores = errors * np.sqrt(predicted[used])
    worst = np.abs(scores).argmax()
    return Worst(int(used[worst]), Effect(float(errors[worst]), float(scores[worst])))


def additive_excess(counts: Cube, trues: Cube, additive: Cube) -> Effect:
    """The additive term over the counts, less 1, where it is most of what is expected.

    Counts from the image are never negative, so the additive term is too large by at least this.
    """
    order = np.argsort(ratio(trues, additive) + np.where(additive > 0, 0, np.inf), axis=None)
    given = additive.ravel()[order].cumsum()
    last = np.searchsorted(given, TAIL_SHARE * given[-1])
    measured = counts.ravel()[order[: last + 1]].sum()
    most = (math.sqrt(measured + ANSCOMBE) + TAIL_MARGIN / 2) ** 2
    return Effect(float(given[last] / most - 1), float(-standardized(measured, given[last])))
