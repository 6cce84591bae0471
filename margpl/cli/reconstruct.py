"""`margpl reconstruct`"""

import dataclasses
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from margpl.boundary.level_set import Boundary
from margpl.cli import options
from margpl.cli.physics import Corrections, Physics
from margpl.cli.placement import Placement
from margpl.cli.provenance import anonymous
from margpl.cli.regions import Regions
from margpl.cli.results import RESULT_FILES, write_results
from margpl.cli.runtime import console, stage
from margpl.cli.solving import Solving
from margpl.cli.units import Units
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.io.calibration import Calibration
from margpl.io.formats import format_of
from margpl.io.images import read_image
from margpl.io.outputs import staged
from margpl.io.scan import Scan
from margpl.io.scan_model import scan_projector
from margpl.io.transforms import write_transform
from margpl.io.weights import write_weights
from margpl.methods.gaps import gaps
from margpl.methods.problem import Problem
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
    with staged(out, RESULT_FILES, overwrite) as folder:
        scan = units.timed(corrections.read(projections, physics))
        mu, blur, (calibration, decay) = physics.attenuation(scan), physics.blur(scan), units.calibrate(scan)
        additive = physics.extra_counts(scan) + (0.0 if scan.scatter is None else scan.scatter)
        mri = None if placement.anatomy is None else read_image(placement.anatomy)
        matrix_for = placement.matrices(scan, physics.ct or physics.mu, mri, regions.mask or ())
        placed = mri and transformed(mri, matrix_for(None))
        scan, position = _positioned(scan, mu, placed)
        notes = [*scan.notes, *position, *_gap_notes(scan), *decay]
        for note in notes:
            console.print(note)

        with stage("Building the system model"):
            norm = physics.efficiencies(scan)
            projector = scan_projector(
                scan, mu=mu, blur=blur, norm=norm, width=solving.width, voxel=solving.voxel
            )
            _require_in_field(projector.grid, placed)
            problem, grid = Problem.of(scan.counts, spread_over_devices(projector), additive), projector.grid
        marked = regions.find(mri, registration_sd, matrix_for) if regions else None
        boundary = None if marked is None else marked.boundary
        with stage(f"Reconstructing by {method}") as show:
            history = History(show)
            settings = solving.options(history)
            found = estimate(problem, boundary, method, solving.beta, settings, anatomy=placed)

        given = [vars(group) for group in (physics, corrections, placement, regions, solving, units)]
        inputs = {"projections": projections, "registration_sd": registration_sd}
        study = Study(
            method=method,
            estimate=found
            if calibration is None
            else found.scaled(calibration.bq_per_ml(grid), calibration.relative_sd),
            grid=grid,
            units="Bq/mL"
            if calibration
            else "counts per voxel length"
            if _is_pet(scan)
            else "counts per view",
            measured=scan.counts,
            predicted=projector.forward(found.reconstruction.image) + problem.additive,
            history=history.steps,
            boundary=boundary,
            anatomy=placed,
            names=marked.names if marked else (),
            public_names=marked.public_names if marked else (),
            notes=notes,
            inputs=anonymous(inputs | {name: value for group in given for name, value in group.items()}),
        )
        with stage("Writing the results"):
            write_results(folder, study)
            _write_dicom(folder / "activity-dicom", study, scan, physics, calibration)
            if placement.register:
                write_transform(folder / "anatomy.tfm", matrix_for(None))
            if export_weights and isinstance(boundary, Boundary):
                weights = average_weights(
                    boundary, grid, settings.scheme or BINARY, diagonals=settings.diagonals
                )
                write_weights(folder / "weights.nii.gz", weights, grid)
    print(summary(study))
    print(f"Wrote {out}: see report.html")


def _is_pet(scan: Scan) -> bool:
    return isinstance(scan.geometry, PetGeometry)


def _positioned(scan: Scan, mu: Image | None, mri: Image | None) -> tuple[Scan, list[str]]:
    """The scan with its field of view in place, and what the user should know of that."""
    known, geometry, notes = mu or mri, scan.geometry, []
    if geometry.centre is None:
        name = "attenuation map" if mu else "anatomy" if mri else "origin"
        notes.append(f"The projections have no position, so their field of view is centred on the {name}.")
    geometry = geometry if known is None else geometry.placed_on(known.grid)
    if mu is not None and mu.grid.ndim == (field := geometry.grid()).ndim == 3:
        ends = np.clip(field.to_indices(mu.grid.corners())[:, 2], -0.5, field.shape[2] - 0.5)
        if 0 < np.ptp(ends) < field.shape[2] - 1:
            covered, needed = np.array([np.ptp(ends), field.shape[2]]) * field.spacing[2]
            notes.append(
                f"The attenuation map covers {covered:.0f} of the scan's {needed:.0f} mm. "
                "The rest is taken for air."
            )
    return dataclasses.replace(scan, geometry=geometry), notes


def _gap_notes(scan: Scan) -> list[str]:
    empty = zip(("view", "row"), gaps(np.asarray(scan.counts)), strict=True)
    return [
        f"{each.sum()} {name}(s) are empty, and are taken as not measured."
        for name, each in empty
        if each.any()
    ]


def _require_in_field(field: Grid, anatomy: Image | None) -> None:
    if anatomy is not None and anatomy.grid.ndim != field.ndim:
        raise InputError(f"The anatomy is {anatomy.grid.ndim}D, but the scan is {field.ndim}D.")
    if anatomy is not None and not anatomy.grid.overlaps(field):
        raise InputError(
            "The anatomy and the scan's field of view do not overlap. "
            "Place the anatomy with --transform FILE or --register."
        )


def _write_dicom(
    folder: Path, study: Study, scan: Scan, physics: Physics, calibration: Calibration | None
) -> None:
    """If the projections or else the CT are DICOM, a series in their study and frame."""
    ct = physics.ct or physics.mu
    if scan.header is None and not (ct and format_of(ct) == "dicom"):
        return
    from margpl.io.dicom_files import find_series  # pydicom is slow to import.
    from margpl.io.dicom_output import write_dicom

    made = {"ATTN": ct, "SCAT": scan.scatter is not None or physics.additive, "NORM": physics.norm}
    write_dicom(
        folder,
        study.image,
        find_series(ct)[0] if scan.header is None and ct else scan.header,
        "CNTS" if calibration is None else "BQML",
        calibration.reference if calibration and calibration.half_life else None,
        f"margpl {study.method}",
        half_life=scan.half_life,
        corrections=[name for name, is_made in made.items() if is_made],
    )
