"""The outlines in a DICOM RTSTRUCT."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from margpl.errors import InputError
from margpl.geometry.contours import Outline
from margpl.io.dicom.files import reading
from margpl.io.frames import SWAP_LPS_RAS

_FARTHEST_MM = 1e4


class Structure(NamedTuple):
    name: str
    number: int
    outlines: list[Outline]


def read_structures(path: Path, dataset: Dataset) -> list[Structure]:
    """Each ROI that encloses something, in RAS mm."""
    with reading(path):
        names = {int(roi.ROINumber): roi.get("ROIName") or "" for roi in dataset.StructureSetROISequence}
        outlines: dict[int, list[Outline]] = {number: [] for number in names}
        for roi in dataset.ROIContourSequence:
            for contour in roi.get("ContourSequence", ()):
                if contour.ContourGeometricType not in ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR"):
                    continue
                # From the text itself: pydicom would make an object of each number, and cannot past 64 kB.
                text = contour.get_item("ContourData").value or b""
                points = np.array(text.strip(b"\0 ").split(b"\\") if text else [], float).reshape(-1, 3)
                if not np.all(np.abs(points) < _FARTHEST_MM):
                    raise InputError(f"{path}: a contour has points that are NaN or over 10 m away.")
                if len(points) > 2 and np.linalg.matrix_rank(points - points[0], tol=1e-3) > 1:
                    outlines[int(roi.ReferencedROINumber)].append(points @ SWAP_LPS_RAS[:3, :3])
        # pydicom takes a backslash to part two values.
        texts = {n: name if isinstance(name, str) else "\\".join(name) for n, name in names.items()}
    return [Structure(texts[number], number, found) for number, found in outlines.items() if found]
