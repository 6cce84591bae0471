"""SPECT projections and images in Interfile. Their axes are the scanner's, as in STIR."""

import contextlib
import dataclasses
import math
import re
from datetime import datetime
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.interfile.header import Header, read_data, read_header, write_interfile
from margpl.io.scan import Scan, one_orbit
from margpl.io.windows import Selection, Window, photopeak_scan
from margpl.projectors.spect_geometry import Axes, SpectGeometry

# The signs that take the scanner's x, y and z to RAS.
_POSITIONS = {
    ("head_in", "supine"): (-1.0, -1.0, -1.0),
    ("head_in", "prone"): (1.0, 1.0, -1.0),
    ("feet_in", "supine"): (1.0, -1.0, 1.0),
    ("feet_in", "prone"): (-1.0, 1.0, 1.0),
}


def _scanner_signs(header: Header) -> tuple[float, float, float]:
    ends = {"head_in": "head_in", "feet_in": "feet_in", "unknown": "head_in"}
    sides = {"supine": "supine", "prone": "prone", "unknown": "supine"}
    return _POSITIONS[
        header.choice("patient orientation", ends, "unknown"),
        header.choice("patient rotation", sides, "unknown"),
    ]


def scanner_axes(header: Header) -> Axes:
    return tuple(map(tuple, np.diag(_scanner_signs(header)).tolist()))


def position_keys(axes: Axes) -> dict[str, str]:
    """The way back from `scanner_axes`. It is empty for a patient who is neither supine nor prone."""
    for (orientation, rotation), signs in _POSITIONS.items():
        if np.array_equal(np.diag(signs), axes):
            return {"patient orientation": orientation, "patient rotation": rotation}
    return {}


def _holds_projections(header: Header) -> bool:
    status = header.text("process status", "acquired").lower()
    return header.has("number of projections") and status != "reconstructed"


def read_interfile_projections(header: Header, selection: Selection) -> Scan:
    """SPECT projections, stored by energy window, then head, then view."""
    if header.text("type of data", "").lower() == "pet":
        raise header.error("this is PET data, but no sinogram in STIR's layout. Is it an image?")
    if not _holds_projections(header):
        raise header.error("this is an image, not SPECT projections: it has no acquired views.")
    heads, views = _heads(header), header.count("number of projections")
    bins, rows = header.count("matrix size [1]"), header.count("matrix size [2]")
    listed = int(_optional(header, "number of energy windows") or 1)
    # An export of one window may still list them all.
    stored = 1 if _optional(header, "total number of images") == len(heads) * views else listed
    counts = read_data(header, (stored, len(heads) * views, rows, bins)).swapaxes(2, 3)
    order, degrees = one_orbit(
        np.concatenate([_degrees(head, views) for head in heads]), _direction(heads[0])
    )
    geometry = SpectGeometry(
        angles=tuple(np.radians(degrees)),
        radii=tuple(np.concatenate([_radii(head, views) for head in heads])[order]),
        bins=bins,
        rows=rows,
        bin_size=header.length("scaling factor (mm/pixel) [1]"),
        row_size=header.length("scaling factor (mm/pixel) [2]"),
        axes=scanner_axes(header),
    )
    windows = [
        _window(header, index + 1, values[order]) if stored == listed else Window(1, "", (), values[order])
        for index, values in enumerate(counts)
    ]
    names = [header.text(key, "") for key in ("isotope name", "isotope", "radionuclide name [1]")]
    scan = photopeak_scan(header.path, windows, geometry, names, selection)
    half_life = _optional(header, "isotope gamma halflife (sec)", "radionuclide halflife (sec) [1]")
    seconds = [_optional(head, "time per projection (sec)") or 0.0 for head in heads]
    # Heads count at the same time, even where the file has merged them.
    stops = math.ceil(len(order) / (_optional(header, "number of detector heads") or 1))
    return dataclasses.replace(
        scan,
        seconds=np.repeat(seconds, views)[order] if all(seconds) else None,
        stops=order % stops,
        start=_start(header),
        half_life=scan.half_life or half_life,
    )


def _optional(header: Header, *synonyms: str) -> float | None:
    """A positive number. Writers put 0, −1 or a word for what they do not know."""
    with contextlib.suppress(InputError):
        return header.length(header.first_of(*synonyms))
    return None


def _heads(header: Header) -> list[Header]:
    """A header for each head that has views of its own. Keys that differ come once a head, in turn."""
    heads, starts = _optional(header, "number of detector heads"), header.entries.get("startangle", [])
    if not heads or len(starts) % heads or len(set(starts)) < 2:
        return [header]
    count = max(int(heads), 1)
    return [
        Header(header.path, {key: each[head::count] or each for key, each in header.entries.items()})
        for head in range(count)
    ]


def _direction(header: Header) -> int:
    return header.choice("direction of rotation", {"CCW": 1, "CW": -1})


def _degrees(header: Header, views: int) -> Float[np.ndarray, " view"]:
    extent = header.length("extent of rotation")

    def is_round(step: float) -> bool:
        return abs(step * 16 - round(step * 16)) < 1e-6

    # The extent usually leaves the end out. It is in (270° in 91 views) if only that gives a round step.
    includes_end = views > 1 and is_round(extent / (views - 1)) and not is_round(extent / views)
    step = extent / (views - 1 if includes_end and extent != 360 else views)
    return header.number("start angle") - 180 + _direction(header) * step * np.arange(views)


