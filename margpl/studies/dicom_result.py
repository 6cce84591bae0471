"""The result as a DICOM series, in the study and frame of the projections or, failing that, of the CT."""

import copy
from pathlib import Path
from typing import TYPE_CHECKING

from margpl.io.formats import is_dicom
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.scan import Scan
from margpl.studies.physics import map_source
from margpl.studies.sources import Sources
from margpl.studies.study import Study

if TYPE_CHECKING:
    from pydicom import Dataset


def has_dicom_result(study: Study) -> bool:
    if isinstance(study.projections, Scan) and study.projections.header is not None:
        return True
    files = [source for source in (study.projections, map_source(study)) if isinstance(source, Path)]
    return any(path.is_dir() or is_dicom(path) for path in files)


def on_injection(study: Study, scan: Scan, calibration: Calibration | None) -> list[str]:
    if scan.header is None or calibration is None or study.injection_time:
        return []
    from margpl.io.dicom.injection import injected_at

    unknown = "The day of the injection is not known, so the DICOM result gives no SUV. Add --injection-time."
    return [] if injected_at(scan.header, scan.half_life, calibration.reference) else [unknown]


def dicom_source(study: Study, scan: Scan, sources: Sources) -> "Dataset":
    """The header from which the result inherits its patient, study and frame."""
    from margpl.io.dicom.files import find_series
    from margpl.io.dicom.inherited import acquired_at

    ct, source = map_source(study), copy.deepcopy(scan.header)
    if source is None:
        assert isinstance(ct, Path)
        source = acquired_at(sources.once(find_series, ct)[0], None)
    if scan.start:
        source = acquired_at(source, scan.start)
    # Projections with no position were placed by the CT, so the image is in its frame.
    if ct and not source.get("FrameOfReferenceUID"):
        source.FrameOfReferenceUID = sources.frame(ct)
    return source
