"""From an image's counts per view to becquerels."""

import dataclasses
import math
from datetime import datetime

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.io.scans.scan import Scan

_MOST_HALF_LIVES = 30


def _exposures(scan: Scan) -> Float[np.ndarray, " view"]:
    """The decays during each view, for each becquerel at the scan's start."""
    views = len(scan.counts)
    seconds = np.resize(np.asarray(scan.seconds, float), views)
    if not np.all((seconds > 0) & np.isfinite(seconds)):
        raise InputError(f"The time per view must be positive, not {seconds.min():g} s.")
    if scan.half_life is None:
        return seconds
    if not 0 < scan.half_life < math.inf:
        raise InputError(f"The half-life must be positive, not {scan.half_life:g} s.")
    stops = np.arange(views) if scan.stops is None else scan.stops
    durations = np.zeros(stops.max() + 1)
    np.maximum.at(durations, stops, seconds)
    if durations.sum() > _MOST_HALF_LIVES * scan.half_life:
        raise InputError(
            f"The scan lasts {durations.sum():g} s, but the half-life is {scan.half_life:g} s. Check both."
        )
    rate = math.log(2) / scan.half_life
    return np.exp(-rate * (np.cumsum(durations) - durations)[stops]) * -np.expm1(-rate * seconds) / rate


def view_factors(scan: Scan) -> Float[np.ndarray, " view"]:
    """How each view's duration and decay scale its counts, with a mean of 1. Unknown times give ones."""
    exposures = np.ones(len(scan.counts)) if scan.seconds is None else _exposures(scan)
    return exposures / exposures.mean()


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The scale of an image that was reconstructed with the scan's `view_factors`.

    Attributes:
        sensitivity: One head's counts per second in the photopeak, for each MBq in air.
        relative_sd: The sensitivity's standard uncertainty, as a share of it.
        exposure: The decays during the mean view, for each becquerel at the reference time.
        reference: The time at which the activity is stated. None is the start of a scan of unknown date.
        half_life: In seconds, or None if decay is not corrected.
    """

    sensitivity: float
    relative_sd: float
    exposure: float
    reference: datetime | None = None
    half_life: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.sensitivity < math.inf:
            raise InputError(f"The sensitivity must be positive, not {self.sensitivity} counts/s per MBq.")
        if not 0 <= self.relative_sd < 1:
            raise InputError(
                f"The sensitivity's uncertainty is a share, such as 0.05 for 5%, not {self.relative_sd}."
            )

    @staticmethod
    def of(
        scan: Scan, sensitivity: float, relative_sd: float = 0.0, reference: datetime | None = None
    ) -> Calibration:
        """The calibration that states activity at `reference`, by default the scan's start."""
        if scan.seconds is None:
            raise InputError("The projections do not say how long a view took. Add --seconds-per-view.")
        exposure = float(_exposures(scan).mean())
        if reference is not None:
            exposure *= 2 ** -_half_lives_since(reference, scan)
        return Calibration(sensitivity, relative_sd, exposure, reference or scan.start, scan.half_life)

    def bq_per_ml(self, grid: Grid) -> float:
        """The factor that takes an image on `grid` to Bq/mL."""
        return 1e6 / (self.sensitivity * self.exposure * grid.voxel_ml)


def _half_lives_since(reference: datetime, scan: Scan) -> float:
    if scan.start is None or scan.half_life is None:
        missing = "when the scan started" if scan.start is None else "the half-life"
        raise InputError(f"Decay to a reference time needs {missing}, which the projections do not give.")
    if reference.tzinfo != scan.start.tzinfo:
        raise InputError("Give the reference time as on the scanner's clock, without a time zone.")
    half_lives = (scan.start - reference).total_seconds() / scan.half_life
    if abs(half_lives) > _MOST_HALF_LIVES:
        raise InputError(
            f"The reference time is {abs(half_lives):.0f} half-lives from the scan's start, {scan.start}. "
            "Check its date."
        )
    return half_lives
