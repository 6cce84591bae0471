"""Telling an image's format, without importing the libraries that read it."""

from pathlib import Path
from typing import Literal

from margpl.errors import InputError

Format = Literal["dicom", "interfile", "metaimage", "nifti", "nrrd"]

_ENDINGS: dict[Format, tuple[str, ...]] = {
    "nifti": (".nii", ".nii.gz", ".img", ".img.gz", ".hdr", ".hdr.gz", ".mgz", ".mgh"),
    "nrrd": (".nrrd", ".nhdr"),
    "metaimage": (".mha", ".mhd"),
}


def is_dicom(path: Path) -> bool:
    """DICOM files have any name. Most start with a mark, and old ones with an attribute of group 8."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(132)
    is_bare = start[:4] in (b"\x08\0\0\0", b"\x08\0\x05\0", b"\x08\0\x08\0", b"\x08\0\x12\0", b"\x08\0\x16\0")
    return start[128:] == b"DICM" or path.suffix.lower() == ".dcm" or (is_bare and b"1.2.840." in start)


def format_by_name(path: Path) -> Format | None:
    return next((name for name, endings in _ENDINGS.items() if path.name.lower().endswith(endings)), None)


def format_of(path: Path) -> Format:
    if not path.exists():
        raise InputError(f"{path}: there is no such file.")
    if path.is_dir() or is_dicom(path):
        return "dicom"
    with path.open("rb") as file:
        start = file.read(2**12)
    # Interfile's headers have any name, .hdr among them. NIfTI's begin with their length, in binary.
    named = format_by_name(path)
    if b":=" in start and (named is None or (path.suffix.lower() == ".hdr" and b"\0" not in start[:4])):
        return "interfile"
    if named is None:
        raise InputError(
            f"{path}: this is not NIfTI (.nii, .nii.gz, .img), MGH, MetaImage, NRRD, DICOM or an "
            "Interfile header."
        )
    return named
