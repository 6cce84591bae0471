"""Energy windows: which is the photopeak, and the scatter that those beside it imply."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import gaussian_filter

from margpl.errors import InputError, about, printable
from margpl.io.scans.nuclides import NUCLIDES, Nuclide, effective_energy, nuclides_named
from margpl.io.scans.scan import Scan
from margpl.projectors.spect_geometry import SpectGeometry

SCATTER_METHODS = ("auto", "none", "dew", "tew")
# As shares of the photopeak's energy: how far a side window may overlap it, and lie from it.
_MOST_OVERLAP, _WIDEST_GAP = 0.02, 0.1
_SMOOTHING_SIGMAS_MM = (0.0, 2.0, 3.0, 4.5, 7.0, 10.0, 15.0)


class Window(NamedTuple):
    """One window's counts. It may sum several `ranges` in keV, and has none if the file gives none."""

    number: int
    name: str
    ranges: tuple[tuple[float, float], ...]
    counts: Float[np.ndarray, "view bin row"]

    def __str__(self) -> str:
        limits = " and ".join(f"{low:g}–{high:g} keV" for low, high in self.ranges)
        return (
            f"window {self.number} ({', '.join(filter(None, [limits or 'no limits', printable(self.name)]))})"
        )

    @property
    def width(self) -> float:
        return sum(high - low for low, high in self.ranges)

    def lines(self, nuclides: Sequence[Nuclide]) -> list[float]:
        lines = (line for nuclide in nuclides for line in nuclide.lines_kev)
        return [line for line in lines if any(low < line < high for low, high in self.ranges)]


class Selection(NamedTuple):
    """The user's choices, as `read_projections` describes them."""

    window: int | None
    scatter: str
    dew_weight: float | None


def photopeak_scan(
    path: Path,
    windows: Sequence[Window],
    geometry: SpectGeometry,
    nuclide_names: Sequence[str],
    selection: Selection,
) -> Scan:
    """The photopeak's counts, with their scatter, energy and half-life."""
    nuclides = nuclides_named(nuclide_names) or nuclides_named(window.name for window in windows)
    with about(path):
        peak = _photopeak(windows, nuclides, selection.window)
        _require_counts(peak)
        noisy, notes = _scatter(peak, windows, nuclides, selection)
    if len(windows) > 1:
        notes.insert(0, f"The photopeak is {peak}.")
    scatter = None if noisy is None else _smoothed(*noisy, geometry)
    energy, more_notes = _energy(peak, nuclides, is_only_window=len(windows) == 1)
    sources = [nuclide for nuclide in nuclides if peak.lines([nuclide])] or nuclides
    return Scan(
        jnp.asarray(peak.counts.reshape(geometry.data_shape), float),
        geometry,
        scatter=None if scatter is None else jnp.asarray(scatter.reshape(geometry.data_shape), float),
        energy_kev=energy,
        half_life=sources[0].half_life if len(sources) == 1 else None,
        notes=(*notes, *more_notes),
    )


def unless_corrected(
    selection: Selection, stops: Int[np.ndarray, " view"], for_scatter: bool, for_decay: bool
) -> tuple[Selection, Int[np.ndarray, " view"], list[str]]:
    """The choices and the views' places in time, so that nothing is corrected twice."""
    notes = []
    if for_scatter and selection.scatter == "auto":
        selection = selection._replace(scatter="none")
        notes.append("The file is already corrected for scatter, so none is estimated.")
    if for_decay:
        stops = np.zeros_like(stops)
        notes.append("The file is already corrected for decay, which is taken to be to the scan's start.")
    return selection, stops, notes


def _energy(
    peak: Window, nuclides: Sequence[Nuclide], is_only_window: bool
) -> tuple[float | None, list[str]]:
    """The photons' energy, if the window and the nuclide tell it."""
    if not peak.ranges:
        lines = [line for nuclide in nuclides for line in nuclide.lines_kev]
        return lines[0] if is_only_window and len(lines) == 1 else None, []
    if not nuclides and len(peak.ranges) > 1:  # Several ranges may fit only one nuclide.
        fitting = [nuclide for nuclide in NUCLIDES if len(peak.lines([nuclide])) == len(peak.ranges)]
        nuclides = fitting if len(fitting) == 1 else []
    sources = [nuclide for nuclide in nuclides if peak.lines([nuclide])]
    if not sources and len(peak.ranges) == 1:
        return sum(peak.ranges[0]) / 2, []
    if len(sources) != 1:
        return None, ["The window sums photons of several energies, in shares that are not known."]
    lines, yields = peak.lines(sources), dict(zip(sources[0].lines_kev, sources[0].yields, strict=True))
    energy = effective_energy(lines, [yields[line] for line in lines])
    summed = f"The window sums several photopeaks. Weighted by their counts, they act as {energy:.0f} keV."
    return energy, [summed] * (len(lines) > 1)


def _require_counts(window: Window) -> None:
    if not np.isfinite(window.counts).all():
        raise InputError(f"{np.sum(~np.isfinite(window.counts))} of the counts are NaN or infinite.")
    if window.counts.min() < 0:
        raise InputError(
            f"{np.sum(window.counts < 0)} of the counts are negative. "
            "Give the uncorrected counts, and any scatter estimate as the additive term."
        )


