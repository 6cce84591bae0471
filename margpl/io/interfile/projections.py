"""SPECT projections in Interfile."""

import contextlib
import dataclasses
import math
import re
from datetime import datetime
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.errors import InputError, about
from margpl.io.interfile.data import OFFSET_KEYS, read_data, write_interfile
from margpl.io.interfile.header import Header
from margpl.io.interfile.orbit import axis_offsets, degrees_of, direction, heads_of, radii_of
from margpl.io.interfile.origin import holds_projections, identified
from margpl.io.interfile.patient import position_keys, scanner_axes
from margpl.io.scans.scan import Scan, axis_centred, one_orbit
from margpl.io.scans.windows import Selection, Window, photopeak_scan, unless_corrected
from margpl.io.scans.writers import Overrides, Writer
from margpl.projectors.spect_geometry import HEAD_FIRST_SUPINE, SpectGeometry

_UPRIGHT = {
    "gantry tilt angle (degrees)": ("0",),
    "matrix axis label [1]": ("bin coordinate", "bin", "x"),
    "matrix axis label [2]": ("axial coordinate", "y", "z"),
}
_NUCLIDE_KEYS = ("isotope name", "isotope", "radionuclide name [1]", "Radionuclide")


def _require_projections(header: Header) -> None:
    if header.says("type of data", "PET"):
        raise header.error("this is PET data, but no sinogram in STIR's layout. Is it an image?")
    if header.says("type of data", "gated", "GSPECT"):
        raise header.error("'type of data' says that the scan is gated. Export the sum of its time windows.")
    if not holds_projections(header):
        if header.says("type of data", "static", "dynamic", "curve", "ROI"):
            raise header.error(
                f"'type of data' is {header.text('type of data')}. Export tomographic projections."
            )
        raise header.error("this is an image, not SPECT projections: it has no acquired views.")
    header.require_neutral(_UPRIGHT, "Export upright frames, with their bins first and then their rows.")


def read_interfile_projections(header: Header, selection: Selection, overrides: Overrides) -> Scan:
    """SPECT projections, stored by energy window, then head, then view."""
    _require_projections(header)
    with about(header.path):
        header, writer = identified(header, overrides)
        views, listed = (
            header.count("number of projections"),
            int(header.positive("number of energy windows") or 1),
        )
        heads = heads_of(header, views, listed)
        frames, notes = _frames(header, heads, views, listed)
        stored_degrees, more_notes = degrees_of(heads, views, writer)
        radii, stops = overrides.radii(len(stored_degrees)), overrides.stops(len(stored_degrees))
    if radii is None:
        radii = np.concatenate([radii_of(head, views, writer) for head in heads])
    order, degrees = one_orbit(stored_degrees, direction(heads[0]))
    geometry = SpectGeometry(
        angles=tuple(np.radians(degrees)),
        radii=tuple(radii[order]),
        bins=frames.shape[3],
        rows=frames.shape[2],
        bin_size=header.length("scaling factor (mm/pixel) [1]"),
        row_size=header.length("scaling factor (mm/pixel) [2]"),
        axes=HEAD_FIRST_SUPINE if writer.follows_patient else scanner_axes(header),
    )
    windows = [
        Window(index + 1, *(_window(header, index + 1) if len(frames) == listed else ("", ())), counts[order])
        for index, counts in enumerate(frames.swapaxes(2, 3))
    ]
    if stops is None:  # Heads count at the same time, even where the file has merged them.
        stops = np.arange(len(order)) % math.ceil(
            len(order) / (header.positive("number of detector heads") or 1)
        )
    is_corrected = [header.says(f"{name} corrected", "Y", "yes") for name in ("scatter", "decay")]
    selection, stops, last_notes = unless_corrected(selection, stops[order], *is_corrected)
    scan = photopeak_scan(
        header.path, windows, geometry, [header.text(k, "") for k in _NUCLIDE_KEYS], selection
    )
    seconds, start, time_notes = _times(header, heads, views, writer)
    return dataclasses.replace(
        scan,
        seconds=None if seconds is None else seconds[order],
        stops=stops,
        start=start,
        half_life=scan.half_life
        or header.positive("isotope gamma halflife (sec)", "radionuclide halflife (sec) [1]"),
        notes=(*scan.notes, *notes, *more_notes, *last_notes, *time_notes),
        writer=writer,
        is_orientation_assumed=overrides.writer is None,
    )


