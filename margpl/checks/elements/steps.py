"""Steps in a profile of counts that are too abrupt to be the patient's doing.

A sum of Gaussians of width σ pixels has (ln p)″ ≥ −1/σ², so whatever the source, p[i + 1] is at least
p[i]² / p[i − 1] × exp(−1/σ²). A detector's faults are not blurred, and break that bound.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from margpl.checks.arrays import ratio

DEAD_SHARE = 0.02  # Of its neighbours' counts. Scatter alone puts more than this into a gap in the body.
STRAY_COUNTS = 2  # What a dead element may record besides.
LEAST_LEVEL = 30  # An element that expects this many counts records only strays once in 10¹⁰ times.
WRONG_GAIN = 1.4  # Cameras are uniform to a few percent, and the model holds any known efficiencies.
SIGNIFICANT = 7.0  # Standard deviations, for up to 10⁷ runs tested.
# Of the profile, and in elements. A wider run is found only by its cliffs.
WIDEST_SHARE, WIDEST_RUN = 0.25, 24

Profile = Float[np.ndarray, "*batch element"]
Flags = Bool[np.ndarray, "*batch element"]


def is_dead(counts: Profile, level: Profile) -> Flags:
    """Whether an element that should have had `level` counts or more recorded next to none."""
    return (level >= LEAST_LEVEL) & (counts <= DEAD_SHARE * level + STRAY_COUNTS)


def _continued(rim: Profile, behind: Profile) -> Profile:
    """The next element's counts, if a fall from `behind` to `rim` steepened as a Gaussian's tail does.

    A rise is not continued, since the rim may be one hot element.
    """
    return np.minimum(rim * ratio(rim, behind) ** 2, behind)


def beyond_cliffs(
    counts: Float[np.ndarray, " element"], template: Float[np.ndarray, " element"], least_fall: float | None
) -> Bool[np.ndarray, " element"]:
    """The dead elements that begin where the counts fall in one step.

    Args:
        template: The counts of a flat image. A fall that it shares is the model's, and no fault.
        least_fall: The least share of their trend to which blurred counts can fall. None for views' totals,
            which have no edges.
    """
    dead = np.zeros(len(counts), bool)
    for order in (slice(None), slice(None, None, -1)):
        profile, flat, found = counts[order], template[order], dead[order]
        trend = profile if least_fall is None else _continued(profile, np.r_[profile[0], profile[:-1]])
        level = trend[:-1] * np.minimum(ratio(flat[1:], flat[:-1]), 1)
        cliffs = is_dead(profile[1:], level)
        if least_fall is not None:
            cliffs &= (profile[1:] <= least_fall * level + STRAY_COUNTS) & (least_fall * level > STRAY_COUNTS)
        for rim in np.flatnonzero(cliffs):
            found[rim + 1 :] |= np.logical_and.accumulate(is_dead(profile[rim + 1 :], level[rim]))
    return dead


class _Runs(NamedTuple):
    """For every run of one width: its extremes, and the two elements on each side of it."""

    far_left: Profile
    left: Profile
    least: Profile
    most: Profile
    right: Profile
    far_right: Profile

    @staticmethod
    def of(values: Profile, width: int) -> _Runs:
        starts = values.shape[-1] - width - 3
        least, most = ndimage.minimum_filter1d(values, width), ndimage.maximum_filter1d(values, width)
        middle = 2 + width // 2
        places = (
            (values, 0),
            (values, 1),
            (least, middle),
            (most, middle),
            (values, width + 2),
            (values, width + 3),
        )
        return _Runs(*(each[..., first : first + starts] for each, first in places))

    @property
    def lower_side(self) -> Profile:
        return np.minimum(self.left, self.right)

    @property
    def higher_side(self) -> Profile:
        return np.maximum(self.left, self.right)

    def is_box(self, below: Profile, above: Profile, least_fall: float) -> Flags:
        """A wrong gain has no blurred foot, and is level along its run, where a source has a peak."""
        step, foot = above - below, np.abs(self.left + self.right - self.far_left - self.far_right) / 2
        is_real = (above > WRONG_GAIN * below) & (step > SIGNIFICANT * np.sqrt(above + below))
        return is_real & (foot < least_fall * step) & (self.most - self.least < step / 2)


def hot_runs(counts: Profile, template: Profile, least_fall: float) -> Flags:
    """The runs, with a step at each end, whose gain is too high. The arguments are as for `beyond_cliffs`."""

    def is_hot(runs: _Runs, flat: _Runs) -> Flags:
        level = runs.higher_side * np.maximum(ratio(flat.most, flat.lower_side), 1)
        return (flat.lower_side > 0) & runs.is_box(level, runs.least, least_fall)

    return _within_runs(is_hot, counts, template)


def weak_runs(counts: Profile, template: Profile, least_fall: float) -> Flags:
    """The runs that are dead or, unless `least_fall` is 0, whose gain is too low."""

    def is_weak(runs: _Runs, flat: _Runs) -> Flags:
        dip = np.minimum(ratio(flat.least, flat.higher_side), 1)
        trend = np.minimum(_continued(runs.left, runs.far_left), _continued(runs.right, runs.far_right))
        return is_dead(runs.most, dip * trend) | runs.is_box(runs.most, dip * runs.lower_side, least_fall)

    return _within_runs(is_weak, counts, template)


def _within_runs(is_faulty: Callable[[_Runs, _Runs], Flags], counts: Profile, template: Profile) -> Flags:
    size, flags = counts.shape[-1], np.zeros(counts.shape, bool)
    for width in range(1, min(max(int(WIDEST_SHARE * size), 2), WIDEST_RUN, size - 4) + 1):
        found = is_faulty(_Runs.of(counts, width), _Runs.of(template, width))
        for first in range(2, width + 2):
            flags[..., first : first + found.shape[-1]] |= found
    return flags
