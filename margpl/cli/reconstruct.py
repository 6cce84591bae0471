"""`margpl reconstruct`"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from margpl.cli import notes, options
from margpl.cli.physics import Corrections, Physics
from margpl.cli.placement import Placement
from margpl.cli.provenance import anonymous, files_read
from margpl.cli.regions import Regions
from margpl.cli.results import RESULT_FILES, has_dicom_result, on_injection, write_dicom_result, write_results
from margpl.cli.runtime import console, say, stage
from margpl.cli.solving import Solving
from margpl.cli.units import Units
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.io.images import read_image
from margpl.io.results.folders import results_folder
from margpl.io.results.weights import write_weights
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.model import scan_projector
from margpl.io.scans.scan import Scan
from margpl.io.transforms import write_transform
from margpl.methods.problem import Estimate, Problem
from margpl.methods.table import estimate
from margpl.penalties.averages import average_weights
from margpl.penalties.schemes import BINARY
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spread import spread_over_devices
from margpl.reports.study import History, Study
from margpl.reports.tables import summary


@options.with_groups
def reconstruct(
    projections: Annotated[
        Path, typer.Argument(help="SPECT projections (DICOM NM or Interfile), or a PET sinogram (Interfile).")
    ],
    out: options.Out,
    physics: Physics,
    corrections: Corrections,
    placement: Placement,
    regions: Regions,
    solving: Solving,
    units: Units,
    registration_sd: options.RegistrationSd = 2.0,
    export_weights: Annotated[
        bool, typer.Option("--export-weights", help="Also write the averaged weights, for other software.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Reconstruct the activity and, given regions, measure their uptake."""
    method = solving.name(placement.anatomy is not None, bool(regions))
    if export_weights and not regions:
        raise InputError("--export-weights needs a region.")
    given: dict[str, Any] = {
        "projections": projections,
        "registration_sd": registration_sd if regions else None,
    }
    for group in (physics, corrections, placement, regions, solving, units):
        given |= vars(group)
    # An earlier run's transform may be this one's input, and then stays as it is.
    has_own_transform = (
        placement.transform and placement.transform.resolve() == (out / "anatomy.tfm").resolve()
    )
    is_written = {
        "activity-dicom": has_dicom_result(projections, physics.map_file),
        "anatomy.tfm": (placement.register or placement.transform) and not has_own_transform,
        "weights.nii.gz": export_weights,
        **dict.fromkeys(("regions.nii.gz", "uptake.csv", "ratios.csv"), regions),
    }
    unused = [name for name, written in is_written.items() if not written]
    with results_folder(
        out, RESULT_FILES, overwrite, unused=unused, reads=files_read(*given.values())
    ) as results:
        scan = units.timed(corrections.read(projections, physics))
        mu, blur, (calibration, decay) = physics.attenuation(scan), physics.blur(scan), units.calibrate(scan)
        mri = None if placement.anatomy is None else read_image(placement.anatomy)
        motion = placement.motion(scan, physics.map_file, mri, regions.mask or ())
        placed = mri and transformed(mri, motion.matrix)
        said = [*notes.on_writer(scan), *scan.notes, *decay, *motion.notes]
        said += on_injection(scan, calibration, units.injection_time)
        if scan.geometry.centre is None:
            said.append(notes.on_position("attenuation map" if mu else "anatomy" if mri else "origin"))
        if known := mu or mri:  # The anatomy as it was read, or the field of view would follow a transform.
            scan = dataclasses.replace(scan, geometry=scan.geometry.placed_on(known.grid))
        _require_in_field(scan.geometry.grid(), placed)
        marked = regions.find(mri, registration_sd, motion) if regions else None
        boundary = None if marked is None else marked.boundary

        with stage("Building the system model"):
            projector = scan_projector(
                scan,
                mu=mu,
                blur=blur,
                norm=physics.efficiencies(scan),
                width=solving.width,
                voxel=solving.voxel,
            )
            additive = physics.extra_counts(scan) + (0.0 if scan.scatter is None else scan.scatter)
            problem, grid = Problem.of(scan.counts, spread_over_devices(projector), additive), projector.grid
        said += [*notes.on_attenuation(mu, grid), *notes.on_counts(problem)]
        console.print("\n".join(said))
        with stage(f"Reconstructing by {method}") as show:
            settings = solving.options(history := History(show), scan.scatter is not None)
            found = estimate(problem, boundary, method, solving.beta, settings, anatomy=placed)

        read = {"counts_as_read": scan.counts, "attenuation_as_read": mu, "anatomy_as_read": mri}
        study = Study(
            method=method,
            estimate=_calibrated(found, calibration, grid),
            grid=grid,
            units=_unit(scan, calibration, grid),
            measured=scan.counts,
            predicted=problem.projector.forward(found.reconstruction.image) + problem.additive,
            history=history.steps,
            boundary=boundary,
            anatomy=placed,
            mu=mu,
            names=marked.names if marked else (),
            public_names=marked.public_names if marked else (),
            notes=said,
            inputs=anonymous(given | read),
        )
        with stage("Writing the results"):
            write_results(folder := results.scratch, study)
            if is_written["activity-dicom"]:
                write_dicom_result(folder, study, scan, physics, calibration, units.injection_time)
            if is_written["anatomy.tfm"]:
                write_transform(folder / "anatomy.tfm", motion.matrix)
            if export_weights and boundary is not None:
                weights = average_weights(
                    boundary, grid, settings.scheme or BINARY, diagonals=solving.diagonals
                )
                write_weights(folder / "weights.nii.gz", weights, grid)
    say(*summary(study).split("\n"), f"Wrote {out}: see report.html")


def _calibrated(found: Estimate, calibration: Calibration | None, grid: Grid) -> Estimate:
    return (
        found if calibration is None else found.scaled(calibration.bq_per_ml(grid), calibration.relative_sd)
    )


def _unit(scan: Scan, calibration: Calibration | None, grid: Grid) -> str:
    if isinstance(scan.geometry, PetGeometry):
        return f"counts per {grid.spacing[0]:.4g} mm of line"
    return "Bq/mL" if calibration else "counts per view"


def _require_in_field(field: Grid, anatomy: Image | None) -> None:
    if anatomy is not None and anatomy.grid.ndim != field.ndim:
        raise InputError(f"The anatomy is {anatomy.grid.ndim}D, but the scan is {field.ndim}D.")
    if anatomy is not None and not anatomy.grid.overlaps(field):
        raise InputError(
            "The anatomy and the scan's field of view do not overlap. "
            "Place the anatomy with --transform FILE or --register, or check --transform-direction."
        )
