"""Reading projections, in the format that the file's content shows."""

import math
from pathlib import Path

from margpl.errors import InputError
from margpl.io.interfile import read_interfile_projections
from margpl.io.scan import Scan
from margpl.io.windows import SCATTER_METHODS, Selection


def read_projections(
    path: str | Path, *, window: int | None = None, scatter: str = "auto", dew_weight: float | None = None
) -> Scan:
    """Read SPECT projections, with the heads merged into one orbit.

    Args:
        path: An Interfile header, a DICOM NM file, or a folder with one DICOM file of projections in it.
        window: The photopeak's number in the file, from 1. Needed only if several windows could be it.
        scatter: "tew" or "dew" for the triple- or dual-energy-window estimate, "none", or "auto" for
            the best that the file's windows allow.
        dew_weight: Estimate scatter as this multiple of the lower window's counts. Default: half the
            photopeak's width over the lower window's.
    """
    path, selection = Path(path), Selection(window, scatter, dew_weight)
    if scatter not in SCATTER_METHODS:
        raise InputError(f"The scatter method must be one of {', '.join(SCATTER_METHODS)}, not '{scatter}'.")
    if dew_weight is not None and not (0 < dew_weight < math.inf and scatter in ("auto", "dew")):
        raise InputError("The dual-window weight must be positive, and goes with the scatter method 'dew'.")
    if path.is_file() and not _is_dicom(path):
        return read_interfile_projections(path, selection)
    if not path.exists():
        raise InputError(f"{path}: there is no such file.")
    from margpl.io.dicom_nm import only_tomo_file, read_nm_projections  # pydicom is slow to import.

    if path.is_dir():
        path = only_tomo_file(path, [file for file in sorted(path.rglob("*")) if _is_dicom(file)])
    return read_nm_projections(path, selection)


def _is_dicom(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(132)
    # Without the preamble, a file begins with a tag of group 2 or 8.
    return start[128:] == b"DICM" or start[:2] in (b"\x02\x00", b"\x08\x00")
