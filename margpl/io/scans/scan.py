"""A scan, whatever file it came from."""

import dataclasses
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Array, Float, Int
from scipy.ndimage import shift

from margpl.io.scans.writers import Writer
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect_geometry import SpectGeometry

if TYPE_CHECKING:
    from pydicom import Dataset

Geometry = SpectGeometry | PetGeometry


@dataclasses.dataclass(frozen=True, eq=False)
class Scan:
    """Projections [view, bin, row], or [view, bin] in 2D, and how they were taken. None means unknown.

    Attributes:
        scatter: The model's additive term: expected scatter, or the shift of precorrected data.
        energy_kev: The energy of the photons in the photopeak.
        seconds: How long each view, or every view, was counted.
        stops: Each view's place in time, from 0. Heads that count together share one. None: as stored.
        start: When the first view began, on the scanner's clock.
        half_life: In seconds.
        frame_of_reference: The DICOM UID of the frame in which `geometry` is placed.
        notes: What was assumed, in sentences for the user.
        header: The DICOM header without its pixels. It identifies the patient.
        writer: Whose conventions the file was read by.
        is_orientation_assumed: Whether `scan_projector` is to check the orientation against the counts.
    """

    counts: Float[Array | np.ndarray, "view *bins"]
    geometry: Geometry
    scatter: Float[Array | np.ndarray, "view *bins"] | None = None
    energy_kev: float | None = None
    seconds: Float[np.ndarray, " view"] | float | None = None
    stops: Int[np.ndarray, " view"] | None = None
    start: datetime | None = None
    half_life: float | None = None
    frame_of_reference: str | None = None
    notes: tuple[str, ...] = ()
    header: "Dataset | None" = dataclasses.field(default=None, repr=False)
    writer: Writer | None = None
    is_orientation_assumed: bool = False


def axis_centred(
    frames: Float[np.ndarray, "*frames column"], offset_in_pixels: float
) -> Float[np.ndarray, "*frames column"]:
    """Frames whose axis of rotation lay this far beyond their middle column, with the axis moved there."""
    return shift(frames, (*[0] * (frames.ndim - 1), -offset_in_pixels), order=1, mode="nearest")


def one_orbit(
    degrees: Float[np.ndarray, " view"], direction: int
) -> tuple[Int[np.ndarray, " view"], Float[np.ndarray, " view"]]:
    """The order that merges several heads' views into one turn in `direction` (±1), and its angles.

    The turn begins at the first view, or after the gap if the views leave one.

    >>> one_orbit(np.array([0.0, 45, 270, 315]), 1)[1].tolist()
    [-90.0, -45.0, 0.0, 45.0]
    """
    turns, travelled = np.divmod(direction * (degrees - degrees[0]) + 1e-6, 360)
    order = np.argsort(travelled.round(4), kind="stable")
    gaps = np.diff(travelled[order], prepend=travelled[order[-1]] - 360)
    first = gaps.argmax() if gaps.max() > 1.5 * gaps[0] else 0
    turns[order[first:]] += first > 0
    order = np.roll(order, -first)
    return order, (degrees - direction * 360 * turns)[order]
