"""All that comes before a scan is reconstructed: reading, checks, notes and regions."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.io.scans.calibration import Calibration
from margpl.io.scans.scan import Scan
from margpl.methods.problem import Options
from margpl.studies import notes
from margpl.studies.dicom_result import dicom_source, has_dicom_result, on_injection
from margpl.studies.keys import Regions, part
from margpl.studies.method import method_name, method_options
from margpl.studies.physics import Model, read_model, read_scan
from margpl.studies.placement import find_motion
from margpl.studies.provenance import anonymous
from margpl.studies.regions import Marked, has_regions, mark_regions, require_consistent
from margpl.studies.sources import Sources
from margpl.studies.study import Study
from margpl.studies.units import calibrate, timed

if TYPE_CHECKING:
    from pydicom import Dataset


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """One scan, ready to solve. The anatomy and the regions are in its frame, moved there by `matrix`."""

    study: Study
    method: str
    options: Options
    scan: Scan
    model: Model
    calibration: Calibration | None
    anatomy: Image | None
    matrix: Float[np.ndarray, "4 4"]
    marked: Marked | None
    dicom_source: "Dataset | None"
    notes: Sequence[str]
    inputs: Mapping[str, Any]

    @functools.cached_property
    def anatomy_picture(self) -> bytes | None:
        """The one picture that can be drawn before the scan is solved."""
        from margpl.reports.html import anatomy_picture  # matplotlib is slow to import.

        boundary, names = (self.marked.boundary, self.marked.public_names) if self.marked else (None, [])
        return anatomy_picture(self.anatomy, boundary, names, self.model.mu) if self.anatomy else None


def plan(study: Study, sources: Sources) -> Plan:
    """For a study of one scan."""
    if study.projections is None:
        raise InputError("There are no --projections to reconstruct.")
    require_consistent(study)
    method = method_name(study)
    scan = timed(study, read_scan(study.projections, study, study))
    model, (calibration, decay) = read_model(study, scan, sources), calibrate(study, scan)
    mu, mri = model.mu, sources.image(study.anatomy) if study.anatomy else None
    motion = find_motion(study, scan, sources)
    placed = mri and transformed(mri, motion.matrix)
    said = [
        *notes.on_writer(scan),
        *scan.notes,
        *decay,
        *motion.notes,
        *on_injection(study, scan, calibration),
    ]
    if scan.geometry.centre is None:
        said.append(notes.on_position("attenuation map" if mu else "anatomy" if mri else "origin"))
    if known := mu or mri:  # The anatomy as it was read, or the field of view would follow a transform.
        scan = dataclasses.replace(scan, geometry=scan.geometry.placed_on(known.grid))
    _require_in_field(scan.geometry.grid(), placed)
    marked = (
        sources.once(mark_regions, part(study, Regions), mri, motion, sources) if has_regions(study) else None
    )
    # A header's hash says nothing of the data beside it.
    read = {"counts_as_read": scan.counts, "attenuation_as_read": mu, "anatomy_as_read": mri}
    used = {"projections": None} | dict(study) | {"registration_sd": marked and marked.registration_sd}
    return Plan(
        study=study,
        method=method,
        options=method_options(study),
        scan=scan,
        model=model,
        calibration=calibration,
        anatomy=placed,
        matrix=motion.matrix,
        marked=marked,
        dicom_source=dicom_source(study, scan, sources) if has_dicom_result(study) else None,
        notes=[*said, *(marked.notes if marked else ())],
        inputs=anonymous(used | read, sources),
    )


def _require_in_field(field: Grid, anatomy: Image | None) -> None:
    if anatomy is not None and anatomy.grid.ndim != field.ndim:
        raise InputError(f"The anatomy is {anatomy.grid.ndim}D, but the scan is {field.ndim}D.")
    if anatomy is not None and not anatomy.grid.overlaps(field):
        raise InputError(
            "The anatomy and the scan's field of view do not overlap. "
            "Place the anatomy with --transform FILE or --register, or check --transform-direction."
        )