def _frames(
    header: Header, heads: list[Header], views: int, listed: int
) -> tuple[Float[np.ndarray, "window view row bin"], list[str]]:
    """The counts, with the axis of rotation at the middle bin."""
    total = header.positive("total number of images")
    stored = 1 if total == len(heads) * views else listed  # An export of one window may still list them all.
    # STIR's DICOM converter writes one data file, and for each window a header with its limits and offset.
    is_one_of_several = (
        listed == 1
        and total in (None, len(heads) * views)
        and bool(_window(header, 1)[1])
        and header.has(header.first_of(*OFFSET_KEYS))
        and (header.positive("number of detector heads") or 1) == len(heads)
    )
    shape = (stored, len(heads), views, header.count("matrix size [2]"), header.count("matrix size [1]"))
    frames, notes = read_data(header, shape, may_share_file=is_one_of_several), []
    for index, offset in enumerate(axis_offsets(header, heads)):
        if offset:
            frames[:, index] = axis_centred(
                frames[:, index], offset / header.length("scaling factor (mm/pixel) [1]")
            )
            notes.append(f"Head {index + 1} is moved by its centre-of-rotation offset, {offset:g} mm.")
    return frames.reshape(stored, -1, *shape[3:]), notes


def _window(header: Header, number: int) -> tuple[str, tuple[tuple[float, float], ...]]:
    """An energy window's name and ranges."""
    endings = [f"[{number}]", ""] if number == 1 else [f"[{number}]"]
    low, high = (
        header.positive(*(f"energy window {side} level {ending}" for ending in endings))
        for side in ("lower", "upper")
    )
    return header.text(f"energy window [{number}]", ""), ((low, high),) if low and high and low < high else ()


def _times(
    header: Header, heads: list[Header], views: int, writer: Writer
) -> tuple[Float[np.ndarray, " view"] | None, datetime | None, list[str]]:
    """Each stored view's seconds, and the scan's start."""
    if not writer.has_times:
        unused = "This writer's times are not the scan's. --seconds-per-view and --scan-start supply them."
        return None, None, [unused]
    seconds, start = [head.positive("time per projection (sec)") or 0.0 for head in heads], None
    with contextlib.suppress(ValueError):
        digits = re.findall(r"\d+", f"{header.text('study date')} {header.text('study time')}")
        start = datetime.strptime(" ".join(digits[:6]), "%Y %m %d %H %M %S")
    return np.repeat(seconds, views) if all(seconds) else None, start, []


def write_interfile_projections(path: str | Path, counts: ArrayLike, geometry: SpectGeometry) -> None:
    """Write an Interfile header, and beside it a data file ending in `.s`."""
    views = len(geometry.angles)
    steps = np.degrees(np.diff(np.unwrap(geometry.angles))) if views > 1 else np.array([360.0])
    position = position_keys(geometry.axes)
    if np.ptp(steps) > 1e-4 or not position:
        raise InputError("Interfile can hold only evenly spaced views of a supine or prone patient.")
    keys: dict[str, object] = {
        "originating system": "margpl",
        **position,
        "!number of projections": views,
        "!extent of rotation": f"{abs(steps.mean()) * views:.10g}",
        "process status": "acquired",
        "!matrix size [1]": geometry.bins,
        "!scaling factor (mm/pixel) [1]": geometry.bin_size,
        "!matrix size [2]": geometry.rows,
        "!scaling factor (mm/pixel) [2]": geometry.row_size,
        "!SPECT STUDY (acquired data)": "",
        "!direction of rotation": "CCW" if steps[0] > 0 else "CW",
        "start angle": f"{round(np.degrees(geometry.angles[0]) + 180, 8) % 360:.10g}",
    }
    if len(set(geometry.radii)) == 1:
        keys |= {"orbit": "Circular", "Radius": geometry.radii[0]}
    else:
        keys |= {"orbit": "Non-circular", "Radii": "{" + ", ".join(map(str, geometry.radii)) + "}"}
    counts = np.reshape(counts, (views, geometry.bins, geometry.rows)).transpose(0, 2, 1)
    write_interfile(Path(path), Path(path).with_suffix(".s"), keys, counts)
