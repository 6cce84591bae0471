"""From a plan to one scan's result: the system model, the problem, and the call of the method."""

import dataclasses

import jax
import numpy as np

from margpl.boundary.window import outlines_and_sd
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, resample
from margpl.io.scans.body import body_grid
from margpl.io.scans.model import scan_projector, spect_grid
from margpl.methods.problem import Estimate, Problem
from margpl.methods.table import estimate
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect_layout import RIM_VOXELS
from margpl.projectors.spread import spread_over_devices
from margpl.reports.scan_result import History, ScanResult
from margpl.studies import notes
from margpl.studies.plan import Plan
from margpl.studies.progress import Progress


def problem_of(plan: Plan) -> Problem:
    """It is built only when its turn comes, since the models of several scans may not fit in memory."""
    scan, model, study = plan.scan, plan.model, plan.study
    additive = model.additive + (0.0 if scan.scatter is None else np.asarray(scan.scatter))
    body = None if study.width else body_grid(scan, model.mu, model.blur, additive)
    projector = scan_projector(
        scan,
        mu=model.mu,
        blur=model.blur,
        norm=jax.device_put(model.norm),
        width=study.width,
        voxel=study.voxel,
        grid=body if body and _holds_regions(body, plan) else None,
    )
    return Problem.of(scan.counts, spread_over_devices(projector), additive)


def _holds_regions(body: Grid, plan: Plan) -> bool:
    if plan.marked is None or plan.marked.boundary.ndim != body.ndim:
        return True
    across = body.to_indices(outlines_and_sd(plan.marked.boundary)[0])[..., :2] - (body.shape[0] - 1) / 2
    return bool(np.linalg.norm(across, axis=-1).max() < body.shape[0] / 2 - RIM_VOXELS)


def _on_whole_grid(found: Estimate, solved_on: Grid, plan: Plan) -> tuple[Estimate, Grid]:
    """A result's grid does not depend on how much of it was air."""
    if isinstance(plan.scan.geometry, PetGeometry):
        return found, solved_on
    grid = spect_grid(plan.scan.geometry, plan.model.mu, plan.study.width)
    image = resample(Image(found.reconstruction.image, solved_on), grid)
    return found._replace(reconstruction=found.reconstruction._replace(image=image)), grid


def solve(plan: Plan, progress: Progress) -> ScanResult:
    with progress.stage("Building the system model"):
        problem = problem_of(plan)
    grid, marked = problem.projector.grid, plan.marked
    said = [*plan.notes, *notes.on_attenuation(plan.model.mu, grid), *notes.on_counts(problem)]
    for note in said:
        progress.note(note)
    boundary = marked.boundary if marked else None
    with progress.stage(f"Reconstructing by {plan.method}") as show:
        options = dataclasses.replace(plan.options, progress=(history := History(show)))
        found = estimate(problem, boundary, plan.method, plan.study.beta, options, anatomy=plan.anatomy)
    projected = problem.projector.forward(found.reconstruction.image)
    found, grid = _on_whole_grid(found, grid, plan)
    return ScanResult(
        method=plan.method,
        estimate=_calibrated(found, plan, grid),
        grid=grid,
        units=_units(plan, grid),
        hours=plan.study.hours,
        measured=np.asarray(plan.scan.counts),
        predicted=np.asarray(projected) + np.asarray(problem.additive),
        history=history.steps,
        boundary=boundary,
        anatomy=plan.anatomy,
        mu=plan.model.mu,
        names=marked.names if marked else (),
        public_names=marked.public_names if marked else (),
        boundary_sources=marked.sources if marked else (),
        assumptions=said,
        inputs=plan.inputs,
    )


def _calibrated(found: Estimate, plan: Plan, grid: Grid) -> Estimate:
    """With its numbers on the host, where arithmetic on them compiles nothing."""
    found = jax.device_get(found._replace(boundary=None))._replace(boundary=found.boundary)
    calibration = plan.calibration
    return found.scaled(calibration.bq_per_ml(grid), calibration.relative_sd) if calibration else found


def _units(plan: Plan, grid: Grid) -> str:
    if isinstance(plan.scan.geometry, PetGeometry):
        return f"counts per {grid.spacing[0]:.4g} mm of line"
    return "Bq/mL" if plan.calibration else "counts per view"
