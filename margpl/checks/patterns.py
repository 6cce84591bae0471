"""The likeliest cause of a residual, from its pattern."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from margpl.checks.residuals import (
    BLOCKS_ACROSS,
    Cube,
    Effect,
    Worst,
    additive_excess,
    chi_square,
    per_view,
    pooled,
    relative_misfit,
    unexplained_detail,
    worst_element,
)
from margpl.projectors.pet import PetProjector
from margpl.projectors.projector import Projector
from margpl.projectors.spect import SpectProjector

# A pattern must be both significant and larger than a sound study's, whose model is never exact.
SIGNIFICANT = 6.0  # Standard deviations.
ADDITIVE_EXCESS = 0.65  # A scatter estimate's scale has an SD of 15%, and smoothing lifts its tails by 25%.
ADDITIVE_TOLERANCE = 0.3  # So this share of it is forgiven in each bin.
SHIFT_MM = 1.8  # RMS over the views. A move of 6 mm halfway gives 2 to 3; a map a little wrong, under 1.
VIEW_GAIN = 0.06  # RMS. A map that is 3 mm out of place gives 0.02, as does decay over half an hour.
DETAIL = 0.05  # RMS. A PSF 20% too wide gives 0.02, and a FWHM taken for σ from 0.06 to 0.1.
ELEMENT_GAIN = 0.2  # Of one view, column or row, against its neighbours.
MISFIT = 0.08  # RMS over blocks. Sound studies give up to 0.04.
STEADY = 0.8  # A shift whose mean is this share of its RMS may be the camera's, and not the patient's.

ELEMENTS = ("view", "column", "row")
NONE = Effect(0.0, 0.0)


class Patterns(NamedTuple):
    """The residual's statistics. Those that do not apply to a projector are zero, or missing."""

    chi_square: float
    misfit: Effect
    additive_excess: Effect
    view_gain: Effect
    shift_mm: Effect
    mean_shift_mm: float
    detail: Effect
    worst: dict[str, Worst]

    def statistics(self) -> dict[str, float]:
        found = {"chi_square_per_bin": self.chi_square}
        for name, value in self._asdict().items():
            if isinstance(value, Effect):
                found |= {name: value.size, f"{name}_score": value.score}
        for name, (element, effect) in self.worst.items():
            found |= {f"worst_{name}": element, f"worst_{name}_error": effect.size}
        return found


def patterns(counts: Cube, trues: Cube, additive: Cube, scanner: Projector) -> Patterns:
    """Bins that are not to be judged must hold zero in all three arrays."""
    expected, (views, bins, rows) = trues + additive, counts.shape
    block = max(round(bins / BLOCKS_ACROSS), 1) if views > 1 else 1
    in_blocks = [pooled(each, (block, block)) for each in (counts, trues, additive)]
    misfit = relative_misfit(in_blocks[0], in_blocks[1] + in_blocks[2], ADDITIVE_TOLERANCE * in_blocks[2])

    slopes, detail, names = [], NONE, ELEMENTS[: int(views > 1)]
    if isinstance(scanner, SpectProjector):
        pixel = scanner.grid.spacing[[0, -1]]
        slopes = [_slope(trues, axis) / pixel[axis - 1] for axis in (1, 2) if counts.shape[axis] > 2]
        detail = unexplained_detail(counts, expected, tuple(float(scanner.sigma_at_axis) / pixel))
    elif isinstance(scanner, PetProjector):
        detail = unexplained_detail(counts, expected, (float(scanner.sigma) / scanner.grid.voxel_size,) * 2)
    if isinstance(scanner, SpectProjector | PetProjector):
        names = ELEMENTS[: 2 + (rows > 1)]
    gain, *shifts = per_view(counts, expected, [trues, *slopes])
    shift = max((each.rms for each in shifts), key=lambda each: each.score, default=NONE)
    return Patterns(
        chi_square=chi_square(counts, expected),
        misfit=misfit,
        additive_excess=additive_excess(*in_blocks) if additive.any() else NONE,
        view_gain=gain.rms,
        shift_mm=Effect(math.hypot(*(each.rms.size for each in shifts)), shift.score),
        mean_shift_mm=abs(shifts[0].mean) if shifts else 0.0,
        detail=detail,
        worst={name: worst_element(counts, expected, axis) for axis, name in enumerate(names)},
    )


def _slope(trues: Cube, axis: int) -> Cube:
    """The change per pixel, and zero beside bins that are left out."""
    is_whole = ndimage.minimum_filter1d(trues > 0, 3, axis)
    return np.gradient(trues, axis=axis) * is_whole


def additive_reasons(found: Patterns) -> list[str]:
    excess = found.additive_excess
    return (excess.size > ADDITIVE_EXCESS and excess.score > SIGNIFICANT) * [
        f"The additive term is too large: beside the body it is {1 + excess.size:.1f} times the counts. "
        "Give the counts with no scatter or randoms subtracted, and check the scale of their estimate."
    ]


def likeliest_cause(found: Patterns, lacks_attenuation: bool) -> list[str]:
    """At most one reason, since one fault leaves traces in several statistics."""
    shift, gain = found.shift_mm, found.view_gain
    # Both have one degree of freedom for each view, so their scores compare what they explain.
    if shift.exceeds(SHIFT_MM, SIGNIFICANT) and shift.score > gain.score:
        camera = ", or the centre of rotation is off" * (found.mean_shift_mm > STEADY * shift.size)
        return [
            f"The patient moved during the scan{camera}: the views lie {shift.size:.1f} mm (RMS) from where "
            "one image puts them. Correct the projections for that, or scan again."
        ]
    is_uneven, is_gross = gain.exceeds(VIEW_GAIN, SIGNIFICANT), found.misfit.exceeds(MISFIT, SIGNIFICANT)
    if lacks_attenuation and (is_uneven or is_gross):
        return ["The counts do not fit a model with no attenuation. Give the attenuation map, or the CT."]
    if found.detail.exceeds(DETAIL, SIGNIFICANT) and not is_uneven:
        return [
            "The PSF is too wide: the projections are sharper than it allows. "
            "Give its σ in mm, not its FWHM, and check the collimator and the orbit's radius."
        ]
    for name, (element, effect) in found.worst.items():
        if effect.exceeds(ELEMENT_GAIN, SIGNIFICANT):
            return [
                f"The counts in {name} {element} are {abs(effect.size):.0%} too "
                f"{'high' if effect.size > 0 else 'low'} beside its neighbours. "
                "Check the detector, and give its efficiencies as --norm."
            ]
    if is_uneven:
        return [
            f"The views' counts differ from the model's by {gain.size:.0%} (RMS). Check that the attenuation "
            "map is in place, and that the heads' sensitivity, the time per view and the uptake were steady."
        ]
    return is_gross * [
        f"The counts differ from the model's by {found.misfit.size:.0%} (RMS) beyond their noise. Check the "
        "geometry, the PSF, the efficiencies and the scatter, that the image holds all the activity, and "
        "that the counts have not been scaled."
    ]
