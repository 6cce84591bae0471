"""Where the detectors of a DICOM NM file were (PS3.3, C.8.4.11 and C.8.4.12).

Angles and vectors here are DICOM's. The angle is 0° at the patient's back and 90° at their left, however
they lie, and x, y and z run to the left, the back and the head.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from pydicom import Dataset
from pydicom.multival import MultiValue

from margpl.errors import InputError
from margpl.io.frames import SWAP_LPS_RAS

_DIRECTIONS = {"CC": 1, "CCW": 1, "CW": -1}
_ALIGNED = np.cos(np.radians(10))
_CORONAL = (1, 0, 0, 0, 0, -1)
_SAME_PLACE_MM = 2.0
# Which way is up, by Patient Position, or by the orientation's modifier code (PS3.16, CID 20).
_UPWARDS = {
    (0, 1): ("HFP", "FFP", "F-10310", "1240000"),
    (1, 0): ("HFDR", "FFDR", "F-10317", "102535000"),
    (-1, 0): ("HFDL", "FFDL", "F-10319", "102536004"),
}


def _values(dataset: Dataset, keyword: str) -> list:
    value = dataset.get(keyword)
    return [each for each in (value if isinstance(value, MultiValue | list) else [value]) if each is not None]


def words(dataset: Dataset, keyword: str) -> list[str]:
    """An attribute's values in capitals. There are none if it is absent or empty."""
    return [str(value).strip().upper() for value in _values(dataset, keyword) if value]


def numbers(dataset: Dataset, keyword: str) -> Float[np.ndarray, " value"]:
    """An attribute's values. There are none if it is absent or empty."""
    values = np.array([value for value in _values(dataset, keyword) if value != ""], float)
    if not np.isfinite(values).all():
        raise InputError(f"{keyword} is NaN or infinite.")
    return values


def _first_given(keyword: str, *datasets: Dataset) -> float:
    return next((float(value) for dataset in datasets for value in numbers(dataset, keyword)), 0.0)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    return list(dataset.get(keyword) or [])


def item(dataset: Dataset, keyword: str, number: int) -> Dataset:
    """A sequence's item, counted from 1, or an empty one."""
    return dict(enumerate(items(dataset, keyword), 1)).get(number, Dataset())


class Sweep(NamedTuple):
    """One head's views in one rotation. `seconds` is 0 if unknown."""

    head: int
    detector: Dataset
    rotation: Dataset
    frames: Int[np.ndarray, "window view"]
    direction: int
    degrees: Float[np.ndarray, " view"]
    radii: Float[np.ndarray, " view"]
    stops: Int[np.ndarray, " view"]
    seconds: float


def sweeps_of(header: Dataset, vectors: Int[np.ndarray, "4 frame"]) -> tuple[list[Sweep], list[str]]:
    """Every head's every rotation, in order of time, from each frame's window, head, rotation and view."""
    sweeps: list[Sweep] = []
    notes: list[str] = []
    turns, listed = np.unique(vectors[2]), len(items(header, "RotationInformationSequence"))
    for turn in turns:
        heads = np.unique(vectors[1, vectors[2] == turn]).tolist()
        detectors = [item(header, "DetectorInformationSequence", head) for head in heads]
        # Some writers describe one rotation with an item for each head.
        each = len(turns) == 1 and listed == len(heads) > 1
        rotations = [item(header, "RotationInformationSequence", head if each else turn) for head in heads]
        group = []
        for head, detector, rotation in zip(heads, detectors, rotations, strict=True):
            frames = _frames_of(vectors, head, turn, rotation, len(heads))
            earlier = [sweep for sweep in sweeps if sweep.head == head]
            views, (direction, step) = frames.shape[1], _motion(rotation, frames.shape[1])
            degrees = _start_angle(detector, rotation, earlier) + direction * step * np.arange(views)
            sources = [rotation, detector] if earlier else [detector, rotation]
            radii = _radii(sources, views, heads.index(head), len(heads))
            stops = sum(len(sweep.stops) for sweep in earlier) + np.arange(views)
            seconds = _first_given("ActualFrameDuration", rotation, header) / 1000
            group.append(Sweep(head, detector, rotation, frames, direction, degrees, radii, stops, seconds))
        if not _are_apart([sweep.degrees[0] for sweep in group]):
            offsets, note = _head_offsets(group)
            group = [s._replace(degrees=s.degrees + offset) for s, offset in zip(group, offsets, strict=True)]
            notes += note
        sweeps += group
    traverses = np.concatenate([numbers(sweep.rotation, "TableTraverse") for sweep in sweeps])
    if traverses.size and np.ptp(traverses) > 1:
        raise InputError("the table moves between rotations. Export each bed position as a file of its own.")
    return sweeps, notes


