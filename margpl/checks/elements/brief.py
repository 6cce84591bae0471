"""Faults that show against the views beside them: whole views, and bins of a single view."""

import math

import numpy as np
from jaxtyping import Bool
from scipy import ndimage

from margpl.checks.arrays import ratio
from margpl.checks.elements.detector import Bins, Detector
from margpl.checks.elements.steps import SIGNIFICANT, beyond_cliffs, is_dead

HOT_FACTOR = 4.0  # No source is this much brighter in one view than anywhere nearby in the two beside it.
ROWS_OF_DRIFT = 2  # How far a source may move between views along PET's oblique planes.
BRIGHT_VIEW = 0.9  # Views' totals are capped at this quantile, or hot bins would make the rest look dead.


def dead_views(detector: Detector) -> Bool[np.ndarray, " view"]:
    counts, template = (each.sum(axis=(1, 2), dtype=float) for each in (detector.counts, detector.template))
    return beyond_cliffs(np.minimum(counts, np.quantile(counts, BRIGHT_VIEW)), template, None)


def _beside(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in the view before and in the view after. An end view has its one neighbour twice."""
    padded = np.pad(values, [(1, 1), *[(0, 0)] * (values.ndim - 1)], mode="reflect")
    return padded[:-2], padded[2:]


def _is_hot(counts: np.ndarray, level: np.ndarray) -> np.ndarray:
    return counts > HOT_FACTOR * level + SIGNIFICANT * np.sqrt(level + SIGNIFICANT)


def hot_views(detector: Detector, hot: Bins) -> Bool[np.ndarray, " view"]:
    """Those that are hot even without their `hot` bins, or whose counting bins are mostly hot."""
    rest = detector.counts.sum(axis=(1, 2), dtype=float, where=~hot)
    template = detector.template.sum(axis=(1, 2), dtype=float)
    level = np.maximum(*_beside(ratio(rest, template))) * template
    is_mostly_hot = 2 * hot.sum(axis=(1, 2)) > np.count_nonzero(detector.counts, axis=(1, 2))
    return (level > 0) & (_is_hot(rest, level) | is_mostly_hot)


def hot_bins(detector: Detector, is_sinogram: bool) -> Bins:
    """A source shows in the next view too, no farther off than the turn between them can carry it."""
    counts, template = detector.counts, detector.template
    views, columns, _ = counts.shape
    if is_sinogram:
        columns_of_drift = math.ceil(math.pi * columns / views) + 1
        brightest = ndimage.maximum_filter(counts, (1, 2 * columns_of_drift + 1, 2 * ROWS_OF_DRIFT + 1))
    else:
        brightest = counts.max(axis=(1, 2), keepdims=True)
    # Where a view beside it is less sensitive, or not measured, a source may hide from that view.
    less_sensitive = ratio(template, np.minimum(*_beside(template)))
    level = np.maximum(*_beside(brightest)) * np.maximum(less_sensitive, 1)
    is_compared = np.maximum(*_beside(template)) > 0
    return is_compared & _is_hot(counts, level)


def dead_bins(detector: Detector) -> Bins:
    """A gap between sources moves a little from view to view, but does not come and go."""
    dimmest = ndimage.minimum_filter1d(detector.counts, 3, axis=1)
    dimmest *= ratio(dimmest, ndimage.maximum_filter1d(detector.counts, 3, axis=1))  # Less on a gap's slopes.
    less_sensitive = np.minimum(ratio(detector.template, np.maximum(*_beside(detector.template))), 1)
    level = np.minimum(*_beside(dimmest)) * less_sensitive
    level[[0, -1]] = 0  # From one side alone, a gap that opens looks the same.
    return is_dead(detector.counts, level)
