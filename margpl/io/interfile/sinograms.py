"""PET sinograms in STIR's Interfile."""

import math
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.errors import InputError, about
from margpl.io.interfile.data import read_data, write_interfile
from margpl.io.interfile.header import Header
from margpl.io.interfile.patient import position_keys, scanner_axes
from margpl.io.limits import require_sane_size
from margpl.projectors.pet_geometry import PetGeometry, Segment, mashing_angle

MOST_RINGS = 2048

_ORDER = "matrix axis label [3]"
_RINGS, _DETECTORS = "Number of rings", "Number of detectors per ring"
_DIAMETER, _DEPTH = "Inner ring diameter (cm)", "Average depth of interaction (cm)"
_SPACING, _BIN_SIZE, _OFFSET = "Distance between rings (cm)", "Default bin size (cm)", "View offset (degrees)"
_ARC_BIN_SIZE = "effective central bin size (cm)"
_SHAPE = "Scanner geometry (BlocksOnCylindrical/Cylindrical/Generic)"
_LEAST, _MOST = "minimum ring difference per segment", "maximum ring difference per segment"
_MOST_BINS, _USUAL_BINS = "Maximum number of non-arc-corrected bins", "Default number of arc-corrected bins"
# These change no line, but STIR compares them before it combines two sinograms.
_DESCRIPTION = (
    "Scanner type",
    _DEPTH,
    _BIN_SIZE,
    _MOST_BINS,
    _USUAL_BINS,
    "Energy resolution",
    "Reference energy (in keV)",
    "Number of detector layers",
    *(
        f"Number of {parts} in {direction} direction"
        for parts in ("blocks per bucket", "crystals per block", "crystals per singles unit")
        for direction in ("axial", "transaxial")
    ),
)


def is_sinogram(header: Header) -> bool:
    """Whether the header describes PET data other than an image, of a kind that can be read or not."""
    labels = " ".join(_labels(header))
    projected = "tangential" in labels or "segment" in labels or "sinogram" in labels
    return projected or header.says("data format", "sinogram") or header.has(_LEAST) or _is_list_mode(header)


def _labels(header: Header) -> list[str]:
    return [header.text(f"matrix axis label [{axis}]", "").lower() for axis in range(1, 6)]


def _is_list_mode(header: Header) -> bool:
    keys = ("type of data", "data format", "PET data type", "%SMS-MI header name space")
    words = " ".join(header.text(key, "") for key in keys).lower()
    return "list" in words or header.has("%total listmode word counts")


def read_sinogram(header: Header) -> tuple[Float[np.ndarray, "view *bins"], PetGeometry]:
    """A sinogram's values, which may be negative, and its geometry."""
    geometry = _geometry(header)
    stored = read_data(header, (geometry.views, geometry.bins, geometry.planes)).ravel()
    if not np.isfinite(stored).all():
        raise header.error(f"{np.sum(~np.isfinite(stored))} of the values are NaN or infinite.")
    counts = np.empty((geometry.views, geometry.bins, geometry.planes), np.float32)
    for block in _as_stored(counts, geometry):
        block[...], stored = stored[: block.size].reshape(block.shape), stored[block.size :]
    return counts.reshape(geometry.data_shape), geometry


def _as_stored(counts: Float[np.ndarray, "view bin plane"], geometry: PetGeometry) -> list[np.ndarray]:
    """A window on each segment, with its axes in the order that they have on disk."""
    ends = np.cumsum([segment.planes for segment in geometry.segments])
    order = (0, 2, 1) if _views_first(geometry) else (2, 0, 1)
    return [block.transpose(order) for block in np.split(counts, ends[:-1], axis=2)]


def _views_first(geometry: PetGeometry) -> bool:
    return dict(geometry.file_keys).get(_ORDER, "view") == "view"


def _refuse_other_kinds(header: Header) -> None:
    if _is_list_mode(header):
        raise header.error("this is list-mode data. Bin it into a sinogram, as STIR's lm_to_projdata does.")
    timing = [axis + 1 for axis, label in enumerate(_labels(header)) if "timing" in label or "tof" in label]
    sizes = ["%number of TOF time bins", *(f"matrix size [{axis}]" for axis in (*timing, 5))]
    if any(header.number(key, 1) > 1 for key in sizes):
        raise header.error("this is time-of-flight data. Sum its timing bins, as STIR's SSRB does.")
    if header.count("number of time frames", 1, least=0) > 1:
        raise header.error("this holds several time frames. Write the one to reconstruct to its own file.")
    if header.text(_SHAPE, "cylindrical").lower() != "cylindrical":
        raise header.error(f"the scanner's geometry is {header.text(_SHAPE)}, but must be Cylindrical.")
    if header.has("%SMS-MI header name space"):
        raise header.error(
            "this is a sinogram in Siemens' own layout. Have STIR write it again in its own, as stir_math -s "
            "does, after uncompressing it with Siemens' tools if '%compression' is on."
        )
    header.require_neutral({"gantry tilt angle (degrees)": ("0",)}, "margpl models only an upright gantry.")
    if not header.has(_LEAST):
        raise header.error(f"this is not a sinogram in STIR's layout: it has no '{_LEAST}'.")
    if missing := [key for key in (_RINGS, _DETECTORS, _DIAMETER, _DEPTH, _SPACING) if not header.has(key)]:
        raise header.error(
            f"the scanner '{header.text('originating system', 'unknown')}' is not described in full. "
            f"Add {', '.join(map(repr, missing))}, or write the file again with STIR, which adds them."
        )


