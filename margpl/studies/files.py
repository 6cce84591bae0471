"""The files of a study's result: which they are, and what goes into each."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from margpl.io.images import write_image
from margpl.io.results.folders import Results, results_folder
from margpl.io.results.outputs import versions, write_csv, write_json
from margpl.io.results.weights import write_weights
from margpl.io.transforms import write_transform
from margpl.penalties.averages import average_weights
from margpl.penalties.schemes import BINARY
from margpl.reports.scan_result import ScanResult
from margpl.reports.tables import joined_rows
from margpl.studies.dicom_result import has_dicom_result
from margpl.studies.placement import is_moved
from margpl.studies.plan import Plan
from margpl.studies.provenance import files_read
from margpl.studies.regions import has_regions
from margpl.studies.study import Study

FORMAT_VERSION = 3  # Version 2 had no doubts and no errors of the system model. Every key of it remains.
RESULT_FILES = (
    *("activity.nii.gz", "activity-dicom", "activity.png", "weights.nii.gz", "anatomy.tfm"),
    *("regions.nii.gz", "uptake.csv", "ratios.csv", "report.html", "run.json"),
)
TABLES = ("uptake.csv", "ratios.csv")


def scan_folders(count: int) -> list[str]:
    return [f"scan-{number + 1}" for number in range(count)]


def _names_written(study: Study, folder: Path) -> list[str]:
    if len(scans := study.each_scan()) > 1:
        return [*scan_folders(len(scans)), *TABLES * any(map(has_regions, scans)), "run.json"]
    (scan,) = scans
    # An earlier run's transform may be this one's input, and then stays as it is.
    is_own = (
        isinstance(scan.transform, Path) and scan.transform.resolve() == (folder / "anatomy.tfm").resolve()
    )
    is_written = {
        "activity-dicom": has_dicom_result(scan),
        "anatomy.tfm": is_moved(scan) and not is_own,
        "weights.nii.gz": scan.export_weights,
        **dict.fromkeys(("regions.nii.gz", *TABLES), has_regions(scan)),
    }
    return [name for name in RESULT_FILES if is_written.get(name, True)]


def holding(folder: Path, study: Study, overwrite: bool) -> contextlib.AbstractContextManager[Results]:
    """Hold a folder for a study's result, which takes the place of an earlier one of any number of scans."""
    written = _names_written(study, folder)
    present = [path.name for path in folder.glob("scan-*")]
    subfolders = sorted({name for name in (*written, *present) if re.fullmatch(r"scan-\d+", name)})
    names = [*subfolders, *RESULT_FILES]
    unused = [name for name in names if name not in written]
    return results_folder(folder, names, overwrite, unused=unused, reads=files_read(study))


def write_study(held: Results, plans: Sequence[Plan], scans: Sequence[ScanResult]) -> None:
    if len(scans) == 1:
        write_scan(held.scratch, plans[0], scans[0], with_transform="anatomy.tfm" not in held.unused)
        return
    names = scan_folders(len(scans))
    for name, plan, scan in zip(names, plans, scans, strict=True):
        (held.scratch / name).mkdir()
        write_scan(held.scratch / name, plan, scan, with_transform=is_moved(plan.study))
    _write_tables(held.scratch, scans)
    run = {
        "format_version": FORMAT_VERSION,
        "converged": all(scan.converged for scan in scans),
        "scans": [{"folder": name} | _outcome(scan) for name, scan in zip(names, scans, strict=True)],
    }
    write_json(held.scratch / "run.json", run | {"versions": versions()})


def write_scan(
    folder: Path,
    plan: Plan,
    scan: ScanResult,
    *,
    with_transform: bool,
    picture: bytes | None = None,
    **more: Any,
) -> None:
    """`picture` is a PNG that takes the place of the activity's planes, and `more` goes into run.json."""
    from margpl.reports.html import activity_picture, report_page  # matplotlib is slow to import.

    with ThreadPoolExecutor(1) as beside:  # Compressing needs no interpreter, and drawing does.
        images = beside.submit(_write_images, folder, scan)
        (folder / "activity.png").write_bytes(picture := picture or activity_picture(scan))
        (folder / "report.html").write_text(report_page(scan, picture, plan.anatomy_picture), "utf-8")
        images.result()
    _write_tables(folder, [scan])
    run = {"format_version": FORMAT_VERSION} | _outcome(scan) | scan.estimate.diagnostics | more
    sources = {"boundary_sources": scan.boundary_sources} if scan.boundary else {}
    record = {"inputs": scan.inputs, "notes": scan.notes, "versions": versions()}
    write_json(folder / "run.json", run | sources | record)
    if plan.dicom_source is not None:
        _write_dicom(folder / "activity-dicom", plan, scan)
    if with_transform:
        write_transform(folder / "anatomy.tfm", plan.matrix)
    if plan.study.export_weights and scan.boundary:
        scheme, diagonals = plan.options.scheme or BINARY, plan.study.diagonals
        weights = average_weights(scan.boundary, scan.grid, scheme, diagonals=diagonals)
        write_weights(folder / "weights.nii.gz", weights, scan.grid)


def _write_images(folder: Path, scan: ScanResult) -> None:
    write_image(folder / "activity.nii.gz", scan.image)
    if regions := scan.regions:
        write_image(folder / "regions.nii.gz", regions)


def _outcome(scan: ScanResult) -> dict[str, Any]:
    reconstruction = scan.estimate.reconstruction
    return ({} if scan.hours is None else {"hours": scan.hours}) | {
        "method": scan.method,
        "beta": scan.estimate.beta,
        "converged": scan.converged,
        "passes": reconstruction.passes,
        "estimated_error": reconstruction.error,
        "units": scan.units,
    }


def _write_tables(folder: Path, scans: Sequence[ScanResult]) -> None:
    tables: Mapping[str, Any] = {
        "uptake.csv": joined_rows(scan.uptake for scan in scans),
        "ratios.csv": joined_rows(scan.ratios for scan in scans),
    }
    for name, rows in tables.items():
        if rows:
            write_csv(folder / name, rows)


def _write_dicom(folder: Path, plan: Plan, scan: ScanResult) -> None:
    from margpl.io.dicom.output import write_dicom

    calibration = plan.calibration
    is_made = {
        "ATTN": plan.model.mu is not None,
        "SCAT": plan.scan.scatter is not None or plan.study.additive is not None,
        "NORM": plan.model.norm is not None,
    }
    write_dicom(
        folder,
        scan.image,
        plan.dicom_source,
        "CNTS" if calibration is None else "BQML",
        calibration.reference if calibration and calibration.half_life else None,
        f"margpl {scan.method}",
        half_life=plan.scan.half_life,
        corrections=[name for name, made in is_made.items() if made],
        injection_time=plan.study.injection_time,
    )
