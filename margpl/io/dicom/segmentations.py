"""The segments in a DICOM SEG."""

import functools
from collections.abc import Callable
from pathlib import Path

import highdicom
import numpy as np

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.dicom.files import open_dicom, reading
from margpl.io.frames import SWAP_LPS_RAS
from margpl.io.limits import require_sane_size


def read_segments(path: Path) -> list[tuple[str, str, Callable[[], Image]]]:
    """For each segment that has frames: its name, its number, and a function that decodes it."""
    with reading(path):
        segmentation = highdicom.seg.Segmentation.from_dataset(open_dicom(path, pixels=True), copy=False)
        if (geometry := segmentation.get_volume_geometry()) is None:
            raise InputError(f"{path}: its frames are not evenly spaced slices. Export it as NIfTI or NRRD.")
        require_sane_size(path, geometry.spatial_shape)
        drawn = {
            int(identity.ReferencedSegmentNumber)
            for groups in (
                segmentation.SharedFunctionalGroupsSequence,
                segmentation.PerFrameFunctionalGroupsSequence,
            )
            for group in groups
            for identity in group.get("SegmentIdentificationSequence", ())
        }
        # A label map's frames belong to no one segment.
        numbers = [number for number in segmentation.segment_numbers if number in drawn or not drawn]
        names = [str(segmentation.get_segment_description(number).SegmentLabel) for number in numbers]

    def decoded(number: int) -> Image:
        with reading(path):
            volume = segmentation.get_volume(segment_numbers=[number])
        # highdicom's axes are slice, row and column.
        values, affine = np.asarray(volume.array)[..., 0].T, SWAP_LPS_RAS @ volume.affine[:, [2, 1, 0, 3]]
        return Image(values, Grid.from_affine(values.shape, affine))

    return [(name, str(n), functools.partial(decoded, n)) for name, n in zip(names, numbers, strict=True)]