def _whole_numbers(header: Header, key: str, count: int) -> list[int]:
    values = header.numbers(key)
    if len(values) != count or any(value % 1 for value in values):
        raise header.error(f"'{key}' must list a whole number for each of the {count} segments.")
    return list(map(int, values))


def _geometry(header: Header) -> PetGeometry:
    _refuse_other_kinds(header)
    header.choice("matrix axis label [1]", {"tangential coordinate": 1, "bin coordinate": 1})
    header.choice("matrix axis label [4]", {"segment": 4})
    view_axis = header.choice(_ORDER, {"view": 3, "axial coordinate": 2})
    header.choice("matrix axis label [2]", {"axial coordinate" if view_axis == 3 else "view": 2})
    views, bins = header.count(f"matrix size [{view_axis}]"), header.count("matrix size [1]")
    least, most, planes = (
        _whole_numbers(header, key, header.count("matrix size [4]"))
        for key in (_LEAST, _MOST, f"matrix size [{5 - view_axis}]")
    )
    require_sane_size(header.path, (views, bins, sum(planes)))
    rings, detectors = header.count(_RINGS), header.count(_DETECTORS)
    if rings > MOST_RINGS:
        raise header.error(f"the header claims {rings} rings. The limit is {MOST_RINGS}.")
    radius = 10 * (header.length(_DIAMETER) / 2 + header.number(_DEPTH))
    # Like STIR, take data to be arc-corrected unless the header lists the corrections without it.
    corrections = header.text("applied corrections", "arc correction").lower().replace(" ", "")
    arc_corrected = "arccorrect" in corrections
    if arc_corrected:
        bin_size = 10 * header.length(header.first_of(_ARC_BIN_SIZE, _BIN_SIZE))
    else:
        bin_size = 10 * max(header.number(_BIN_SIZE, 0.0), 0) or math.pi * radius / detectors
    kept = {key: header.text(key) for key in ("originating system", *_DESCRIPTION) if header.has(key)}
    ring_spacing, axes = 10 * header.length(_SPACING), scanner_axes(header)
    first_angle = math.radians(header.number(_OFFSET, 0.0)) + mashing_angle(detectors, views)
    with about(header.path):
        return PetGeometry(
            rings,
            detectors,
            radius,
            ring_spacing,
            views,
            bins,
            tuple(map(Segment, least, most, planes, strict=True)),
            bin_size,
            arc_corrected,
            first_angle,
            axes=axes,
            file_keys=(*kept.items(), (_ORDER, "view" if view_axis == 3 else "axial coordinate")),
        )


def write_sinogram(path: str | Path, counts: ArrayLike, geometry: PetGeometry) -> None:
    """Write a header, and beside it a data file ending in `.s`, in the layout that `geometry` was read in."""
    position = position_keys(geometry.axes)
    if geometry.bin_shift or not position:
        raise InputError("Interfile can hold only centred bins, of a supine or prone patient.")
    if np.shape(counts) != geometry.data_shape:
        raise InputError(f"The sinogram must have shape {geometry.data_shape}, not {np.shape(counts)}.")
    kept = dict(geometry.file_keys)
    least, most, planes = (
        "{" + ",".join(map(str, each)) + "}" for each in zip(*geometry.segments, strict=True)
    )
    middle = [("view", geometry.views), ("axial coordinate", planes)][:: 1 if _views_first(geometry) else -1]
    keys: dict[str, object] = {
        "!imaging modality": "PT",
        "!version of keys": "STIR6.0",
        "!type of data": "PET",
        "originating system": kept.get("originating system", "Userdefined"),
        **position,
        "!PET STUDY (General)": "",
        "!PET data type": "Emission",
        "applied corrections": "{arc correction}" if geometry.arc_corrected else "{None}",
        "number of dimensions": 4,
    }
    axes = [("segment", len(geometry.segments)), *middle, ("tangential coordinate", geometry.bins)]
    for axis, (label, size) in zip((4, 3, 2, 1), axes, strict=True):
        keys |= {f"matrix axis label [{axis}]": label, f"!matrix size [{axis}]": size}
    keys |= {_LEAST: least, _MOST: most, "Scanner parameters": ""}
    bin_size = f"{geometry.bin_size / 10:.10g}"
    keys |= {"Scanner type": "Userdefined", _DEPTH: 0, _BIN_SIZE: bin_size}
    keys |= {_MOST_BINS: geometry.bins, _USUAL_BINS: geometry.bins}
    keys |= {key: kept[key] for key in _DESCRIPTION if key in kept}
    offset = math.degrees(geometry.first_angle - mashing_angle(geometry.detectors, geometry.views))
    keys |= {
        _RINGS: geometry.rings,
        _DETECTORS: geometry.detectors,
        _DIAMETER: f"{geometry.radius / 5 - 2 * float(kept.get(_DEPTH, 0)):.10g}",
        _SPACING: f"{geometry.ring_spacing / 10:.10g}",
        _OFFSET: f"{round(offset, 9):.10g}",
        "End scanner parameters": "",
        **({_ARC_BIN_SIZE: bin_size} if geometry.arc_corrected else {}),
        "number of time frames": 1,
    }
    blocks = _as_stored(np.atleast_3d(np.asarray(counts)), geometry)
    write_interfile(Path(path), Path(path).with_suffix(".s"), keys, np.concatenate(blocks, axis=None))
