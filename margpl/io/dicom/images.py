"""Images in DICOM: a series of slices, or one file of many frames.

ITK's series reader is not used: it stacks missing, doubled and gantry-tilted slices as if they were regular.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from jaxtyping import Float, Int

from margpl.errors import InputError
from margpl.io.dicom.files import find_series, open_dicom, reading
from margpl.io.frames import SWAP_LPS_RAS
from margpl.io.limits import require_sane_size

# Positions are rounded, at worst to 0.1 mm. A missing slice moves others by a third of a step or more.
_STEP_TOLERANCE = 0.15
# What may tell apart slices at one position, and the functional group that holds it in an enhanced file.
_REPEATS = {
    "echoes": [("EchoTime", ""), ("EchoNumbers", ""), ("EffectiveEchoTime", "MREchoSequence")],
    "times": [
        ("TemporalPositionIdentifier", ""),
        ("TemporalPositionIndex", "FrameContentSequence"),
        ("TriggerTime", ""),
        ("AcquisitionNumber", ""),
        ("FrameReferenceTime", ""),
    ],
    "kinds of image": [("ImageType", ""), ("FrameType", "MRImageFrameTypeSequence")],
}


class _Frame(NamedTuple):
    header: pydicom.FileDataset
    number: int

    def get(self, keyword: str, group: str, default: Any = None) -> Any:
        """An attribute of this frame, else of all frames, of the file, or of its detector (in NM)."""
        own = self.header.get("PerFrameFunctionalGroupsSequence")
        groups = [
            *([own[self.number]] if own else []),
            *self.header.get("SharedFunctionalGroupsSequence", ()),
        ]
        places = [item for each in [*groups, self.header] for item in each.get(group) or ()]
        places += [self.header, *self.header.get("DetectorInformationSequence", ())]
        return next((place.get(keyword) for place in places if place.get(keyword) not in (None, "")), default)

    def numbers(self, keyword: str, group: str, count: int) -> Float[np.ndarray, " count"]:
        values = np.array(self.get(keyword, group, ()), float).ravel()
        if values.size != count or not np.isfinite(values).all():
            raise InputError(
                f"{self.header.filename!s}: it has no valid {keyword}, so it has no place in the patient. "
                "Export the original series."
            )
        return values

    def steps(self) -> Float[np.ndarray, "2 3"]:
        """The moves to the next column and the next row. PixelSpacing lists them the other way round."""
        directions = self.numbers("ImageOrientationPatient", "PlaneOrientationSequence", 6).reshape(2, 3)
        return directions * self.numbers("PixelSpacing", "PixelMeasuresSequence", 2)[::-1, None]

    def spacing(self) -> float:
        thickness = self.get("SliceThickness", "PixelMeasuresSequence", np.nan)
        return float(self.get("SpacingBetweenSlices", "PixelMeasuresSequence") or thickness)

    def position(self, normal: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3"]:
        position = self.numbers("ImagePositionPatient", "PlanePositionSequence", 3)
        if "PerFrameFunctionalGroupsSequence" in self.header or _frame_count(self.header) == 1:
            return position
        # NM places only its first slice. The rest follow along the normal, or against it (PS3.3 C.8.4.15).
        slices = self.header.get("SliceVector")
        return position + normal * self.spacing() * (slices[self.number] - 1 if slices else self.number)

    def rescaled(self, stored: np.ndarray) -> np.ndarray:
        def term(name: str, default: float) -> float:
            real = self.get(f"RealWorldValue{name}", "RealWorldValueMappingSequence", default)
            return float(self.get(f"Rescale{name}", "PixelValueTransformationSequence", real))

        return stored * term("Slope", 1.0) + term("Intercept", 0.0)


def _frame_count(header: pydicom.Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _require_slices(header: pydicom.FileDataset) -> None:
    kinds = set(header.get("ImageType") or ())
    if header.get("Modality") == "NM" and kinds & {"TOMO", "GATED TOMO"}:
        problem = "this holds NM projections (TOMO), not an image. Give a reconstructed image."
    elif header.get("Modality") == "NM" and kinds & {"STATIC", "DYNAMIC", "GATED", "WHOLE BODY"}:
        problem = "this is a planar NM scan, not a volume. Give a reconstructed image."
    elif "MOSAIC" in kinds:
        problem = "this is a mosaic of slices. Convert it to NIfTI."
    elif header.get("SamplesPerPixel", 1) != 1 or header.get("PhotometricInterpretation") == "PALETTE COLOR":
        problem = "the voxels are colours, not grey levels. Export the original series."
    else:
        return
    raise InputError(f"{header.filename!s}: {problem}")


def _repeated(path: Path, one: _Frame, other: _Frame) -> InputError:
    for cause, attributes in _REPEATS.items():
        if any(one.get(*attribute) != other.get(*attribute) for attribute in attributes):
            return InputError(f"{path}: the series holds several {cause} at each position. Export only one.")
    if one.header is other.header:
        return InputError(f"{path}: its frames hold several volumes (times or gates). Export only one.")
    return InputError(
        f"{path}: slices are doubled: {one.header.filename!s} and {other.header.filename!s} lie at the same "
        "position. Keep one of each."
    )


def _stack(path: Path, frames: list[_Frame]) -> tuple[Int[np.ndarray, " frame"], Float[np.ndarray, "4 4"]]:
    """The order of the frames, and the affine in LPS. A tilted gantry gives a sheared one."""
    steps = np.array([frame.steps() for frame in frames])
    sizes = {(frame.header.Rows, frame.header.Columns) for frame in frames}
    if len(sizes) > 1 or np.ptp(steps, axis=0).max() > 1e-3 * np.abs(steps).max():
        raise InputError(f"{path}: the slices differ in size or orientation. Export one stack of slices.")
    normal = np.cross(*steps[0])
    if not normal.any():
        raise InputError(f"{path}: its PixelSpacing or ImageOrientationPatient is zero.")
    normal /= np.linalg.norm(normal)
    positions = np.array([frame.position(normal) for frame in frames])
    step = normal * frames[0].spacing()
    if np.isnan(positions).any() or (len(frames) == 1 and np.isnan(step).any()):
        raise InputError(f"{path}: it has neither SpacingBetweenSlices nor SliceThickness.")
    order = np.argsort(positions @ normal, kind="stable")
    if len(frames) > 1:
        gaps = np.diff(positions[order] @ normal)
        if gaps.min() < 0.01:
            raise _repeated(path, *(frames[k] for k in order[gaps.argmin() :][:2]))
        if frames[0].header is frames[-1].header and order[0] > order[-1]:
            order = order[::-1]  # One file keeps its own direction.
        step = (positions[order[-1]] - positions[order[0]]) / (len(frames) - 1)
        regular = positions[order[0]] + np.arange(len(frames))[:, None] * step
        if np.linalg.norm(positions[order] - regular, axis=1).max() > _STEP_TOLERANCE * gaps.mean():
            raise InputError(
                f"{path}: slices are missing or unevenly placed: they lie from {gaps.min():.3g} to "
                f"{gaps.max():.3g} mm apart. Export the whole series, or resample it to even slices."
            )
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps[0], step, positions[order[0]]])
    return order, affine


def read_dicom_image(path: Path) -> tuple[Float[np.ndarray, "x y z"], Float[np.ndarray, "4 4"]]:
    """The rescaled values [column, row, slice], and the affine in RAS mm."""
    with reading(path):
        headers = find_series(path)
        for header in headers:
            _require_slices(header)
        shape = (headers[0].Columns, headers[0].Rows, sum(map(_frame_count, headers)))
        require_sane_size(path, shape)
        frames = [_Frame(header, number) for header in headers for number in range(_frame_count(header))]
        order, affine = _stack(path, frames)
    values = np.empty(shape[::-1], np.float32)
    for frame, place in zip(frames, np.argsort(order), strict=True):
        file = Path(str(frame.header.filename))
        with reading(file):
            if frame.number == 0:
                stored = open_dicom(file, pixels=True).pixel_array.reshape(-1, *values.shape[1:])
            values[place] = frame.rescaled(stored[frame.number])
    return values.T, SWAP_LPS_RAS @ affine
