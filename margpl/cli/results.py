"""The files of a reconstruction."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from margpl.io.images import write_image
from margpl.io.outputs import versions, write_csv, write_json
from margpl.plots.style import save_figure
from margpl.reports.html import activity_figure, report_page
from margpl.reports.study import Study
from margpl.reports.tables import anatomy_check, ratio_rows, uptake_rows

FORMAT_VERSION = 2  # In version 1, the inputs were paths and there were no units.
RESULT_FILES = (
    *("activity.nii.gz", "activity-dicom", "activity.png", "weights.nii.gz", "anatomy.tfm"),
    *("uptake.csv", "ratios.csv", "report.html", "run.json"),
)


def write_results(folder: Path, study: Study, figure: Figure | None = None, **more: Any) -> None:
    """`figure` takes the place of the activity's three planes, and `more` goes into run.json."""
    estimate, result = study.estimate, study.estimate.reconstruction
    write_image(folder / "activity.nii.gz", study.image)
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
        "notes": [*study.notes, *anatomy_check(estimate)],
        "versions": versions(),
    }
    write_json(folder / "run.json", run | estimate.diagnostics | more | record)
