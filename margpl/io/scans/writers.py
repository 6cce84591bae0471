"""Who wrote a file of projections, and what its numbers then mean. See docs/projections.md."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError

Format = Literal["Interfile", "DICOM"]


@dataclasses.dataclass(frozen=True)
class Writer:
    """One program's or vendor's conventions.

    Attributes:
        signature: Matches the keys that name an Interfile's origin, or DICOM's Manufacturer.
        meaning: The conventions, in words for the user.
        zero_degrees: Where `start angle := 0` is, in the angles of `SpectGeometry`: 0 above, 180 below.
        start_counts: Which way round the start angle is counted. "as it turns" is in the orbit's direction.
        follows_patient: Angles and axes are the patient's, so the patient's position changes neither.
        has_times: Whether the header's times are those of the scan.
        position: What Image Position means, if that is known.
        heads_in_one: How many heads' views it stores as one detector's.
    """

    name: str
    file_format: Format
    signature: str | None
    meaning: str
    zero_degrees: float = 180.0
    start_counts: Literal["CCW", "CW", "as it turns"] = "CCW"
    follows_patient: bool = False
    has_times: bool = True
    position: Literal["corner of the volume", "above the table"] | None = None
    heads_in_one: int = 1


_BELOW, _ABOVE = "angle 0 is below the table", "angle 0 is above the table"
WRITERS = {
    writer.name: writer
    for writer in (
        Writer("margpl", "Interfile", r"\bmargpl\b", f"{_BELOW}, as in STIR"),
        Writer("stir", "Interfile", r"\bstir", _BELOW),
        Writer(
            "xmedcon",
            "Interfile",
            r"medcon",
            "angle 0 is in front of the patient, however they lie",
            zero_degrees=0,
            start_counts="CW",
            follows_patient=True,
            has_times=False,
        ),
        Writer("simind", "Interfile", r"simind", _ABOVE, zero_degrees=0),
        Writer(
            "gate",
            "Interfile",
            r"\bgate\b",
            "the first head is taken to start above the table",
            zero_degrees=0,
            start_counts="as it turns",
        ),
        Writer("interfile", "Interfile", None, _ABOVE, zero_degrees=0, start_counts="as it turns"),
        Writer(
            "ge",
            "DICOM",
            r"^(ge\b|gems|general electric)",
            "Image Position is the corner of the volume, and any private radii and scale apply",
            position="corner of the volume",
            heads_in_one=2,
        ),
        Writer("siemens", "DICOM", r"siemens", "the axis is above the table", position="above the table"),
        Writer("dicom", "DICOM", None, "angles and positions are read by the standard"),
    )
}
_UNKNOWN = {
    "Interfile": Writer("unknown", "Interfile", None, f"{_BELOW}, as in STIR (in Interfile 3.3 it is above)"),
    "DICOM": dataclasses.replace(WRITERS["dicom"], name="unknown"),
}


@dataclasses.dataclass(frozen=True)
class Overrides:
    """What the user says in place of the file, as `read_projections` describes it."""

    writer: str | None = None
    radius: float | Sequence[float] | None = None
    heads: int | None = None

    def __post_init__(self) -> None:
        if self.writer is not None and self.writer not in WRITERS:
            raise InputError(f"The writer must be one of {', '.join(WRITERS)}, not '{self.writer}'.")
        if self.radius is not None and not all(0 < radius < math.inf for radius in np.ravel(self.radius)):
            raise InputError("The orbit's radius must be positive, in mm.")

    def writer_of(self, file_format: Format, origins: Sequence[str]) -> Writer:
        """The one that the user names, or else the one that the first telling text of `origins` names."""
        possible = [writer for writer in WRITERS.values() if writer.file_format == file_format]
        if self.writer is None:
            named = (
                w for text in origins for w in possible if w.signature and re.search(w.signature, text, re.I)
            )
            return next(named, _UNKNOWN[file_format])
        if WRITERS[self.writer] not in possible:
            names = ", ".join(writer.name for writer in possible)
            raise InputError(
                f"this is {file_format}, so --writer must be one of {names}, not '{self.writer}'."
            )
        return WRITERS[self.writer]

    def radii(self, views: int) -> Float[np.ndarray, " view"] | None:
        if self.radius is None:
            return None
        if np.size(self.radius) not in (1, views):
            raise InputError(f"--radius needs one value, or {views}, but has {np.size(self.radius)}.")
        return np.resize(np.asarray(self.radius, float), views)

    def stops(self, views: int) -> np.ndarray | None:
        """Each stored view's place in time, where the user says how many heads took them."""
        if self.heads is None:
            return None
        if self.heads < 1 or views % self.heads:
            raise InputError(f"its {views} views cannot be shared among {self.heads} heads (--heads).")
        return np.arange(views) % (views // self.heads)
