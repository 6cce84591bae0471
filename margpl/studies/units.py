"""From a study's keys to its scan's times, and to becquerels."""

import dataclasses
import math

from margpl.errors import InputError
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.nuclides import HOUR, NUCLIDES, nuclides_named
from margpl.io.scans.scan import Scan
from margpl.projectors.pet_geometry import PetGeometry
from margpl.studies.keys import Units

HALF_LIFE_TOLERANCE = 0.03  # Tables differ, and people round.


def _stated_half_life(keys: Units) -> float | None:
    """In seconds."""
    given = None if keys.half_life is None else HOUR * keys.half_life
    if keys.nuclide is None:
        return given
    if len(named := nuclides_named([keys.nuclide])) != 1:
        known = ", ".join(nuclide.name for nuclide in NUCLIDES)
        raise InputError(f"--nuclide: '{keys.nuclide}' is not one of {known}. Give --half-life in its place.")
    (nuclide,) = named
    if given is not None and not math.isclose(given, nuclide.half_life, rel_tol=HALF_LIFE_TOLERANCE):
        raise InputError(
            f"--half-life is {keys.half_life:g} hours, but that of {nuclide.name} is "
            f"{nuclide.half_life / HOUR:.4g}. Give the physical half-life, or leave it out."
        )
    return given or nuclide.half_life


def timed(keys: Units, scan: Scan) -> Scan:
    """The scan, with the user's times in place of the file's."""
    if isinstance(scan.geometry, PetGeometry) and keys.model_fields_set & Units.model_fields.keys():
        raise InputError(
            "Calibration and times are for SPECT. For PET, include in --norm "
            "the scanner's factor for the voxel size in use."
        )
    half_life = _stated_half_life(keys)
    if half_life is not None and scan.seconds is None and keys.seconds_per_view is None:
        needy = "--nuclide" if keys.half_life is None else "--half-life"
        raise InputError(f"{needy} needs --seconds-per-view, which the projections do not give.")
    if keys.injection_time and not (keys.scan_start or scan.start):
        raise InputError("--injection-time needs --scan-start, which the projections do not give.")
    return dataclasses.replace(
        scan,
        seconds=scan.seconds if keys.seconds_per_view is None else keys.seconds_per_view,
        half_life=scan.half_life if half_life is None else half_life,
        start=keys.scan_start or scan.start,
    )


def calibrate(keys: Units, scan: Scan) -> tuple[Calibration | None, list[str]]:
    """The calibration, if there is one, and what it means in words that hold no date."""
    if keys.calibration is None:
        if (keys.calibration_sd, keys.reference_time) != (None, None):
            raise InputError("--calibration-sd and --reference-time need --calibration.")
        return None, []
    found = Calibration.of(scan, keys.calibration, (keys.calibration_sd or 0) / 100, keys.reference_time)
    if scan.half_life is None:
        notes = ["Decay is not corrected, since the half-life is not known. Add --half-life to correct it."]
    else:
        hours = (scan.start - found.reference).total_seconds() / HOUR if scan.start and found.reference else 0
        when = f"{abs(hours):.4g} h {'before' if hours > 0 else 'after'} " if hours else ""
        notes = [f"Activity is stated at {when}the scan's start (half-life {scan.half_life / HOUR:.4g} h)."]
    if keys.calibration_sd is None:
        notes.append("The intervals take the calibration as exact. Add --calibration-sd to allow for it.")
    return found, notes