def _frames_of(
    vectors: Int[np.ndarray, "4 frame"], head: int, turn: int, rotation: Dataset, heads: int
) -> Int[np.ndarray, "window view"]:
    own = np.flatnonzero((vectors[1] == head) & (vectors[2] == turn))
    own = own[np.lexsort(vectors[[3, 0]][:, own])]
    windows, views = np.unique(vectors[0]), np.arange(vectors[3, own].min(), vectors[3, own].max() + 1)
    stated = int(numbers(rotation, "NumberOfFramesInRotation").sum())
    if stated not in (0, len(views), heads * len(views)) or not np.array_equal(
        vectors[[0, 3]][:, own].T, list(itertools.product(windows, views))
    ):
        raise InputError(
            f"frames are missing or repeated: head {head} has {len(own)} in rotation {turn}, for "
            f"{len(windows)} window(s) of {stated or len(views)} views. Export the whole scan again."
        )
    return own.reshape(len(windows), len(views))


def _motion(rotation: Dataset, views: int) -> tuple[int, float]:
    direction = _DIRECTIONS.get("".join(words(rotation, "RotationDirection")))
    step = numbers(rotation, "AngularStep").sum() or numbers(rotation, "ScanArc").sum() / views
    if direction is None or step <= 0:
        raise InputError(
            "the Rotation Information Sequence (0054,0052) must give each rotation a Rotation Direction, "
            "CW or CC, and a positive Angular Step. Export the raw projections again."
        )
    return direction, step


def _start_angle(detector: Dataset, rotation: Dataset, earlier: Sequence[Sweep]) -> float:
    """The detector's own, moved on as far as the gantry has turned since then; or else the rotation's."""
    own, gantry = numbers(detector, "StartAngle"), numbers(rotation, "StartAngle")
    if not gantry.size and (earlier or not own.size):
        raise InputError("a rotation has no Start Angle (0054,0200). Export the raw projections again.")
    if not own.size:
        return gantry[0]
    return own[0] + (gantry[0] - numbers(earlier[0].rotation, "StartAngle")[0] if earlier else 0)


def _radii(sources: Sequence[Dataset], views: int, index: int, heads: int) -> Float[np.ndarray, " view"]:
    given = [numbers(source, "RadialPosition") for source in sources]
    radii = max(
        (values for values in given if values.any()), key=lambda values: len(values) > 1, default=None
    )
    if radii is None:
        raise InputError(
            "the orbit's radius, Radial Position (0018,1142), is missing or zero, and the collimator's blur "
            "depends on it. Export the projections with it, or add it, in mm, to the Rotation Information "
            "Sequence."
        )
    if len(radii) not in (1, views, heads * views) or radii.min() <= 0:
        raise InputError(
            f"the orbit needs one positive radius, or {views}, but Radial Position (0018,1142) has "
            f"{len(radii)} value(s), the least {radii.min():g}."
        )
    return np.resize(radii, (heads, views))[index]


def _are_apart(degrees: Sequence[float]) -> bool:
    return all(abs((a - b + 180) % 360 - 180) > 1 for a, b in itertools.combinations(degrees, 2))


def _head_offsets(group: Sequence[Sweep]) -> tuple[list[float], list[str]]:
    """Each head's angle from the first, where the file gives one start angle for all."""
    planes = [plane for sweep in group if (plane := _plane(sweep)) is not None]
    # A frame's rows and columns, as its detector sees them, have a normal that points into the patient.
    outwards = [np.cross(down, across) for across, down in planes]
    degrees = [float(np.degrees(np.arctan2(x, y))) for x, y, _ in outwards]
    if len(planes) == len(group) and _are_apart(degrees):
        return [round(angle - degrees[0], 2) for angle in degrees], []
    first = group[0].degrees
    if len(group) == 2 and len(first) > 1 and np.isclose(abs(first[1] - first[0]) * len(first), 180, atol=1):
        return [0, 180], ["Two heads share a start angle and turn by 180°, so they are taken as opposed."]
    raise InputError(
        f"the file does not say where each of its {len(group)} heads started. Give each item of the "
        "Detector Information Sequence its own Start Angle (0054,0200) or Image Orientation (0020,0037)."
    )


def _plane(sweep: Sweep) -> Float[np.ndarray, "2 3"] | None:
    """The directions across and down the head's first frame, if the file's could be a projection's."""
    cosines = numbers(sweep.detector, "ImageOrientationPatient")
    return cosines.reshape(2, 3) if len(cosines) == 6 and abs(cosines[5]) > _ALIGNED else None


