"""SPECT projections in a DICOM NM file of type TOMO. Section numbers are those of DICOM PS3.3."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from pydicom import Dataset
from pydicom.pixels import get_decoder
from pydicom.valuerep import DT
from scipy.ndimage import shift

from margpl.errors import InputError, about
from margpl.io.dicom.files import moment, open_dicom, reading
from margpl.io.dicom.orbit import Sweep, centres, frame_signs, item, items, numbers, sweeps_of, words
from margpl.io.limits import require_sane_size
from margpl.io.scan import Scan, one_orbit
from margpl.io.windows import Selection, Window, photopeak_scan
from margpl.projectors.spect_geometry import SpectGeometry

_OTHER_COLLIMATORS = {
    "PINH": "a pinhole collimator",
    "FANB": "a fan-beam collimator",
    "CONE": "a cone-beam collimator",
    "SLNT": "a slant-hole collimator",
    "ASTG": "an astigmatic collimator",
    "DIVG": "a diverging collimator",
    "NONE": "no collimator",
}
_MOST_TILT_DEGREES = 2.0


def only_tomo_file(folder: Path, files: Sequence[Path]) -> Path:
    """The one of a folder's DICOM files that holds projections."""

    def is_tomo(path: Path) -> bool:
        with reading(path):
            return "TOMO" in words(open_dicom(path), "ImageType")

    found = files if len(files) == 1 else list(filter(is_tomo, files))
    if len(found) != 1:
        names = "".join(f" {path.relative_to(folder)}," for path in found[:5]).rstrip(",")
        raise InputError(
            f"{folder}: the folder has {len(found)} DICOM files of SPECT projections{':' * bool(found)}"
            f"{names}. Give one file of type TOMO, or an Interfile header."
        )
    return found[0]


