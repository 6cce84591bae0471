"""The options that place an anatomy, and its masks, in the scan's frame."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from margpl.cli.options import option
from margpl.cli.runtime import stage
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.images import frame_of_reference, read_image
from margpl.io.scan import Scan
from margpl.io.transforms import read_transform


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
    register: Annotated[
        bool, typer.Option("--register", help="Place them by registering the anatomy to the CT.")
    ] = False
    assume_registered: Annotated[
        bool,
        typer.Option("--assume-registered", help="Take positions as they are, even in differing frames."),
    ] = False

    def matrices(
        self, scan: Scan, ct: Path | None, mri: Image | None, masks: Sequence[Path]
    ) -> Callable[[Path | None], np.ndarray]:
        """The matrix that moves a mask's file, or for None the anatomy, into the scan's frame."""
        frames = {path: frame_of_reference(path) for path in filter(None, [ct, self.anatomy, *masks])}
        of_ct, of_anatomy = (frames[path] if path else None for path in (ct, self.anatomy))
        of_scan = scan.frame_of_reference or of_ct
        if of_ct and of_ct != of_scan and not self.assume_registered:
            raise InputError(
                "The projections and the CT have differing frames of reference. Give the CT that was taken "
                "with this scan or, if their positions do agree, add --assume-registered."
            )
        # A contour that was drawn on the CT is in place already, wherever the anatomy came from.
        in_place = {path for path in masks if frames[path] and frames[path] == of_scan != of_anatomy and mri}
        moving = {frames[path] for path in filter(None, [self.anatomy, *masks]) if path not in in_place}
        settled = set() if self.transform or self.register else {of_scan}
        if len((moving | settled) - {None}) > 1 and not self.assume_registered:
            raise InputError(
                "The scan, the anatomy and the masks have differing frames of reference. Place the anatomy "
                "and its masks with --transform FILE or --register or, if their positions do agree, add "
                "--assume-registered."
            )
        matrix = self._matrix(ct, mri, masks)
        return lambda path: np.eye(4) if path in in_place else matrix

    def _matrix(self, ct: Path | None, mri: Image | None, masks: Sequence[Path]) -> np.ndarray:
        if self.transform and self.register:
            raise InputError("Give --transform or --register, but not both.")
        if self.transform:
            if mri is None and not masks:
                raise InputError("--transform places an --anatomy or a --mask, and there is none.")
            return read_transform(self.transform)
        if not self.register:
            return np.eye(4)
        if ct is None or mri is None:
            raise InputError("--register needs --anatomy, and --ct or --mu.")
        from margpl.geometry.registration import register  # SimpleITK is slow to import.

        with stage("Registering the anatomy to the CT"):
            return register(mri, read_image(ct))
