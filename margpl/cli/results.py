"""The files of a reconstruction."""

import copy
from datetime import datetime
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from margpl.boundary.regions import region_labels
from margpl.cli.physics import Physics
from margpl.io.formats import is_dicom
from margpl.io.images import frame_of_reference, write_image
from margpl.io.results.outputs import versions, write_csv, write_json
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.scan import Scan
from margpl.plots.style import save_figure
from margpl.reports.html import activity_figure, report_page
from margpl.reports.study import Study
from margpl.reports.tables import findings, ratio_rows, uptake_rows

FORMAT_VERSION = 3  # Version 2 had no doubts and no errors of the system model. Every key of it remains.
REGION_FINENESS = 2  # Voxels of regions.nii.gz along one of the scan.
RESULT_FILES = (
    *("activity.nii.gz", "activity-dicom", "activity.png", "weights.nii.gz", "anatomy.tfm"),
    *("regions.nii.gz", "uptake.csv", "ratios.csv", "report.html", "run.json"),
)
OPTIONAL_FILES = ("activity-dicom", "weights.nii.gz", "anatomy.tfm")


def write_results(folder: Path, study: Study, figure: Figure | None = None, **more: Any) -> None:
    """`figure` takes the place of the activity's three planes, and `more` goes into run.json."""
    estimate, result = study.estimate, study.estimate.reconstruction
    write_image(folder / "activity.nii.gz", study.image)
    if boundary := estimate.boundary or study.boundary:
        write_image(folder / "regions.nii.gz", region_labels(boundary, study.grid.refined(REGION_FINENESS)))
    for name, rows in [("uptake.csv", uptake_rows), ("ratios.csv", ratio_rows)]:
        if table := rows(estimate, study.names):
            write_csv(folder / name, table)
    save_figure(figure or activity_figure(study), folder / "activity", vector=False)
    (folder / "report.html").write_text(report_page(study, (folder / "activity.png").read_bytes()), "utf-8")
    run = {
        "format_version": FORMAT_VERSION,
        "method": study.method,
        "beta": estimate.beta,
        "converged": result.converged,
        "passes": result.passes,
        "estimated_error": result.error,
        "units": study.units,
    }
    record = {
        "inputs": study.inputs,
        "notes": [*study.notes, *findings(estimate)],
        "versions": versions(),
    }
    write_json(folder / "run.json", run | estimate.diagnostics | more | record)


def has_dicom_result(projections: Path, ct: Path | None) -> bool:
    return any(path.is_dir() or is_dicom(path) for path in (projections, ct) if path)


def on_injection(scan: Scan, calibration: Calibration | None, injected: datetime | None) -> list[str]:
    if scan.header is None or calibration is None or injected:
        return []
    from margpl.io.dicom.injection import injected_at

    unknown = "The day of the injection is not known, so the DICOM result gives no SUV. Add --injection-time."
    return [] if injected_at(scan.header, scan.half_life, calibration.reference) else [unknown]


def write_dicom_result(
    folder: Path,
    study: Study,
    scan: Scan,
    physics: Physics,
    calibration: Calibration | None,
    injected: datetime | None,
) -> None:
    """A series in the study and frame of the projections or, if they are not DICOM, of the CT."""
    from margpl.io.dicom.files import find_series
    from margpl.io.dicom.inherited import acquired_at
    from margpl.io.dicom.output import write_dicom

    ct, source = physics.map_file, copy.deepcopy(scan.header)
    if source is None:
        assert ct is not None
        source = acquired_at(find_series(ct)[0], None)
    if scan.start:
        source = acquired_at(source, scan.start)
    # Projections with no position were placed by the CT, so the image is in its frame.
    if ct and not source.get("FrameOfReferenceUID"):
        source.FrameOfReferenceUID = frame_of_reference(ct)
    made = {"ATTN": ct, "SCAT": scan.scatter is not None or physics.additive, "NORM": physics.norm}
    write_dicom(
        folder / "activity-dicom",
        study.image,
        source,
        "CNTS" if calibration is None else "BQML",
        calibration.reference if calibration and calibration.half_life else None,
        f"margpl {study.method}",
        half_life=scan.half_life,
        corrections=[name for name, is_made in made.items() if is_made],
        injection_time=injected,
    )
