"""A whole study in miniature: one noisy MRI, one scan, four ways to reconstruct it."""

import dataclasses
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from margpl.compiling import jit
from margpl.geometry.image import Image
from margpl.io.scans.scan import Scan
from margpl.reports.scan_result import ScanResult
from margpl.simulation.demo import Patient, demo_patient
from margpl.simulation.metrics import standard_metrics
from margpl.simulation.scene import LOW_ENERGY_COLLIMATOR
from margpl.studies.files import holding, write_scan
from margpl.studies.progress import SILENT, Progress
from margpl.studies.run import plan_study, solve_study
from margpl.studies.study import Study

SETTINGS: dict[str, Any] = {
    "phantom": "hot",
    "counts": 1e5,
    "mri_noise": 0.5,
    "registration_sd_mm": 2.0,
    "seed": 0,
}
RIVALS = {"uniform": "no side information", "plugin": "plug-in", "averaged": "averaged"}
LABELS = RIVALS | {"refined": "refined (default)"}
ERRORS = ("uptake error {uptake_error:+.1%}", "image error {image_error:.0%}")
TITLE = (
    "One scan of {counts:,.0f} counts. MRI noise {mri_noise:.0%} of the contrast, "
    "registration error {registration_sd_mm:g} mm. Dotted: the boundary's 95% band."
)


def run_demo(out: Path, overwrite: bool, progress: Progress) -> dict[str, list[str]]:
    """Write the default's result, with a picture of all four. Give each one's errors in words."""
    with progress.stage("Simulating a patient"):
        patient = demo_patient(**SETTINGS)
    physics = {
        "projections": Scan(patient.counts, patient.geometry),
        "mu": patient.mu,
        "psf": LOW_ENERGY_COLLIMATOR,
    }
    study = Study(
        **physics, anatomy=patient.mri, seed=patient.centre, registration_sd=SETTINGS["registration_sd_mm"]
    )
    record = out / "run.json"
    is_earlier_demo = record.is_file() and b'"demo": {' in record.read_bytes()
    with holding(out, study, overwrite or is_earlier_demo) as held:
        (plan,) = plan_study(study, progress)
        assert plan.marked
        rivals = [Study(**physics, boundary=plan.marked.boundary, method=method) for method in RIVALS]
        with ThreadPoolExecutor(1) as beside:  # Compiling leaves cores idle.
            solved = beside.map(_solved, rivals)
            (default,) = solve_study([plan], progress, will_write=True)
            scans = {scan.method: scan for scan in [*solved, default]}
        errors = {method: _errors(scan, patient) for method, scan in scans.items()}
        words = {LABELS[method]: [each.format_map(errors[method]) for each in ERRORS] for method in scans}
        simulated = f"This study is simulated. The region's true mean is {patient.truth.mean:.4g}."
        shown = dataclasses.replace(default, assumptions=[simulated], inputs={"demo": SETTINGS})
        with progress.stage("Writing the results"):
            picture = _comparison(patient, scans, words)
            write_scan(held.scratch, plan, shown, with_transform=False, picture=picture, errors=errors)
    return words


def _solved(study: Study) -> ScanResult:
    return solve_study(plan_study(study, SILENT), SILENT, will_write=False)[0]


def _errors(scan: ScanResult, patient: Patient) -> dict[str, Any]:
    numbers = scan.estimate._replace(diagnostics={}, boundary=None)
    return jax.device_get(jit(standard_metrics)(numbers, patient.truth))


def _comparison(patient: Patient, scans: Mapping[str, ScanResult], words: Mapping[str, list[str]]) -> bytes:
    from margpl.plots.images import comparison_figure  # matplotlib is slow to import.
    from margpl.plots.style import png_of

    panels = {
        "\n".join([LABELS[method], *words[LABELS[method]]]): (
            scan.image,
            scan.estimate.boundary or scan.boundary,
        )
        for method, scan in scans.items()
    }
    truth = Image(patient.truth.activity, scans["refined"].grid)
    return png_of(
        comparison_figure({"truth": (truth, None)} | panels, patient.centre, TITLE.format(**SETTINGS))
    )