def _photopeak(windows: Sequence[Window], nuclides: Sequence[Nuclide], number: int | None) -> Window:
    listing = "; ".join(map(str, windows))
    if number is not None:
        if not (chosen := [window for window in windows if window.number == number]):
            raise InputError(f"there is no energy window {number}. The file has {listing}.")
        return chosen[0]
    peaks = [window for window in windows if window.lines(nuclides) or len(windows) == 1]
    if not peaks:
        # With no nuclide to go by, a photopeak stands above its neighbours, and is where one could be.
        peaks = [window for window in windows if _stands_out(window, windows)]
        if not all(peak.lines(NUCLIDES) and peak.width > 0.1 * peak.ranges[0][0] for peak in peaks):
            peaks = []
    if len(peaks) != 1:
        raise InputError(
            f"it is not clear which energy window is the photopeak: {listing}. "
            "Choose one by its number, with --window."
        )
    return peaks[0]


def _stands_out(window: Window, windows: Sequence[Window]) -> bool:
    sides = filter(None, _sides(window, windows))
    return all(window.counts.sum() / window.width > side.counts.sum() / side.width for side in sides)


def _sides(peak: Window, windows: Sequence[Window]) -> tuple[Window | None, Window | None]:
    """The windows that adjoin `peak` from below and from above."""
    if len(peak.ranges) != 1:
        return None, None
    (low, high), others = peak.ranges[0], [window for window in windows if len(window.ranges) == 1]

    def nearest(gaps: list[float]) -> Window | None:
        shares = np.array(gaps) / ((low + high) / 2)
        close = np.flatnonzero((shares >= -_MOST_OVERLAP) & (shares <= _WIDEST_GAP))
        return others[close[np.abs(shares[close]).argmin()]] if close.size else None

    others = [window for window in others if window.number != peak.number]
    return (
        nearest([low - window.ranges[0][1] for window in others]),
        nearest([window.ranges[0][0] - high for window in others]),
    )


def _scatter(
    peak: Window, windows: Sequence[Window], nuclides: Sequence[Nuclide], selection: Selection
) -> tuple[tuple[np.ndarray, float] | None, list[str]]:
    """The area under the line that joins the side windows' counts per keV, and its summed variance.

    Without an upper window the line falls to zero (Ogawa et al. 1991).
    """
    method, dew_weight = selection.scatter, selection.dew_weight
    if method == "none":
        return None, []
    if nuclides and not any(nuclide.lines_kev for nuclide in nuclides) and dew_weight is None:
        reason = f"{nuclides[0].name}'s bremsstrahlung has no photopeak, so windows give no scatter estimate."
        if method != "auto":
            raise InputError(f"{reason} Give one as --additive, or a measured --dew-weight.")
        return None, [reason]
    lower, upper = _sides(peak, [window for window in windows if not window.lines(nuclides)])
    if lower is None and method == "auto" and dew_weight is None:
        unused = "No other window adjoins the photopeak from below, so none gives a scatter estimate."
        return None, [unused] * (len(windows) > 1)
    if lower is None or (upper is None and method == "tew"):
        raise InputError(
            f"the scatter estimate needs a window just {'below' if lower is None else 'above'} the "
            f"photopeak, but the file has {'; '.join(map(str, windows))}. Use --scatter auto."
        )
    sides = [lower] if upper is None or method == "dew" or dew_weight is not None else [lower, upper]
    terms = [(dew_weight or peak.width / side.width / 2, side) for side in sides]
    for side in sides:
        _require_counts(side)
    estimate = np.sum([weight * side.counts for weight, side in terms], axis=0)
    variance = sum(weight**2 * side.counts.sum(dtype=float) for weight, side in terms)
    formula = " + ".join(f"{weight:.3g} × {side}" for weight, side in terms)
    share = estimate.sum() / max(peak.counts.sum(), 1e-30)
    if share >= 1:
        raise InputError(
            f"the scatter estimate, {formula}, is {share:.0%} of the counts, so {peak} is no photopeak. "
            "Choose another with --window, or use --scatter none."
        )
    return (estimate, variance), [f"Scatter is estimated as {formula}: {share:.0%} of the counts."]


def _smoothed(
    noisy: Float[np.ndarray, "view bin row"], variance: float, geometry: SpectGeometry
) -> Float[np.ndarray, "view bin row"]:
    """Each view blurred by the Gaussian with the least estimated squared error (Mallows' Cp)."""

    def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
        return gaussian_filter(values, (0, sigma / geometry.bin_size, sigma / geometry.row_size))

    point = np.zeros((1, *noisy.shape[1:]))
    point[0, geometry.bins // 2, geometry.rows // 2] = 1

    def risk(sigma: float) -> float:
        misfit = np.sum((blurred(noisy, sigma) - noisy) ** 2, dtype=float)
        return misfit + 2 * variance * blurred(point, sigma).max()

    return blurred(noisy, min(_SMOOTHING_SIGMAS_MM, key=risk))
