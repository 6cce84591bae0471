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

from margpl.errors import InputError
from margpl.io.dicom.attributes import first_given, item, items, numbers, words

_DIRECTIONS = {"CC": 1, "CCW": 1, "CW": -1}
ALIGNED = np.cos(np.radians(10))
_CORONAL = (1, 0, 0, 0, 0, -1)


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


def sweeps_of(
    header: Dataset, vectors: Int[np.ndarray, "4 frame"], has_radii: bool
) -> tuple[list[Sweep], list[str]]:
    """Every head's every rotation, in order of time, from each frame's window, head, rotation and view.

    Without `has_radii`, the file's radii are not read, and are NaN.
    """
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
            radii = (
                _radii(sources, views, heads.index(head), len(heads)) if has_radii else np.full(views, np.nan)
            )
            stops = sum(len(sweep.stops) for sweep in earlier) + np.arange(views)
            seconds = (first_given("ActualFrameDuration", rotation, header) or 0) / 1000
            group.append(Sweep(head, detector, rotation, frames, direction, degrees, radii, stops, seconds))
        if not _are_apart([sweep.degrees[0] for sweep in group]):
            offsets, note = _head_offsets(group)
            group = [s._replace(degrees=s.degrees + offset) for s, offset in zip(group, offsets, strict=True)]
            notes += note
        sweeps += group
    for keyword in ("TableTraverse", "TableHeight"):
        places = np.concatenate([numbers(sweep.rotation, keyword) for sweep in sweeps])
        if places.size and np.ptp(places) > 1:
            raise InputError(
                f"the table moves between rotations ({keyword}). Export each bed position by itself."
            )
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
            "depends on it. Give it, in mm, with --radius."
        )
    if len(radii) not in (1, views, heads * views) or radii.min() <= 0:
        raise InputError(
            f"the orbit needs one positive radius, or {views}, but Radial Position (0018,1142) has "
            f"{len(radii)} value(s), the least {radii.min():g}. Give it, in mm, with --radius."
        )
    return np.resize(radii, (heads, views))[index]


def _are_apart(degrees: Sequence[float]) -> bool:
    return all(abs((a - b + 180) % 360 - 180) > 1 for a, b in itertools.combinations(degrees, 2))


def _head_offsets(group: Sequence[Sweep]) -> tuple[list[float], list[str]]:
    """Each head's angle from the first, where the file gives one start angle for all."""
    planes = [plane for sweep in group if (plane := plane_of(sweep)) is not None]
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


def plane_of(sweep: Sweep) -> Float[np.ndarray, "2 3"] | None:
    """The directions across and down the head's first frame, if the file's could be a projection's."""
    cosines = numbers(sweep.detector, "ImageOrientationPatient")
    return cosines.reshape(2, 3) if len(cosines) == 6 and abs(cosines[5]) > ALIGNED else None


def outwards_of(sweep: Sweep) -> Float[np.ndarray, "3"]:
    angle = np.radians(sweep.degrees[0])
    return np.array([np.sin(angle), np.cos(angle), 0])


def rightwards_of(sweep: Sweep) -> Float[np.ndarray, "3"]:
    """To the right, as the head sees an upright patient in its first view."""
    return np.cross([0, 0, 1], outwards_of(sweep))


def first_sweeps(sweeps: Sequence[Sweep]) -> list[Sweep]:
    return [sweep for sweep in sweeps if sweep.stops[0] == 0]


def frame_signs(sweeps: Sequence[Sweep]) -> tuple[list[tuple[int, int]], list[str]]:
    """For each sweep, the steps across and down its frames that show the patient head up, unmirrored."""
    firsts, upright = first_sweeps(sweeps), [(1, 1)] * len(sweeps)
    planes = {sweep.head: plane for sweep in firsts if (plane := plane_of(sweep)) is not None}
    assumed = "Each frame is taken to show the patient head up, as its detector sees them: {}."
    if not planes:
        return upright, [assumed.format("the file gives no orientation for it")]
    across = {s.head: planes[s.head][0] @ rightwards_of(s) for s in firsts if s.head in planes}
    down = {head: -plane[1, 2] for head, plane in planes.items()}
    if min(*across.values(), *down.values()) > ALIGNED:
        return upright, []
    # Writers fill in one orientation, mostly the coronal one, whatever the head and its start angle.
    filler = all(np.allclose(plane.ravel(), _CORONAL, atol=1e-3) for plane in planes.values()) or (
        len(planes) > 1 and np.ptp(list(planes.values()), axis=0).max() < 1e-3
    )
    if not filler and len(planes) == len(firsts) and min(map(abs, across.values())) > ALIGNED:
        return [(int(np.sign(across[s.head])), int(np.sign(down[s.head]))) for s in sweeps], []
    if min(down.values()) < 0:
        raise InputError(
            "Image Orientation (0020,0037) puts the feet at the top, but does not fit the heads' start "
            "angles, so left and right are ambiguous. Give each head the orientation of its first frame."
        )
    return upright, [assumed.format("the file's Image Orientation does not fit its start angles")]
