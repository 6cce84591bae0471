"""Where a DICOM NM file's field of view is (PS3.3, C.8.4.9 and C.8.4.11). Vectors are LPS."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from pydicom import Dataset

from margpl.io.dicom.attributes import first_given, item, numbers, words
from margpl.io.dicom.orbit import ALIGNED, Sweep, first_sweeps, outwards_of, plane_of, rightwards_of
from margpl.io.frames import SWAP_LPS_RAS
from margpl.io.scans.writers import Writer

_SAME_PLACE_MM = 2.0
# Which way is up, by Patient Position, or by the orientation's modifier code (PS3.16, CID 20).
_UPWARDS = {
    (0, 1): ("HFP", "FFP", "F-10310", "1240000"),
    (1, 0): ("HFDR", "FFDR", "F-10317", "102535000"),
    (-1, 0): ("HFDL", "FFDL", "F-10319", "102536004"),
}


def centres(
    header: Dataset, sweeps: Sequence[Sweep], halves: Float[np.ndarray, "2"], writer: Writer
) -> tuple[list[tuple[float, ...]], list[str]]:
    """Where the middle of the field of view may be, in RAS. The nearest to x = y = 0 is first.

    `halves` are the distances from a frame's first pixel to its middle, down and across.
    """
    placed = [s for s in first_sweeps(sweeps) if len(numbers(s.detector, "ImagePositionPatient")) == 3]
    if not any(numbers(sweep.detector, "ImagePositionPatient").any() for sweep in placed):
        return [], []
    first, *others = [_readings(header, sweep, writer, *halves) for sweep in placed]
    if not first:
        return [], [
            "The file's Image Position counts from the table, but it has no Table Height (0018,1130)."
        ]
    agreed = [
        point
        for name, point in first.items()
        if all(name in other and np.abs(other[name] - point).max() < _SAME_PLACE_MM for other in others)
    ]
    in_ras = (
        tuple((SWAP_LPS_RAS[:3, :3] @ point + 0.0).round(4).tolist()) for point in agreed or first.values()
    )
    points = sorted(dict.fromkeys(in_ras), key=lambda point: np.hypot(*point[:2]))
    note = (
        "The file's Image Position allows more than one place for the axis of rotation. The one nearest the "
        "middle of the attenuation map, or without one the origin, is used. Check the overlay."
    )
    return points, [note] * (len(points) > 1)


def _readings(
    header: Dataset, sweep: Sweep, writer: Writer, half_height: float, half_width: float
) -> dict[str, Float[np.ndarray, "3"]]:
    """The middle of the field of view under each meaning that the writer may give to Image Position.

    The standard makes it the first frame's first pixel, but gives a projection no depth.
    """
    position, plane = numbers(sweep.detector, "ImagePositionPatient"), plane_of(sweep)
    across, down = (rightwards_of(sweep), [0, 0, -1]) if plane is None else plane
    level = position + np.array([0, 0, half_height * np.sign(down[2])])
    corner = {"corner of the volume": level + half_width * np.array([1, 1, 0])}
    if writer.position == "corner of the volume":
        return corner
    readings = dict(corner)
    if position[1] == 0:  # Then heights may be measured from the table.
        height, readings = first_given("TableHeight", sweep.rotation, header), {}
        if height is not None:
            readings["above the table"] = level + height * np.array([*_upwards(header), 0])
            readings["above the table, as if supine"] = level + height * np.array([0, -1, 0])
        # A position near x = 0 is the axis itself, and no frame's first pixel.
        if writer.position == "above the table" or (height is None and abs(position[0]) < half_width / 2):
            return readings
    if position[:2].any():
        readings["frame through the axis"] = middle = level + half_width * across
        if abs(across @ rightwards_of(sweep)) > ALIGNED:
            readings["frame at the detector"] = middle - sweep.radii[0] * outwards_of(sweep)
    return readings


def _upwards(header: Dataset) -> tuple[int, int]:
    orientation = item(header, "PatientOrientationCodeSequence", 1)
    modifier = item(orientation, "PatientOrientationModifierCodeSequence", 1)
    name = "".join(words(header, "PatientPosition") or words(modifier, "CodeValue"))
    return next((upwards for upwards, names in _UPWARDS.items() if name in names), (0, -1))
