"""When the tracer was given, which a viewer needs for an SUV."""

import datetime

import numpy as np
from pydicom import Dataset

from margpl.io.dicom.files import moment

# With a shorter half-life, under a thousandth is left after a day, so the injection was within the last one.
_LONGEST_SAME_DAY_HALF_LIFE = 2.4 * 3600


def injected_at(
    source: Dataset, half_life: float | None, reference: datetime.datetime | None
) -> datetime.datetime | None:
    """When the tracer was given, if the day is certain. Many cameras note only the time of day."""
    drug = next(iter(source.get("RadiopharmaceuticalInformationSequence") or ()), Dataset())
    given, time = (
        str(drug.get("RadiopharmaceuticalStartDateTime") or ""),
        drug.get("RadiopharmaceuticalStartTime"),
    )
    if dated := moment(given[:8], given[8:14] or time):
        return dated
    if not (same_day := moment(source.get("AcquisitionDate"), time)):
        return None
    if reference and f"{reference:%H%M%S}" == f"{same_day:%H%M%S}":
        return reference.replace(tzinfo=None)
    acquired = moment(source.AcquisitionDate, source.get("AcquisitionTime"))
    if (
        acquired
        and (half_life or float(drug.get("RadionuclideHalfLife") or np.inf)) < _LONGEST_SAME_DAY_HALF_LIFE
    ):
        return same_day - datetime.timedelta(days=same_day > acquired)
    return None


def state_injection(series: Dataset, injected: datetime.datetime | None) -> None:
    """Viewers take a time with no date for the scan's own day, so it is given with its date or not at all."""
    for number, drug in enumerate(series.RadiopharmaceuticalInformationSequence):
        if injected and number == 0:
            drug.RadiopharmaceuticalStartDateTime = f"{injected:%Y%m%d%H%M%S}"
            drug.RadiopharmaceuticalStartTime = f"{injected:%H%M%S}"
        for end in ("Start", "Stop"):
            if not drug.get(f"Radiopharmaceutical{end}DateTime"):
                drug.pop(f"Radiopharmaceutical{end}Time", None)