def _radii(header: Header, views: int) -> Float[np.ndarray, " view"]:
    radii = header.numbers("radii" if header.has("radii") else "radius")
    if len(radii) not in (1, views) or min(radii) <= 0:
        raise header.error(f"the orbit needs one positive radius, or {views}, but has {len(radii)} value(s).")
    return np.resize(radii, views)


def _window(header: Header, number: int, counts: Float[np.ndarray, "view bin row"]) -> Window:
    endings = [f"[{number}]", ""] if number == 1 else [f"[{number}]"]
    low, high = (
        _optional(header, *(f"energy window {side} level {ending}" for ending in endings))
        for side in ("lower", "upper")
    )
    ranges = ((low, high),) if low and high and low < high else ()
    return Window(number, header.text(f"energy window [{number}]", ""), ranges, counts)


def _start(header: Header) -> datetime | None:
    with contextlib.suppress(ValueError):
        digits = re.findall(r"\d+", f"{header.text('study date')} {header.text('study time')}")
        return datetime.strptime(" ".join(digits[:6]), "%Y %m %d %H %M %S")
    return None


def write_interfile_projections(path: str | Path, counts: ArrayLike, geometry: SpectGeometry) -> None:
    """Write an Interfile header, and beside it a data file ending in `.s`."""
    views = len(geometry.angles)
    steps = np.degrees(np.diff(np.unwrap(geometry.angles))) if views > 1 else np.array([360.0])
    position = position_keys(geometry.axes)
    if np.ptp(steps) > 1e-4 or not position:
        raise InputError("Interfile can hold only evenly spaced views of a supine or prone patient.")
    keys: dict[str, object] = {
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


def read_interfile_image(path: Path) -> tuple[np.ndarray, Float[np.ndarray, "4 4"]]:
    """An image's values [x, y, z] and affine. Without a first pixel offset it is centred on the origin."""
    header = read_header(path)
    if _holds_projections(header) or header.count("number of dimensions", 3) > 3:
        raise header.error("this holds projections, not an image.")
    slices = header.first_of("matrix size [3]", "number of slices", "total number of images")
    shape = [header.count("matrix size [1]"), header.count("matrix size [2]"), header.count(slices, 1)]
    values = read_data(header, tuple(shape[::-1])).T
    spacing = [header.length(f"scaling factor (mm/pixel) [{axis}]") for axis in (1, 2)]
    spacing.append(_slice_spacing(header, spacing[0], shape[2]))
    first = [
        header.number(f"first pixel offset (mm) [{axis + 1}]", -(shape[axis] - 1) / 2 * spacing[axis])
        for axis in range(3)
    ]
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = first
    return values, np.diag([*_scanner_signs(header), 1.0]) @ affine


def _slice_spacing(header: Header, pixel: float, slices: int) -> float:
    key = header.first_of(
        "scaling factor (mm/pixel) [3]",
        "centre-centre slice separation (pixels)",
        "center-center slice separation (pixels)",
        "slice thickness (pixels)",
    )
    if slices == 1 and not header.has(key):
        return pixel
    value = header.length(key)
    if "mm" in key or not np.isclose(value, pixel, rtol=1e-3):
        return value if "mm" in key else value * pixel
    # Some writers put the pixel size, in mm, under a key in pixels. Only a plain whole number may be meant.
    if header.text(key).isdigit() and value != 1:
        raise header.error(
            f"'{key}' may mean {value:g} mm or {value * pixel:g} mm. Add 'scaling factor (mm/pixel) [3]'."
        )
    return value


def write_interfile_image(path: Path, image: Image) -> None:
    """Write a header, and beside it a data file ending in `.v`, for a patient head first and supine."""
    affine = np.diag([*_POSITIONS["head_in", "supine"], 1.0]) @ image.grid.affine
    values = np.atleast_3d(np.asarray(image.values))
    order = np.abs(affine[:3, :3]).argmax(axis=1)
    values, steps = values.transpose(order), affine[:3, order]
    spacing = np.diag(steps)
    if not np.allclose(steps, np.diag(spacing), atol=1e-4):
        raise InputError(f"{path}: Interfile cannot hold an oblique image. Write NIfTI instead.")
    first = affine[:3, 3] + np.minimum(spacing, 0) * (np.array(values.shape) - 1)
    keys: dict[str, object] = {
        "!version of keys": "STIR6.0",
        "process status": "Reconstructed",
        "number of dimensions": 3,
    }
    for axis, label in enumerate("xyz"):
        keys[f"matrix axis label [{axis + 1}]"] = label
        keys[f"!matrix size [{axis + 1}]"] = values.shape[axis]
        keys[f"scaling factor (mm/pixel) [{axis + 1}]"] = abs(spacing[axis])
        keys[f"first pixel offset (mm) [{axis + 1}]"] = first[axis]
    write_interfile(path, path.with_suffix(".v"), keys, np.flip(values, tuple(np.flatnonzero(spacing < 0))).T)
