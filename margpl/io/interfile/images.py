"""Images in Interfile."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.interfile.data import read_data, write_interfile
from margpl.io.interfile.header import Header, read_header
from margpl.io.interfile.origin import holds_projections, identified
from margpl.io.interfile.patient import scanner_axes
from margpl.io.scans.writers import Overrides, Writer
from margpl.projectors.spect_geometry import HEAD_FIRST_SUPINE

_OFFSETS = [f"first pixel offset (mm) [{axis}]" for axis in (1, 2, 3)]
_TRANSVERSE = {
    "slice orientation": ("transverse", "transaxial", "axial", "unknown"),
    "oblique reconstruction": ("N", "no"),
    "gantry tilt angle (degrees)": ("0",),
    **{f"matrix axis label [{axis}]": (label,) for axis, label in enumerate("xyz", 1)},
}
_HEAD_FIRST_SUPINE = {
    "patient orientation": ("head_in", "unknown"),
    "patient rotation": ("supine", "unknown"),
}


def _lattice(header: Header) -> tuple[list[int], list[float]]:
    slices = header.first_of("matrix size [3]", "number of slices", "total number of images")
    shape = [header.count("matrix size [1]"), header.count("matrix size [2]"), header.count(slices, 1)]
    spacing = [header.length(f"scaling factor (mm/pixel) [{axis}]") for axis in (1, 2)]
    return shape, [*spacing, _slice_spacing(header, spacing[0], shape[2])]


def _default_offsets(header: Header, writer: Writer) -> Float[np.ndarray, "2 3"]:
    """The first pixel's place where the header gives none: by its writer's rule, and by the other rule.

    STIR puts the first slice's middle pixel at the origin, and others the middle of the image.
    """
    shape, spacing = map(np.array, _lattice(header))
    rules = np.array([-(shape - 1) / 2, -(shape // 2) * [1, 1, 0]]) * spacing
    return rules[::-1] if writer.name == "stir" else rules


def doubt_about_place(path: Path) -> Float[np.ndarray, "3"] | None:
    """How far the other rule would move an image that has no first pixel offset, in RAS mm."""
    header, writer = identified(read_header(path), Overrides())
    if any(map(header.has, _OFFSETS)):
        return None
    used, other = _default_offsets(header, writer)
    return np.array(scanner_axes(header)) @ (other - used)


def read_interfile_image(path: Path) -> tuple[np.ndarray, Float[np.ndarray, "4 4"]]:
    """An image's values [x, y, z] and affine."""
    header, writer = identified(read_header(path), Overrides())
    is_sinogram = header.says("data format", "sinogram") or header.count("number of dimensions", 3) > 3
    if holds_projections(header) or is_sinogram:
        raise header.error("this holds projections, not an image.")
    header.require_neutral(_TRANSVERSE, "Give transverse slices, or the image as DICOM or NIfTI.")
    if writer.follows_patient:
        header.require_neutral(
            _HEAD_FIRST_SUPINE,
            "XMedCon notes the patient's position, but not which way the slices run. Give the original.",
        )
    shape, spacing = _lattice(header)
    values = read_data(header, tuple(shape[::-1])).T
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = list(
        map(header.number, _OFFSETS, _default_offsets(header, writer)[0].tolist(), strict=True)
    )
    affine[:3] = np.array(scanner_axes(header)) @ affine[:3]
    return values, affine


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
    affine = np.diag([*np.diag(HEAD_FIRST_SUPINE), 1.0]) @ image.grid.affine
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
