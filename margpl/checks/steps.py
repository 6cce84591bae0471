"""Steps in a profile of counts that are too abrupt to be the patient's doing.

A sum of Gaussians of width σ pixels has (ln p)″ ≥ −1/σ², so whatever the source, p[i + 1] is at least
p[i]² / p[i − 1] × exp(−1/σ²). A detector's faults are not blurred, and break that bound.
"""

import numpy as np
from jaxtyping import Bool, Float

DEAD_SHARE = 0.02  # Of its neighbours' counts. Scatter alone puts more than this into a gap in the body.
STRAY_COUNTS = 2  # What a dead element may record besides.
LEAST_LEVEL = 30  # An element that expects this many counts records only strays once in 10¹⁰ times.
WRONG_GAIN = 1.4  # Cameras are uniform to a few percent, and the model holds any known efficiencies.
SIGNIFICANT = 7.0  # Standard deviations, for up to 10⁷ runs tested.
WIDEST_SHARE, WIDEST_RUN = (
    0.25,
    24,
)  # Of the profile, and in elements. A wider run is found only by its cliffs.

Profile = Float[np.ndarray, "*batch element"]
Flags = Bool[np.ndarray, "*batch element"]


def is_dead(counts: Profile, level: Profile) -> Flags:
    """Whether an element that should have had `level` counts or more recorded next to none."""
    return (level >= LEAST_LEVEL) & (counts <= DEAD_SHARE * level + STRAY_COUNTS)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """top / bottom where bottom is positive, and zero elsewhere."""
    return top / np.where(bottom > 0, bottom, np.inf)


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


def boxed_runs(counts: Profile, template: Profile, least_fall: float, is_hot: bool) -> Flags:
    """The runs, with a step at each end, that are dead, or that have a wrong gain and no blurred foot.

    Args:
        template: The counts of a flat image. A step that it shares is the model's, and no fault.
        least_fall: The least ratio of a blurred edge's foot to its step. With 0, only dead runs are found.
        is_hot: Whether to find the runs that count too much, or those that count too little.
    """
    size, flags = counts.shape[-1], np.zeros(counts.shape, bool)
    most = least = counts[..., 2:]
    flat = template[..., 2:]
    for width in range(1, min(max(int(WIDEST_SHARE * size), 2), WIDEST_RUN, size - 4) + 1):
        starts = size - width - 3
        far_left, left, last, right, far_right = (
            counts[..., offset : offset + starts] for offset in (0, 1, width + 1, width + 2, width + 3)
        )
        flat_left, flat_last, flat_right = (
            template[..., offset : offset + starts] for offset in (1, width + 1, width + 2)
        )
        most, least = np.maximum(most[..., :starts], last), np.minimum(least[..., :starts], last)
        foot = np.abs(left + right - far_left - far_right) / 2
        if is_hot:
            flat, flat_rim = np.maximum(flat[..., :starts], flat_last), np.minimum(flat_left, flat_right)
            rim = np.maximum(left, right) * np.maximum(ratio(flat, flat_rim), 1)
            found = (flat_rim > 0) & _is_box(rim, least, most - least, foot, least_fall)
        else:
            flat = np.minimum(flat[..., :starts], flat_last)
            dip = np.minimum(ratio(flat, np.maximum(flat_left, flat_right)), 1)
            found = _is_box(most, dip * np.minimum(left, right), most - least, foot, least_fall)
            found |= is_dead(most, dip * np.minimum(_continued(left, far_left), _continued(right, far_right)))
        for offset in range(2, width + 2):
            flags[..., offset : offset + starts] |= found
    return flags


def _is_box(below: Profile, above: Profile, ripple: Profile, foot: Profile, least_fall: float) -> Flags:
    """A wrong gain is a step with no foot, and is level along its run, where a source has a peak."""
    step = above - below
    is_real = (above > WRONG_GAIN * below) & (step > SIGNIFICANT * np.sqrt(above + below))
    return is_real & (foot < least_fall * step) & (ripple < step / 2)