def read_nm_projections(path: Path, selection: Selection) -> Scan:
    with about(path), reading(path):
        header = open_dicom(path, pixels=True)
        _require_tomo(header)
        _require_parallel_holes(header)
        frames = _frames(path, header)
        vectors = _vectors(header, len(frames))
        sweeps, notes = sweeps_of(header, vectors)
        spacing = numbers(header, "PixelSpacing")
        if len(spacing) != 2 or spacing.min() <= 0:
            raise InputError("Pixel Spacing (0028,0030) must be two positive lengths.")
        counts, more_notes = _upright(header, frames, sweeps, spacing[1])
        places, place_notes = centres(header, sweeps, (np.array(frames.shape[1:]) - 1) / 2 * spacing)
        notes += more_notes + place_notes

        order, degrees = one_orbit(np.concatenate([sweep.degrees for sweep in sweeps]), sweeps[0].direction)

        def merged(values: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(values)[order]

        # DICOM's angles are the patient's, so one scanner frame serves every patient position.
        geometry = SpectGeometry(
            angles=tuple(np.radians(degrees - 180)),
            radii=tuple(merged([sweep.radii for sweep in sweeps])),
            bins=frames.shape[2],
            rows=frames.shape[1],
            bin_size=float(spacing[1]),
            row_size=float(spacing[0]),
            centre=places[0] if places else None,
            other_centres=tuple(places[1:]),
        )
        windows = [
            _window(header, int(number), counts[index, order])
            for index, number in enumerate(np.unique(vectors[0]))
        ]
        corrected, stops = words(header, "CorrectedImage"), merged([sweep.stops for sweep in sweeps])
        if "SCAT" in corrected and selection.scatter == "auto":
            selection = selection._replace(scatter="none")
            notes.append("The file is already corrected for scatter, so none is estimated.")
        if "DECY" in corrected:
            stops = np.zeros_like(stops)
            notes.append("The file is already corrected for decay, which is taken to be to the scan's start.")
        drugs = items(header, "RadiopharmaceuticalInformationSequence")
        scan = photopeak_scan(path, windows, geometry, _nuclide_names(drugs), selection)
        seconds = merged([np.full(len(sweep.degrees), sweep.seconds) for sweep in sweeps])
        half_lives = {value for drug in drugs for value in numbers(drug, "RadionuclideHalfLife") if value > 0}
        return dataclasses.replace(
            scan,
            seconds=seconds if seconds.min() > 0 else None,
            stops=stops,
            start=_start(header),
            half_life=scan.half_life or (float(*half_lives) if len(half_lives) == 1 else None),
            frame_of_reference=str(header.get("FrameOfReferenceUID") or "") or None,
            notes=(*scan.notes, *dict.fromkeys(notes)),
            header=header,
        )


def _require_tomo(header: Dataset) -> None:
    remedy = "Export the raw projections: modality NM, image type TOMO."
    modality, kind = words(header, "Modality"), words(header, "ImageType")[2:]
    if modality not in ([], ["NM"], ["ST"], ["OT"]):
        raise InputError(f"this is DICOM of modality {modality[0]}, not SPECT projections. {remedy}")
    if any(word.startswith("RECON") for word in kind) or (not kind and "SliceVector" in header):
        raise InputError(f"this is a reconstructed image (RECON TOMO), not projections. {remedy}")
    if "GATED TOMO" in kind or len(set(numbers(header, "TimeSlotVector"))) > 1:
        raise InputError("these projections are gated (GATED TOMO). Export the sum of their time slots.")
    if kind[:1] not in ([], ["TOMO"]) or "TRANSMISSION" in kind:
        raise InputError(f"this is an image of type {' '.join(kind)}, not emission projections. {remedy}")


def _require_parallel_holes(header: Dataset) -> None:
    for detector in [header, *items(header, "DetectorInformationSequence")]:
        kind = "".join(words(detector, "CollimatorType"))[:4]
        name = "".join(filter(str.isalpha, "".join(words(detector, "CollimatorGridName"))))
        other = _OTHER_COLLIMATORS.get(kind)
        if other is None and kind != "PARA":
            named = [_OTHER_COLLIMATORS[code] for code in ("PINH", "FANB", "CONE") if code in name]
            focused = ["a focusing collimator"] * bool(numbers(detector, "FocalDistance").any())
            other = next(iter(named + focused), None)
        if other:
            raise InputError(
                f"the scan was taken with {other}, and margpl models only parallel holes. "
                "Use a scan with a parallel-hole collimator."
            )
        if np.any(np.abs(tilt := numbers(detector, "GantryDetectorTilt")) > _MOST_TILT_DEGREES):
            raise InputError(
                f"a detector is tilted by {tilt[0]:g}°, and margpl models only ones parallel to the axis."
            )


def _frames(path: Path, header: Dataset) -> Float[np.ndarray, "frame row column"]:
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


def _vectors(header: Dataset, frames: int) -> Int[np.ndarray, "4 frame"]:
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


def _upright(
    header: Dataset, frames: Float[np.ndarray, "frame row column"], sweeps: Sequence[Sweep], bin_size: float
) -> tuple[Float[np.ndarray, "window view bin row"], list[str]]:
    """The frames as their detector sees the patient, head up, with the axis at the middle bin."""
    signs, notes = frame_signs(sweeps)
    parts = []
    for sweep, (across, down) in zip(sweeps, signs, strict=True):
        part, offset = frames[sweep.frames], numbers(sweep.detector, "CenterOfRotationOffset").sum()
        if offset and "COR" not in words(header, "CorrectedImage"):  # C.8.4.11.1.5
            part = shift(part, (0, 0, 0, -offset / bin_size), order=1, mode="nearest")
            notes.append(f"Head {sweep.head} is moved by its centre-of-rotation offset, {offset:g} mm.")
        if numbers(sweep.detector, "ZoomCenter").any():
            notes.append("The zoom is off centre. The axis is still taken to be in the middle of each frame.")
        parts.append(part[..., ::down, ::across].swapaxes(2, 3))
    return np.concatenate(parts, axis=1), notes


def _window(header: Dataset, number: int, counts: Float[np.ndarray, "view bin row"]) -> Window:
    window = item(header, "EnergyWindowInformationSequence", number)
    limits = (
        [*numbers(each, "EnergyWindowLowerLimit"), *numbers(each, "EnergyWindowUpperLimit")]
        for each in items(window, "EnergyWindowRangeSequence")
    )
    ranges = tuple(
        (float(pair[0]), float(pair[1])) for pair in limits if len(pair) == 2 and pair[0] < pair[1]
    )
    return Window(number, str(window.get("EnergyWindowName") or ""), ranges, counts)


def _nuclide_names(drugs: Sequence[Dataset]) -> list[str]:
    codes = [code for drug in drugs for code in items(drug, "RadionuclideCodeSequence")]
    names = [word for code in codes for key in ("CodeValue", "CodeMeaning") for word in words(code, key)]
    return names + [word for drug in drugs for word in words(drug, "Radiopharmaceutical")]


def _start(header: Dataset) -> datetime | None:
    """Only the acquisition's own time will do: a series or a study may begin long before."""
    date = header.get("AcquisitionDate") or header.get("SeriesDate") or header.get("StudyDate")
    if date and (time := header.get("AcquisitionTime")):
        return moment(date, time)
    with contextlib.suppress(ValueError):
        if both := header.get("AcquisitionDateTime"):
            return datetime.combine(DT(both).date(), DT(both).time())
    return None
