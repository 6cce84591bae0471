"""Faults that stay in place, and so stand out in a sum of views, in which the patient's edges move."""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from margpl.checks.arrays import Cube, ratio
from margpl.checks.elements.detector import Detector, Element
from margpl.checks.elements.steps import DEAD_SHARE, beyond_cliffs, hot_runs, is_dead, weak_runs
from margpl.projectors.spect import SpectProjector

LEAST_WITNESSES = 0.15  # Of the views. Counts beside a patch in fewer are those of a source that passes by.
WHOLE_ORBIT_PRIOR = 10.0  # The log odds that a fault is in all the views, and not in one particular run.
HEAD_SHARES = 6  # Each of up to three heads holds at least one whole sixth of the views.
# The bound on a blurred step is halved and capped, since the stated blur may be too wide.
BLUR_MARGIN, MOST_FALL = 0.5, 0.1

Totals = Float[np.ndarray, " view"]
Pixels = Bool[np.ndarray, "column row"]
Falls = tuple[float, float]  # `least_fall` from column to column, and from row to row.


def leave_out_in_spect(detector: Detector, scanner: SpectProjector) -> None:
    """Hot elements go first, since beside them sound ones look dead."""
    across, along = (
        _least_fall(pixel, float(scanner.sigma_at_axis)) for pixel in scanner.grid.spacing[[0, -1]]
    )
    elements: list[Element] = ["pixel", "column", "row"]
    for is_hot in (True, False):
        for element in elements if is_hot else reversed(elements):
            for views in _stretches(len(detector.counts)):
                _leave_out(detector, views, element, is_hot, (across, along))


def leave_out_in_pet(detector: Detector, additive: Cube) -> None:
    """Only dead elements, since a sinogram may be as sharp as its bins.

    A plane may be empty beside a full one, and is dead only if it lacks even its randoms and scatter.
    """
    counts, extra = (each.sum(axis=(0, 1), dtype=float) for each in (detector.counts, additive))
    detector.leave_out(is_dead(counts, extra), "dead", "row")
    for views in _stretches(len(detector.counts)):
        _leave_out(detector, views, "column", False, (0.0, 0.0))
    _leave_out(detector, slice(None), "pixel", False, (0.0, 0.0))


def _stretches(views: int) -> Iterator[slice]:
    """All the views, and then shares of them, so that one head's fault is not hidden by another's counts."""
    yield slice(None)
    for shares in (2, HEAD_SHARES):
        if views >= 2 * shares:
            yield from (slice(views * k // shares, views * (k + 1) // shares) for k in range(shares))


def _least_fall(pixel: float, sigma: float) -> float:
    """A safe bound on the share of its trend to which a blurred profile can fall in one pixel."""
    return min(BLUR_MARGIN * math.exp(-((pixel / sigma) ** 2)), MOST_FALL) if sigma else 0.0


def _leave_out(detector: Detector, views: slice, element: Element, is_hot: bool, falls: Falls) -> None:
    """Find the suspects in the sum over `views`, and then all the views in which each is faulty."""
    if element != "column" and detector.counts.shape[2] == 1:
        return
    suspects = _suspects(detector, views, element, is_hot, falls)
    patches, count = ndimage.label(suspects)
    if not count:
        return
    faulty = np.zeros(detector.live.shape, bool)
    for patch in (patches == label for label in range(1, count + 1)):
        counts, level = _across_edge(detector, patch, suspects)
        run = _faulty_views(counts, level, views)
        witnesses = ratio(level[run].sum() ** 2, np.sum(level[run] ** 2))  # The effective number of views.
        if element != "pixel" or witnesses > LEAST_WITNESSES * len(run):
            faulty[:, patch] = run[:, None]
    detector.leave_out(faulty, "hot" if is_hot else "dead or weak", element)


def _suspects(detector: Detector, views: slice, element: Element, is_hot: bool, falls: Falls) -> Pixels:
    counts, template = (each[views].sum(axis=0, dtype=float) for each in (detector.counts, detector.template))
    runs = hot_runs if is_hot else weak_runs
    if element == "pixel":
        flags = runs(counts.T, template.T, falls[0]).T
        if is_hot and flags.any():  # A sound pixel beside a dead column stands out in one direction only.
            flags &= runs(counts, template, falls[1])
    else:
        summed, fall = (1, falls[0]) if element == "column" else (0, falls[1])
        profiles = counts.sum(summed), template.sum(summed)
        flags = runs(*profiles, fall) if is_hot else runs(*profiles, fall) | beyond_cliffs(*profiles, fall)
        flags = np.expand_dims(flags, summed)
    return flags & (template > 0)


def _across_edge(detector: Detector, patch: Pixels, suspect: Pixels) -> tuple[Totals, Totals]:
    """The counts just inside a patch's edge, and what the pixels just outside it suggest for them."""
    rim = ndimage.binary_dilation(patch) & ~suspect
    edge = patch & ndimage.binary_dilation(rim)
    counts = detector.counts[:, edge].sum(axis=1, dtype=float)
    level = ratio(detector.counts[:, rim].sum(axis=1, dtype=float), detector.live[:, rim].sum(axis=1))
    return counts, level * detector.live[:, edge].sum(axis=1)


def _faulty_views(counts: Totals, level: Totals, seen_in: slice) -> Bool[np.ndarray, " view"]:
    """The run of views, around the orbit, that best supports the gain which the counts have in `seen_in`."""
    gain = max((counts[seen_in].sum() + 1) / (level[seen_in].sum() + 1), DEAD_SHARE)
    support = counts * math.log(gain) - (gain - 1) * level  # The Poisson log-likelihood ratio.
    views = len(support)
    totals = np.r_[0, np.tile(support, 2).cumsum()]
    by_start_and_length = totals[np.add.outer(np.arange(views), np.arange(views + 1))] - totals[:views, None]
    by_start_and_length[:, -1] += WHOLE_ORBIT_PRIOR
    start, length = np.unravel_index(by_start_and_length.argmax(), by_start_and_length.shape)
    return np.roll(np.arange(views) < length, start)
