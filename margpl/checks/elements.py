"""Dead and hot detector elements, found from the counts before any solve."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import ndimage

from margpl.checks.steps import DEAD_SHARE, SIGNIFICANT, beyond_cliffs, boxed_runs, is_dead, ratio
from margpl.checks.wording import listed
from margpl.projectors.pet import PetProjector
from margpl.projectors.projector import Projector, innermost
from margpl.projectors.spect import SpectProjector

HOT_FACTOR = 4.0  # No source is this much brighter in one view than anywhere nearby in the two beside it.
ROWS_OF_DRIFT = 2  # How far a source may move between views along PET's oblique planes.
BRIGHT_VIEW = 0.9  # Views' totals are capped at this quantile, or hot bins would make the rest look dead.
LEAST_WITNESSES = 0.15  # Of the views. Counts beside a patch in fewer are those of a source that passes by.
WHOLE_ORBIT_PRIOR = 10.0  # The log odds that a fault is in all the views, and not in one particular run.
HEAD_SHARES = 6  # Each of up to three heads holds at least one whole sixth of the views.
# The bound on a blurred step is halved and capped, since the stated blur may be too wide.
BLUR_MARGIN, MOST_FALL = 0.5, 0.1

# What to look for, and whether it is hot. Hot elements go first, since beside them sound ones look dead.
_SEARCHES = (
    ("pixel", True),
    ("column", True),
    ("row", True),
    ("row", False),
    ("column", False),
    ("pixel", False),
)
_PET_SEARCHES = (("column", False), ("pixel", False))  # Its planes are not blurred into one another.

Cube = Float[np.ndarray, "view bin row"]
Totals = Float[np.ndarray, " view"]
Bins = Bool[np.ndarray, "view bin row"]
Pixels = Bool[np.ndarray, "bin row"]


class FaultyElements(NamedTuple):
    """The bins to keep in the model, and sentences for the user about the others."""

    live: Bool[np.ndarray, "view *bins"]
    notes: list[str]


class _Detector(NamedTuple):
    """The counts, those of a flat image, and the bins not yet found faulty. Faulty bins hold zero in both."""

    counts: Cube
    template: Cube
    live: Bins
    notes: list[str]

    def leave_out(self, bins: Bins, state: str, name: str) -> None:
        bins = bins & self.live
        if not bins.any():
            return
        self.live[bins], self.counts[bins], self.template[bins] = False, 0, 0
        views, columns, rows = (bins.any(axis=others) for others in [(1, 2), (0, 2), (0, 1)])
        places = [listed("column", columns)] * (name not in ("view", "row"))
        places += [listed("row", rows)] * (name not in ("view", "column") and len(rows) > 1)
        places += [listed("view", views)] * (
            name in ("view", "bin") or not (views | ~self.live.any((1, 2))).all()
        )
        self.notes.append(f"The detector is {state} in {' of '.join(places)}. Those bins are left out.")


def faulty_elements(counts: ArrayLike, projector: Projector, additive: ArrayLike = 0.0) -> FaultyElements:
    """The bins whose counts no source could have given. It costs one forward projection.

    Rows are tested only in SPECT, and columns and patches only in SPECT and PET. The notes count from 0.
    """
    shape, scanner = projector.data_shape, innermost(projector)
    values = np.array(counts, np.float32)
    # Counts that are not valid are the likelihood's to refuse.
    is_valid = values.shape == shape and np.shape(additive) in ((), shape) and np.isfinite(values).all()
    has_views = len(shape) > 1 and shape[0] > 1 and not getattr(scanner, "is_list_mode", False)
    if not (is_valid and has_views and values.min() >= 0):
        return FaultyElements(np.ones(values.shape, bool), [])
    flat = np.asarray(projector.forward(np.ones(projector.grid.shape, np.float32)), np.float32)
    template = flat * ratio(values.sum(), flat.sum()) + np.asarray(additive, np.float32)
    values, template = (each.reshape(*shape[:2], -1) for each in (values, template))
    detector = _Detector(values, template, np.ones(values.shape, bool), [])

    is_known = isinstance(scanner, SpectProjector | PetProjector)
    detector.leave_out(_dead_views(detector)[:, None, None], "dead", "view")
    hot = _hot_in_one_view(detector, is_known)
    detector.leave_out(_hot_views(detector, hot)[:, None, None], "hot", "view")
    detector.leave_out(hot, "hot", "bin")
    if is_known:
        is_spect = isinstance(scanner, SpectProjector)
        for name, is_hot in _SEARCHES if is_spect else _PET_SEARCHES:
            for views in _stretches(len(values)) if is_spect or name == "column" else [slice(None)]:
                _leave_out_fixed(detector, views, name, is_hot, scanner)
        detector.leave_out(_dead_in_one_view(detector), "dead", "bin")
    return FaultyElements(detector.live.reshape(shape), detector.notes)


def _dead_views(detector: _Detector) -> Bool[np.ndarray, " view"]:
    counts, template = (each.sum(axis=(1, 2), dtype=float) for each in (detector.counts, detector.template))
    return beyond_cliffs(np.minimum(counts, np.quantile(counts, BRIGHT_VIEW)), template, None)


def _beside(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in the view before and in the view after. An end view has its one neighbour twice."""
    padded = np.pad(values, [(1, 1), *[(0, 0)] * (values.ndim - 1)], mode="reflect")
    return padded[:-2], padded[2:]


