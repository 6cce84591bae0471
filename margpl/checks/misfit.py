"""Why the stated model cannot be right for these counts, if it cannot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy import ndimage

from margpl.checks.outline import Coverage, body_of, coverage, rim_share, soft_tissue, spilling_share
from margpl.checks.patterns import additive_reasons, likeliest_cause, patterns
from margpl.checks.refit import Fit, refit
from margpl.checks.settings import too_sharp, wrong_energy
from margpl.checks.wording import listed
from margpl.geometry.grid import Grid
from margpl.projectors.pet import PetProjector
from margpl.projectors.projector import Projector, innermost
from margpl.projectors.spect import SpectProjector

SPILLING_SHARE = (
    0.15  # Of the outline. Sound studies give a few percent, from markers and lesions in the skin.
)
RIM_SHARE = 0.05  # Of the counts. A body that fills the grid puts up to 0.02 there.
REACH_MM = 10.0  # Blur ties a region to the slices within this distance.
TAINTED_SHARE = 0.1  # A bin with more of its counts from slices that lack a map is not judged.


class Misfits(NamedTuple):
    """Sentences for the user, each with a cause and its remedy, and numbers for the record.

    Attributes:
        reasons: Why no region should have an interval. Empty for a sound study.
        region_reasons: For each region given, any further reasons that hold for it alone.
        notes: What was seen, but withholds no interval.
    """

    reasons: list[str]
    region_reasons: list[list[str]]
    notes: list[str]
    statistics: dict[str, float]


def misfits(
    counts: ArrayLike,
    projector: Projector,
    additive: ArrayLike,
    image: ArrayLike,
    region_points: Sequence[ArrayLike] | Float[np.ndarray, "region point dim"] | None = None,
    energy_kev: float | None = None,
) -> Misfits:
    """Check the model against the counts, and the activity against the attenuation map. See docs/checks.md.

    Args:
        image: A reconstruction under this model. It may be somewhat smooth, since it is refitted.
        region_points: World points on each region's outline. Without them, local faults are in `reasons`.
        energy_kev: That of SPECT's photons, if it is known.
    """
    scanner, regions = innermost(projector), [] if region_points is None else list(region_points)
    found = Misfits([], [[] for _ in regions], [], {})
    if getattr(scanner, "is_list_mode", False):  # Its bins are events, and have no residual.
        return found
    fit = refit(counts, projector, additive, image)
    judged, is_contained, lacks_attenuation = fit.trues > 0, True, False

    if isinstance(scanner, SpectProjector | PetProjector):
        found.statistics["rim_share"] = rim_share(
            _slices(scanner, fit.image * fit.sensitivity), _slices(scanner, fit.sensitivity > 0)
        )
        is_contained, lacks_attenuation = found.statistics["rim_share"] < RIM_SHARE, scanner.mu is None
        found.reasons.extend(too_sharp(scanner))
        if scanner.mu is not None:
            ends = _check_map(found, scanner, fit, energy_kev, is_contained)
            _check_ends(found, scanner, ends, regions)
            if ends.uncovered.any():
                judged &= ~_fed_by(ends.uncovered, scanner, projector, fit)

    shape = projector.data_shape
    layout = (*shape[:2], -1) if len(shape) > 1 else (1, -1, 1)
    cubes = (
        (np.asarray(each, np.float32) * judged).reshape(layout) for each in (counts, fit.trues, additive)
    )
    residual = patterns(*cubes, scanner)
    found.statistics.update(residual.statistics())
    found.reasons.extend(additive_reasons(residual))
    if not is_contained:
        found.notes.append(
            "Many counts come from beyond the image's sides, so the fit was not checked for motion or "
            "against the body's outline. Widen the image with --width."
        )
    elif not found.reasons:
        found.reasons.extend(likeliest_cause(residual, lacks_attenuation))
    return found


def _z_axis(scanner: SpectProjector | PetProjector) -> int:
    return scanner.z_axis if isinstance(scanner, PetProjector) else 2


def _slices(scanner: SpectProjector | PetProjector, values: ArrayLike) -> np.ndarray:
    """An image as [x, y, slice]."""
    return np.moveaxis(np.atleast_3d(np.asarray(values)), _z_axis(scanner), 2)


def _spacing(scanner: SpectProjector | PetProjector) -> Float[np.ndarray, "3"]:
    spacing, axis = np.resize(scanner.grid.spacing, 3), _z_axis(scanner)
    return np.r_[np.delete(spacing, axis), spacing[axis]]


def _check_map(
    found: Misfits,
    scanner: SpectProjector | PetProjector,
    fit: Fit,
    energy_kev: float | None,
    is_contained: bool,
) -> Coverage:
    """Add what is wrong with the map as a whole to `found`, and give the slices that it misses."""
    mu, image, sensitivity = (_slices(scanner, each) for each in (scanner.mu, fit.image, fit.sensitivity))
    body, spacing = body_of(mu), _spacing(scanner)
    if not body.any():
        found.reasons.append(
            "The attenuation map is empty: it has no tissue in the field of view. Give this scan's own map."
        )
        return Coverage(*np.zeros((2, mu.shape[2]), bool))
    tissue, spilling = soft_tissue(mu), spilling_share(image, sensitivity, mu, spacing)
    found.statistics.update(soft_tissue_per_cm=tissue, spilling_share=spilling)
    found.reasons.extend(wrong_energy(scanner, tissue, energy_kev))
    if spilling > SPILLING_SHARE and is_contained:
        found.reasons.append(
            f"The attenuation map does not match the patient: the activity goes on beyond {spilling:.0%} of "
            "its outline. Check that it is this patient's, in place, and not cut off at the sides."
        )
    return coverage(body, image * sensitivity, spacing[2])


def _check_ends(
    found: Misfits, scanner: SpectProjector | PetProjector, ends: Coverage, regions: list[ArrayLike]
) -> None:
    """Add a map's missing slices to `found`, for the regions that lie in them or that blur ties to them."""

    def reason(slices: Bool[np.ndarray, " slice"]) -> str:
        return (
            f"The attenuation map is too short: it has no tissue in {listed('slice', slices)}, where the "
            "scan has activity. Give a CT that covers them."
        )

    if ends.uncovered.any():
        (found.notes if regions else found.reasons).append(reason(ends.uncovered))
    if not ends.bare.any():
        return
    reach = round(REACH_MM / _spacing(scanner)[2])
    affected = ndimage.maximum_filter1d(ends.uncovered, 2 * reach + 1)
    for points, reasons in zip(regions, found.region_reasons, strict=True):
        spanned = _spanned(scanner.grid, _z_axis(scanner), points)
        if affected[spanned].any():
            reasons.append(reason(ends.uncovered))
        elif ndimage.minimum_filter1d(ends.bare, 2 * reach + 1)[spanned].any():
            reasons.append(reason(ends.bare))


def _spanned(grid: Grid, axis: int, points: ArrayLike) -> slice:
    heights = np.round(grid.to_indices(points)[:, axis]).astype(int)
    return slice(max(heights.min(), 0), max(heights.max() + 1, 0))


def _fed_by(
    slices: Bool[np.ndarray, " slice"], scanner: SpectProjector | PetProjector, projector: Projector, fit: Fit
) -> Bool[np.ndarray, "view *bins"]:
    part = fit.image * np.moveaxis(slices[None, None], 2, _z_axis(scanner))
    return np.asarray(projector.forward(part)) > TAINTED_SHARE * fit.trues