def _outwards(sweep: Sweep) -> Float[np.ndarray, "3"]:
    angle = np.radians(sweep.degrees[0])
    return np.array([np.sin(angle), np.cos(angle), 0])


def _rightwards(sweep: Sweep) -> Float[np.ndarray, "3"]:
    """To the right, as the head sees an upright patient in its first view."""
    return np.cross([0, 0, 1], _outwards(sweep))


def _firsts(sweeps: Sequence[Sweep]) -> list[Sweep]:
    return [sweep for sweep in sweeps if sweep.stops[0] == 0]


def frame_signs(sweeps: Sequence[Sweep]) -> tuple[list[tuple[int, int]], list[str]]:
    """For each sweep, the steps across and down its frames that show the patient head up, unmirrored."""
    firsts, upright = _firsts(sweeps), [(1, 1)] * len(sweeps)
    planes = {sweep.head: plane for sweep in firsts if (plane := _plane(sweep)) is not None}
    assumed = "Each frame is taken to show the patient head up, as its detector sees them: {}."
    if not planes:
        return upright, [assumed.format("the file gives no orientation for it")]
    across = {s.head: planes[s.head][0] @ _rightwards(s) for s in firsts if s.head in planes}
    down = {head: -plane[1, 2] for head, plane in planes.items()}
    if min(*across.values(), *down.values()) > _ALIGNED:
        return upright, []
    # Writers fill in one orientation, mostly the coronal one, whatever the head and its start angle.
    filler = all(np.allclose(plane.ravel(), _CORONAL, atol=1e-3) for plane in planes.values()) or (
        len(planes) > 1 and np.ptp(list(planes.values()), axis=0).max() < 1e-3
    )
    if not filler and len(planes) == len(firsts) and min(map(abs, across.values())) > _ALIGNED:
        return [(int(np.sign(across[s.head])), int(np.sign(down[s.head]))) for s in sweeps], []
    if min(down.values()) < 0:
        raise InputError(
            "Image Orientation (0020,0037) puts the feet at the top, but does not fit the heads' start "
            "angles, so left and right are ambiguous. Give each head the orientation of its first frame."
        )
    return upright, [assumed.format("the file's Image Orientation does not fit its start angles")]


def centres(
    header: Dataset, sweeps: Sequence[Sweep], halves: Float[np.ndarray, "2"]
) -> tuple[list[tuple[float, ...]], list[str]]:
    """Where the middle of the field of view may be, in RAS. The nearest to x = y = 0 is first.

    `halves` are the distances from a frame's first pixel to its middle, down and across.
    """
    placed = [s for s in _firsts(sweeps) if len(numbers(s.detector, "ImagePositionPatient")) == 3]
    if not any(numbers(sweep.detector, "ImagePositionPatient").any() for sweep in placed):
        return [], []
    first, *others = [_readings(header, sweep, *halves) for sweep in placed]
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
    header: Dataset, sweep: Sweep, half_height: float, half_width: float
) -> dict[str, Float[np.ndarray, "3"]]:
    """The middle of the field of view under each meaning that writers give to Image Position.

    The standard makes it the first frame's first pixel, but gives a projection no depth.
    """
    position, plane = numbers(sweep.detector, "ImagePositionPatient"), _plane(sweep)
    across, down = (_rightwards(sweep), [0, 0, -1]) if plane is None else plane
    level = position + np.array([0, 0, half_height * np.sign(down[2])])
    readings = {}
    if position[1] == 0:  # Then heights may be measured from the table.
        height = _first_given("TableHeight", sweep.rotation, header)
        readings["above the table"] = level + height * np.array([*_upwards(header), 0])
        readings["above the table, as if supine"] = level + height * np.array([0, -1, 0])
    else:
        readings["corner of the volume"] = level + half_width * np.array([1, 1, 0])
    if position[:2].any():
        readings["frame through the axis"] = middle = level + half_width * across
        if abs(across @ _rightwards(sweep)) > _ALIGNED:
            readings["frame at the detector"] = middle - sweep.radii[0] * _outwards(sweep)
    return readings


def _upwards(header: Dataset) -> tuple[int, int]:
    orientation = item(header, "PatientOrientationCodeSequence", 1)
    modifier = item(orientation, "PatientOrientationModifierCodeSequence", 1)
    name = "".join(words(header, "PatientPosition") or words(modifier, "CodeValue"))
    return next((upwards for upwards, names in _UPWARDS.items() if name in names), (0, -1))