def _is_hot(counts: np.ndarray, level: np.ndarray) -> np.ndarray:
    return counts > HOT_FACTOR * level + SIGNIFICANT * np.sqrt(level + SIGNIFICANT)


def _hot_views(detector: _Detector, hot: Bins) -> Bool[np.ndarray, " view"]:
    """Those that are hot even without their `hot` bins, or whose counting bins are mostly hot."""
    rest = detector.counts.sum(axis=(1, 2), dtype=float, where=~hot)
    template = detector.template.sum(axis=(1, 2), dtype=float)
    level = np.maximum(*_beside(ratio(rest, template))) * template
    is_mostly_hot = 2 * hot.sum(axis=(1, 2)) > np.count_nonzero(detector.counts, axis=(1, 2))
    return (level > 0) & (_is_hot(rest, level) | is_mostly_hot)


def _hot_in_one_view(detector: _Detector, is_sinogram: bool) -> Bins:
    """A source shows in the next view too, no farther off than the turn between them can carry it."""
    counts, template = detector.counts, detector.template
    views, bins, _ = counts.shape
    if is_sinogram:
        window = (1, 2 * math.ceil(math.pi * bins / views) + 3, 2 * ROWS_OF_DRIFT + 1)
        brightest = ndimage.maximum_filter(counts, window)
    else:
        brightest = counts.max(axis=(1, 2), keepdims=True)
    # Where a view beside it is less sensitive, or not measured, a source may hide from that view.
    less_sensitive = ratio(template, np.minimum(*_beside(template)))
    level = np.maximum(*_beside(brightest)) * np.maximum(less_sensitive, 1)
    is_compared = np.maximum(*_beside(template)) > 0
    return is_compared & _is_hot(counts, level)


def _dead_in_one_view(detector: _Detector) -> Bins:
    """A gap between sources moves a little from view to view, but does not come and go."""
    dimmest = ndimage.minimum_filter1d(detector.counts, 3, axis=1)
    dimmest *= ratio(dimmest, ndimage.maximum_filter1d(detector.counts, 3, axis=1))  # Less on a gap's slopes.
    less_sensitive = np.minimum(ratio(detector.template, np.maximum(*_beside(detector.template))), 1)
    level = np.minimum(*_beside(dimmest)) * less_sensitive
    level[[0, -1]] = 0  # From one side alone, a gap that opens looks the same.
    return is_dead(detector.counts, level)


