"""The options that take an image to becquerels."""

import dataclasses
from datetime import datetime
from typing import Annotated

from margpl.cli.options import option
from margpl.errors import InputError
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.scan import Scan
from margpl.projectors.pet_geometry import PetGeometry

TIME_FORMATS = [f"%Y-%m-%d{between}%H:%M{seconds}" for between in "T " for seconds in ("", ":%S")]


@dataclasses.dataclass(frozen=True)
class Units:
    calibration: Annotated[
        float | None, option("CPS_PER_MBQ", "One head's sensitivity in air, for results in Bq/mL and Bq.")
    ] = None
    calibration_sd: Annotated[
        float | None, option("PERCENT", "The sensitivity's standard uncertainty.", min=0, max=50)
    ] = None
    seconds_per_view: Annotated[float | None, option("S", "Default: the file's.")] = None
    half_life: Annotated[float | None, option("HOURS", "Default: that of the file's radionuclide.")] = None
    scan_start: Annotated[
        datetime | None, option("TIME", "As 2025-01-31T09:30. Default: the file's.", formats=TIME_FORMATS)
    ] = None
    reference_time: Annotated[
        datetime | None,
        option("TIME", "Correct decay to this time. Default: the scan's start.", formats=TIME_FORMATS),
    ] = None
    injection_time: Annotated[
        datetime | None,
        option("TIME", "For the DICOM result's SUV. Default: the file's.", formats=TIME_FORMATS),
    ] = None

    def timed(self, scan: Scan) -> Scan:
        """The scan, with the user's times in place of the file's."""
        if isinstance(scan.geometry, PetGeometry) and self != Units():
            raise InputError(
                "Calibration and times are for SPECT. For PET, include in --norm "
                "the scanner's factor for the voxel size in use."
            )
        if self.half_life is not None and scan.seconds is None and self.seconds_per_view is None:
            raise InputError("--half-life needs --seconds-per-view, which the projections do not give.")
        if self.injection_time and not (self.scan_start or scan.start):
            raise InputError("--injection-time needs --scan-start, which the projections do not give.")
        return dataclasses.replace(
            scan,
            seconds=scan.seconds if self.seconds_per_view is None else self.seconds_per_view,
            half_life=scan.half_life if self.half_life is None else 3600 * self.half_life,
            start=self.scan_start or scan.start,
        )

    def calibrate(self, scan: Scan) -> tuple[Calibration | None, list[str]]:
        """The calibration, if there is one, and what it means in words that hold no date."""
        if self.calibration is None:
            if (self.calibration_sd, self.reference_time) != (None, None):
                raise InputError("--calibration-sd and --reference-time need --calibration.")
            return None, []
        found = Calibration.of(scan, self.calibration, (self.calibration_sd or 0) / 100, self.reference_time)
        if scan.half_life is None:
            notes = [
                "Decay is not corrected, since the half-life is not known. Add --half-life to correct it."
            ]
        else:
            hours = (
                (scan.start - found.reference).total_seconds() / 3600 if scan.start and found.reference else 0
            )
            when = f"{abs(hours):.4g} h {'before' if hours > 0 else 'after'} " if hours else ""
            notes = [
                f"Activity is stated at {when}the scan's start (half-life {scan.half_life / 3600:.4g} h)."
            ]
        if self.calibration_sd is None:
            notes.append("The intervals take the calibration as exact. Add --calibration-sd to allow for it.")
        return found, notes
