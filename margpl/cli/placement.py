"""The options that place an anatomy, and its masks, in the scan's frame."""

import dataclasses
import enum
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer
from jaxtyping import Float

from margpl.cli.notes import on_motion
from margpl.cli.options import AssumeRegistered, option
from margpl.cli.runtime import stage
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.formats import format_of
from margpl.io.images import frame_of_reference, read_image, read_volumes
from margpl.io.interfile.images import doubt_about_place
from margpl.io.scans.scan import Scan
from margpl.io.transforms import DIRECTIONS, read_transform, stored_transform

Direction = enum.StrEnum("Direction", {name: name for name in DIRECTIONS})  # type: ignore[misc]


class Motion(NamedTuple):
    """The matrix that takes the anatomy to the scan, the masks that it leaves alone, and notes."""

    matrix: Float[np.ndarray, "4 4"]
    in_place: Sequence[Path] = ()
    notes: Sequence[str] = ()


NO_MOTION = Motion(np.eye(4))


def require_one_frame(what: str, frames: Sequence[str | None], remedy: str) -> None:
    if len(set(frames) - {None}) > 1:
        raise InputError(
            f"{what} have differing frames of reference. {remedy} or, if their positions do agree, "
            "add --assume-registered."
        )


def require_one_origin(*paths: Path | None) -> None:
    """Refuse an Interfile image with no offsets where another image suggests the other way to place it."""
    formats = {path: format_of(path) for path in paths if path}
    doubts = {path: doubt_about_place(path) for path, kind in formats.items() if kind == "interfile"}
    unplaced = {path: shift for path, shift in doubts.items() if shift is not None}
    others = [path for path, kind in formats.items() if kind != "dicom"] if unplaced else []
    grids = {path: read_volumes(path)[1] for path in others}
    for (path, shift), other in itertools.product(unplaced.items(), others):
        gap, voxel = grids[other].centre - grids[path].centre, grids[path].spacing.min()
        now, otherwise = np.linalg.norm(gap), np.linalg.norm(gap - shift)
        if otherwise < now - voxel / 2 and (other in doubts or otherwise < voxel):
            raise InputError(
                f"{path} has no 'first pixel offset (mm)', and beside {other} it may be "
                f"{np.linalg.norm(shift):.0f} mm out of place: STIR puts the first slice at the origin, and "
                "others the middle. Add the offsets or, if the positions do agree, add --assume-registered."
            )


@dataclasses.dataclass(frozen=True)
class Placement:
    anatomy: Annotated[Path | None, option("FILE", "The MRI.")] = None
    transform: Annotated[
        Path | None,
        option(
            "FILE",
            "Place the anatomy and masks: ITK's transform, or a 4 × 4 matrix from anatomy to scan (RAS).",
        ),
    ] = None
    transform_direction: Annotated[
        Direction | None,
        option(
            None, "Which way --transform takes points. NiftyReg's and greedy's matrices are scan-to-anatomy."
        ),
    ] = None
    register: Annotated[
        bool, typer.Option("--register", help="Place them by registering the anatomy to the CT.")
    ] = False
    assume_registered: AssumeRegistered = False

    def motion(self, scan: Scan, ct: Path | None, mri: Image | None, masks: Sequence[Path]) -> Motion:
        of_ct, of_anatomy = (frame_of_reference(path) if path else None for path in (ct, self.anatomy))
        of_scan, frames = scan.frame_of_reference or of_ct, {path: frame_of_reference(path) for path in masks}
        is_moved = bool(self.transform or self.register)
        # A contour that was drawn on the CT is in place already, wherever the anatomy came from.
        in_place = [
            path for path in masks if is_moved and mri and of_scan and frames[path] == of_scan != of_anatomy
        ]
        if in_place and of_anatomy is None:
            if not self.assume_registered:
                raise InputError(
                    f"{in_place[0]} is in the scan's frame of reference, and the anatomy's is not known. "
                    "Give the anatomy as DICOM or, to move the mask with it, add --assume-registered."
                )
            in_place = []
        if not self.assume_registered:
            require_one_origin(None if is_moved else ct, self.anatomy, *masks)
            require_one_frame("The projections and the CT", [of_scan, of_ct], "Give this scan's own CT")
            moving = [of_anatomy, *(frames[path] for path in masks if path not in in_place)]
            require_one_frame("The anatomy and the masks", moving, "Give the image that they were drawn on")
            remedy = "Place them with --transform FILE or --register"
            require_one_frame(
                "The scan and the anatomy or masks", [] if is_moved else [of_scan, *moving], remedy
            )
        matrix = self._matrix(ct, mri, masks)
        said = [on_motion(matrix, mri.grid)] if is_moved and mri else []
        if self.transform and not self.transform_direction:
            usual = stored_transform(self.transform)[1]
            said.append(
                f"The transform is taken as {usual}. With the CT fixed, ITK's, NiftyReg's and greedy's are "
                "scan-to-anatomy. --transform-direction says which."
            )
        said += ["A mask is in the scan's frame of reference already, and is not moved."] * bool(in_place)
        return Motion(matrix, in_place, said)

    def _matrix(self, ct: Path | None, mri: Image | None, masks: Sequence[Path]) -> np.ndarray:
        if self.transform and self.register:
            raise InputError("Give --transform or --register, but not both.")
        if self.transform_direction and not self.transform:
            raise InputError("--transform-direction needs --transform.")
        if self.transform:
            if mri is None and not masks:
                raise InputError("--transform places an --anatomy or a --mask, and there is none.")
            return read_transform(self.transform, self.transform_direction)
        if not self.register:
            return np.eye(4)
        if ct is None or mri is None:
            raise InputError("--register needs --anatomy, and --ct or --mu.")
        from margpl.geometry.registration import register  # SimpleITK is slow to import.

        with stage("Registering the anatomy to the CT"):
            return register(mri, read_image(ct))