def _stretches(views: int) -> Iterator[slice]:
    """All the views, and then shares of them, so that one head's fault is not hidden by another's counts."""
    yield slice(None)
    for shares in (2, HEAD_SHARES):
        if views >= 2 * shares:
            yield from (slice(views * k // shares, views * (k + 1) // shares) for k in range(shares))


def _least_fall(scanner: Projector, axis: int) -> float:
    """A safe bound on how far a blurred profile falls below its trend in one pixel. 0 if none is known."""
    if not isinstance(scanner, SpectProjector) or not scanner.sigma_at_axis > 0:
        return 0.0
    pixel = scanner.grid.spacing[axis] / float(scanner.sigma_at_axis)
    return min(BLUR_MARGIN * math.exp(-(pixel**2)), MOST_FALL)


def _leave_out_fixed(detector: _Detector, views: slice, name: str, is_hot: bool, scanner: Projector) -> None:
    """Rows, columns or pixels that stand out in the sum over `views`, in which the patient's edges move."""
    if name != "column" and detector.counts.shape[2] == 1:
        return
    fall = _least_fall(scanner, -1 if name == "row" else 0)
    counts, template = (each[views].sum(axis=0, dtype=float) for each in (detector.counts, detector.template))
    if name == "pixel":
        flags = boxed_runs(counts.T, template.T, fall, is_hot).T
        if is_hot and flags.any():  # A sound pixel beside a dead column stands out in one direction only.
            flags &= boxed_runs(counts, template, _least_fall(scanner, -1), is_hot)
    else:
        across = 0 if name == "row" else 1
        profiles = counts.sum(across), template.sum(across)
        flags = boxed_runs(*profiles, fall, is_hot)
        flags = np.expand_dims(flags if is_hot else flags | beyond_cliffs(*profiles, fall), across)
    flags = flags & (template > 0)
    if not flags.any():
        return
    faulty, (labels, count) = np.zeros(detector.live.shape, bool), ndimage.label(flags)
    for patch in (labels == label for label in range(1, count + 1)):
        own, level = _across_edge(detector, patch, flags)
        run = _faulty_views(own, level, views)
        witnesses = ratio(level[run].sum() ** 2, np.sum(level[run] ** 2))
        if name != "pixel" or witnesses > LEAST_WITNESSES * len(run):
            faulty[:, patch] = run[:, None]
    detector.leave_out(faulty, "hot" if is_hot else "dead or weak", name)


def _across_edge(detector: _Detector, patch: Pixels, suspect: Pixels) -> tuple[Totals, Totals]:
    """The counts just inside a patch's edge, and what the pixels just outside it suggest for them."""
    rim = ndimage.binary_dilation(patch) & ~suspect
    edge = patch & ndimage.binary_dilation(rim)
    counts = detector.counts[:, edge].sum(axis=1, dtype=float)
    level = ratio(detector.counts[:, rim].sum(axis=1, dtype=float), detector.live[:, rim].sum(axis=1))
    return counts, level * detector.live[:, edge].sum(axis=1)


def _faulty_views(counts: Totals, level: Totals, seen_in: slice) -> Bool[np.ndarray, " view"]:
    """The run of views, around the orbit, that best supports the gain which the counts have in `seen_in`."""
    gain = max((counts[seen_in].sum() + 1) / (level[seen_in].sum() + 1), DEAD_SHARE)
    # The Poisson log-likelihood ratio.
    support = counts * math.log(gain) - (gain - 1) * level
    views = len(support)
    totals = np.r_[0, np.tile(support, 2).cumsum()]
    gains = totals[np.add.outer(np.arange(views), np.arange(views + 1))] - totals[:views, None]
    gains[:, -1] += WHOLE_ORBIT_PRIOR
    start, length = np.unravel_index(gains.argmax(), gains.shape)
    return np.roll(np.arange(views) < length, start)
