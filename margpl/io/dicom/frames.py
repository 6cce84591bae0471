"""The frames of a DICOM NM file: their counts, what each shows, and which way up. Sections are of PS3.3."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from pydicom import Dataset
from pydicom.pixels import get_decoder

from margpl.errors import InputError
from margpl.io.dicom.attributes import numbers, words
from margpl.io.dicom.orbit import Sweep, frame_signs
from margpl.io.limits import require_sane_size
from margpl.io.scans.scan import axis_centred


def rescaled_frames(path: Path, header: Dataset) -> Float[np.ndarray, "frame row column"]:
    """The rescaled pixels, which are then taken out of the header."""
    holders = [name for name in ("PixelData", "FloatPixelData", "DoubleFloatPixelData") if name in header]
    if not holders:
        raise InputError("the DICOM file has no pixels, so it may be truncated. Export it again.")
    shape = (int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns)
    require_sane_size(path, shape)
    syntax = header.file_meta.TransferSyntaxUID
    if not get_decoder(syntax).is_available:
        raise InputError(
            f"the frames are compressed as {syntax.name}. "
            "Install a decoder with `pip install 'pylibjpeg[all]' pyjpegls`, or export them uncompressed."
        )
    frames = header.pixel_array.reshape(shape).astype(np.float32)
    delattr(header, holders[0])
    slope, intercept = numbers(header, "RescaleSlope"), numbers(header, "RescaleIntercept")
    return frames * np.float32(slope.prod()) + np.float32(intercept.sum())


def frame_vectors(header: Dataset, frames: int) -> Int[np.ndarray, "4 frame"]:
    """Each frame's window, detector, rotation and view. A missing vector has the order of C.8.4.8.1.1."""
    names = ("EnergyWindow", "Detector", "Rotation")
    given = [numbers(header, f"{name}Vector") for name in (*names, "AngularView")]
    sizes = [
        len(set(vector)) or int(header.get(f"NumberOf{name}s") or 0) or 1
        for name, vector in zip(names, given, strict=False)
    ]
    if any(len(vector) not in (0, frames) for vector in given) or not 0 < math.prod(sizes) <= frames:
        raise InputError(f"the frame vectors do not describe the file's {frames} frames. Export it again.")
    nested = np.unravel_index(np.arange(frames), (*sizes, math.ceil(frames / math.prod(sizes))))
    vectors = [vector if vector.size else default + 1 for vector, default in zip(given, nested, strict=True)]
    if not given[3].size:  # Views then come in order, however windows and heads are interleaved.
        groups = np.unique(vectors[:3], axis=1, return_inverse=True)[1].ravel()
        vectors[3] = np.cumsum(groups[:, None] == np.unique(groups), axis=0)[np.arange(frames), groups]
    return np.array(vectors, int)


def upright_frames(
    header: Dataset, frames: Float[np.ndarray, "frame row column"], sweeps: Sequence[Sweep], bin_size: float
) -> tuple[Float[np.ndarray, "window view bin row"], list[str]]:
    """The frames as their detector sees the patient, head up, with the axis at the middle bin."""
    signs, notes = frame_signs(sweeps)
    parts = []
    for sweep, (across, down) in zip(sweeps, signs, strict=True):
        part, offset = frames[sweep.frames], numbers(sweep.detector, "CenterOfRotationOffset").sum()
        if offset and "COR" not in words(header, "CorrectedImage"):  # C.8.4.11.1.5
            part = axis_centred(part, offset / bin_size)
            notes.append(f"Head {sweep.head} is moved by its centre-of-rotation offset, {offset:g} mm.")
        parts.append(part[..., ::down, ::across].swapaxes(2, 3))
    return np.concatenate(parts, axis=1), notes
