"""The likeliest cause of a residual, from its pattern."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from margpl.checks import residuals
from margpl.checks.arrays import Cube
from margpl.checks.limits import Limits
from margpl.checks.residuals import Effect
from margpl.projectors.pet import PetProjector
from margpl.projectors.projector import Projector
from margpl.projectors.spect import SpectProjector

BLOCKS_ACROSS = 16  # Bins are pooled into blocks, so that errors finer than the resolution cancel.


class Patterns(NamedTuple):
    """The residual's statistics, named as in `Limits`. Those that do not apply to a scanner are zero.

    Attributes:
        worst_elements: By names such as "row 12".
    """

    chi_square: float
    additive_ratio: float
    misfit: Effect
    view_gain: Effect
    shift_mm: Effect
    detail: Effect
    worst_elements: dict[str, Effect]

    def sizes(self) -> dict[str, float]:
        sizes = {name: value.size for name, value in self._asdict().items() if isinstance(value, Effect)}
        return {"chi_square": self.chi_square, "additive_ratio": self.additive_ratio} | sizes


def patterns(counts: Cube, trues: Cube, additive: Cube, scanner: Projector, limits: Limits) -> Patterns:
    """Bins that are not to be judged must hold zero in all three arrays."""
    expected, (views, columns, rows) = trues + additive, counts.shape
    slopes, detail, elements = [], Effect(), ["view"] if views > 1 else []
    if isinstance(scanner, SpectProjector | PetProjector):
        pixel, elements = scanner.grid.spacing[[0, -1]], ["view", "column", "row"][: 2 + (rows > 1)]
        if isinstance(scanner, SpectProjector):  # PET measures all its views at once, so motion only blurs.
            slopes = [_slope(trues, axis) / pixel[axis - 1] for axis in (1, 2) if counts.shape[axis] > 2]
        sigma = scanner.sigma_at_axis if isinstance(scanner, SpectProjector) else scanner.sigma
        detail = residuals.unexplained_detail(counts, expected, float(sigma) / pixel)
    gain, *shifts = residuals.amounts_by_view(counts, expected, [trues, *slopes])
    worst = {name: residuals.worst_element(counts, expected, axis) for axis, name in enumerate(elements)}

    side = max(round(columns / BLOCKS_ACROSS), 1) if views > 1 else 1
    block_counts, block_trues, block_additive = (
        residuals.pooled(each, side) for each in (counts, trues, additive)
    )
    forgiven = limits.forgiven_additive * block_additive
    return Patterns(
        chi_square=residuals.chi_square(counts, expected),
        additive_ratio=residuals.additive_ratio(block_counts, block_trues, block_additive),
        misfit=residuals.relative_misfit(block_counts, block_trues + block_additive, forgiven),
        view_gain=gain,
        shift_mm=Effect(math.hypot(*(s.size for s in shifts)), max((s.score for s in shifts), default=0.0)),
        detail=detail,
        worst_elements={f"{name} {index}": effect for name, (index, effect) in worst.items()},
    )


def _slope(trues: Cube, axis: int) -> Cube:
    """The change per pixel, and zero beside bins that are left out."""
    return np.gradient(trues, axis=axis) * ndimage.minimum_filter1d(trues > 0, 3, axis)


def too_much_additive(found: Patterns, limits: Limits) -> str | None:
    if found.additive_ratio <= limits.additive_ratio:
        return None
    return (
        f"The additive term is too large: beside the body it is {found.additive_ratio:.1f} times the counts. "
        "Give the counts with no scatter or randoms subtracted, and check the scale of their estimate."
    )


def beyond_the_grid(found: Patterns, limits: Limits, rim_share: float) -> str | None:
    if rim_share <= limits.rim_share or not found.misfit.exceeds(limits.misfit, limits.score):
        return None
    return (
        f"Counts seem to come from beyond the image's sides: the fit puts {rim_share:.0%} on its edge. "
        "Widen the image with --width. If it already holds the patient, check for scatter and for motion."
    )


def motion(found: Patterns, limits: Limits) -> str | None:
    # Shift and gain each have one degree of freedom for a view, so their scores compare what they explain.
    shift, gain = found.shift_mm, found.view_gain
    if not shift.exceeds(limits.shift_mm, limits.score) or gain.exceeds(limits.view_gain, shift.score):
        return None
    return (
        f"The patient seems to have moved during the scan: the views lie {shift.size:.1f} mm (RMS) "
        "from where one image puts them. Correct the projections for motion, or check the centre of rotation."
    )


def other_cause(found: Patterns, limits: Limits, lacks_attenuation: bool) -> str | None:
    """The most specific cause that suits, since one fault leaves traces in several statistics."""
    is_uneven = found.view_gain.exceeds(limits.view_gain, limits.score)
    is_gross = found.misfit.exceeds(limits.misfit, limits.score)
    if lacks_attenuation and (is_uneven or is_gross):
        return "The counts do not fit a model with no attenuation. Give the attenuation map, or the CT."
    if found.detail.exceeds(limits.detail, limits.score) and not is_uneven:
        return (
            "The PSF is too wide: the projections are sharper than it allows. "
            "Give its σ in mm, not its FWHM, and check the collimator and the orbit's radius."
        )
    for element, gain in found.worst_elements.items():
        if gain.exceeds(limits.element_gain, limits.score):
            return (
                f"The counts in {element} differ by {gain.size:+.0%} from what its neighbours suggest. "
                "Check the detector, and give its efficiencies as --norm."
            )
    if is_uneven:
        return (
            f"The views' counts differ from the model's by {found.view_gain.size:.0%} (RMS). Check that the "
            "attenuation map is in place, and that the heads' sensitivity, the time per view and the uptake "
            "were steady."
        )
    if is_gross:
        return (
            f"The counts differ from the model's by {found.misfit.size:.0%} (RMS) beyond their noise. Check "
            "the geometry, the PSF, the efficiencies and the scatter, that the image holds all the activity, "
            "and that the counts have not been scaled."
        )
    return None
