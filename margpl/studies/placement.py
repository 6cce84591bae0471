"""Placing an anatomy, and its regions, in the scan's frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.geometry.registration import register
from margpl.io.scans.scan import Scan
from margpl.io.transforms import checked_transform, directed, stored_transform
from margpl.studies.frames import require_one_frame, require_one_origin
from margpl.studies.notes import on_motion
from margpl.studies.physics import map_source
from margpl.studies.progress import Progress
from margpl.studies.sources import Sources
from margpl.studies.study import Study


class Motion(NamedTuple):
    """The matrix that takes the anatomy to the scan, the masks that it leaves alone, and notes."""

    matrix: Float[np.ndarray, "4 4"]
    in_place: Sequence[Path] = ()
    notes: Sequence[str] = ()


NO_MOTION = Motion(np.eye(4))


def is_moved(study: Study) -> bool:
    return study.transform is not None or study.register


def find_motion(study: Study, scan: Scan, sources: Sources) -> Motion:
    in_place = _masks_in_place(study, scan, sources)
    if study.transform is not None and study.register:
        raise InputError("Give --transform or --register, but not both.")
    if study.transform_direction and study.transform is None:
        raise InputError("--transform-direction needs --transform.")
    if not is_moved(study):
        return NO_MOTION
    mri, ct = sources.image(study.anatomy) if study.anatomy else None, map_source(study)
    notes: list[str] = []
    if study.transform is None:
        if ct is None or mri is None:
            raise InputError("--register needs --anatomy, and --ct or --mu.")
        matrix = sources.once(_registered, mri, sources.image(ct), sources.progress)
    elif not (mri or study.mask or study.boundary):
        raise InputError("--transform places an --anatomy, a --mask or a --boundary, and there is none.")
    else:
        matrix, notes = sources.once(_given_matrix, study.transform, study.transform_direction)
    said = [*([on_motion(matrix, mri.grid)] if mri else []), *notes]
    said += ["A mask is in the scan's frame of reference already, and is not moved."] * bool(in_place)
    return Motion(matrix, in_place, said)


def _masks_in_place(study: Study, scan: Scan, sources: Sources) -> list[Path]:
    """The contours that were drawn on the CT, wherever the anatomy came from. Clashing frames are refused."""
    ct = map_source(study)
    of_ct, of_anatomy = sources.frame(ct), sources.frame(study.anatomy)
    of_scan = scan.frame_of_reference or of_ct
    frames = {path: sources.frame(path) for path in study.mask if isinstance(path, Path)}
    may_differ = is_moved(study) and study.anatomy and of_scan
    in_place = [path for path, frame in frames.items() if may_differ and frame == of_scan != of_anatomy]
    if in_place and of_anatomy is None:
        if not study.assume_registered:
            raise InputError(
                f"{in_place[0]} is in the scan's frame of reference, and the anatomy's is not known. "
                "Give the anatomy as DICOM or, to move the mask with it, add --assume-registered."
            )
        in_place = []
    if not study.assume_registered:
        require_one_origin(None if is_moved(study) else ct, study.anatomy, *study.mask)
        require_one_frame("The projections and the CT", [of_scan, of_ct], "Give this scan's own CT")
        moving = [of_anatomy, *(frame for path, frame in frames.items() if path not in in_place)]
        require_one_frame("The anatomy and the masks", moving, "Give the image that they were drawn on")
        if not is_moved(study):
            remedy = "Place them with --transform FILE or --register"
            require_one_frame("The scan and the anatomy or masks", [of_scan, *moving], remedy)
    return in_place


def _registered(mri: Image, ct: Image, progress: Progress) -> Float[np.ndarray, "4 4"]:
    with progress.stage("Registering the anatomy to the CT"):
        return register(mri, ct)


def _given_matrix(
    transform: Path | Float[np.ndarray, "4 4"], direction: str | None
) -> tuple[Float[np.ndarray, "4 4"], list[str]]:
    if not isinstance(transform, Path):
        return directed(checked_transform("--transform", transform), direction or "anatomy-to-scan"), []
    matrix, usual = stored_transform(transform)
    unsaid = (
        f"The transform is taken as {usual}. With the CT fixed, ITK's, NiftyReg's and greedy's are "
        "scan-to-anatomy. --transform-direction says which."
    )
    return directed(matrix, direction or usual), [] if direction else [unsaid]
