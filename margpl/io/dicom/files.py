"""Opening DICOM files, and finding those that belong together."""

import contextlib
import struct
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.uid import UID, ImplicitVRLittleEndian
from pydicom.valuerep import DA, TM

from margpl.errors import InputError
from margpl.io.formats import is_dicom

# pydicom has no exception of its own for a damaged file, and parses each value only when it is used.
_DAMAGE = (
    *(InvalidDicomError, BytesLengthException, struct.error, zlib.error, EOFError, OSError),
    *(AttributeError, LookupError, OverflowError, RuntimeError, TypeError, ValueError),
)
_UNDEFINED_LENGTH = 0xFFFFFFFF


@contextlib.contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Inside, damage becomes an `InputError`, and the small faults that most real files have pass quietly."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: this DICOM is truncated, damaged or unsupported ({cause}).") from error


def open_dicom(path: Path, pixels: bool = False) -> pydicom.FileDataset:
    with reading(path):
        dataset = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
        if not dataset:
            raise EOFError("it holds no attributes")
        last = dataset.get_item(max(dataset.keys()))
        if isinstance(last, RawDataElement) and len(last.value or b"") < last.length < _UNDEFINED_LENGTH:
            raise EOFError("it ends inside an attribute")
        if "TransferSyntaxUID" not in dataset.file_meta:
            dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
        return dataset


def moment(date: str | None, time: str | None) -> datetime | None:
    """None if either is missing or malformed. Anonymizers leave dates such as 00000000."""
    try:
        return datetime.combine(DA(str(date)), TM(str(time).replace(":", "")))
    except TypeError, ValueError:
        return None


def _headers(paths: Iterator[Path]) -> list[pydicom.FileDataset]:
    return [open_dicom(path) for path in sorted(paths) if not path.name.startswith(".") and is_dicom(path)]


def _is_slices(header: pydicom.FileDataset) -> bool:
    """Whether it is a scanner's image, and not a scout view, screenshot, dose or segmentation."""
    kind = UID(header.file_meta.get("MediaStorageSOPClassUID", "")).name
    if "Image Storage" in kind and "Rows" not in header:
        raise InputError(f"{header.filename!s}: the file is truncated: it ends before its pixels.")
    return (
        "Rows" in header
        and header.get("Modality") not in ("RTDOSE", "SEG")
        and "LOCALIZER" not in (header.get("ImageType") or ())
        and ("Secondary Capture" not in kind or "ImagePositionPatient" in header)
    )


def find_series(path: Path) -> list[pydicom.FileDataset]:
    """The headers of the one image in a folder, or of the image that a file is part of."""
    if path.is_dir():
        series = defaultdict(list)
        for header in filter(_is_slices, _headers(path.rglob("*"))):
            series[header.get("SeriesInstanceUID")].append(header)
        if len(series) > 1:
            listed = "; ".join(
                f"{first.get('Modality', '')} {first.get('SeriesDescription', '')!r} in {first.filename!s}"
                for first, *_ in series.values()
            )
            raise InputError(
                f"{path}: it holds {len(series)} series ({listed}). Give a file of the one meant."
            )
        if not series:
            raise InputError(f"{path}: there are no DICOM images in this folder.")
        return series.popitem()[1]
    given = open_dicom(path)
    if not _is_slices(given):
        kind = UID(given.get("SOPClassUID", "no known class")).name
        raise InputError(
            f"{path}: this DICOM {given.get('Modality', 'file')} ({kind}) is not a scan's slice or volume. "
            "Give the image's series, or export it as NIfTI or NRRD."
        )
    if int(given.get("NumberOfFrames") or 1) > 1:
        return [given]
    series_id = given.get("SeriesInstanceUID")
    beside = _headers(other for other in path.parent.iterdir() if other != path)
    return [
        given,
        *(h for h in beside if h.get("SeriesInstanceUID", series_id) == series_id and _is_slices(h)),
    ]


def find_drawing(path: Path) -> pydicom.FileDataset | None:
    """The RTSTRUCT or SEG that is this file, or the only one in this folder."""
    headers = _headers(path.rglob("*")) if path.is_dir() else [open_dicom(path)]
    found = [header for header in headers if header.get("Modality") in ("RTSTRUCT", "SEG")]
    # Beside an RTSTRUCT, a SEG is taken only by its own name.
    found = [header for header in found if header.Modality == "RTSTRUCT"] or found
    if len(found) > 1:
        listed = ", ".join(str(header.filename) for header in found)
        raise InputError(f"{path}: it holds several {found[0].Modality}s ({listed}). Give the one meant.")
    return found[0] if found else None


def read_frame_of_reference(path: Path) -> str | None:
    with reading(path):
        if path.is_dir() and any(map(_is_slices, _headers(path.rglob("*")))):
            header = find_series(path)[0]
        else:
            header = find_drawing(path) or (find_series(path)[0] if path.is_dir() else open_dicom(path))
        frames = {
            roi.get("ReferencedFrameOfReferenceUID") for roi in header.get("StructureSetROISequence", ())
        }
        frames = set(filter(None, frames)) or {header.get("FrameOfReferenceUID")}
        if len(frames) > 1:
            raise InputError(f"{path}: its regions lie in several frames of reference. Export those of one.")
        return str(frames.pop() or "") or None
