"""What GE and Siemens keep in private attributes of their projections, as PyTomography reads them."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float
from pydicom import Dataset

from margpl.errors import InputError
from margpl.io.dicom.attributes import words
from margpl.io.dicom.orbit import Sweep
from margpl.io.frames import SWAP_LPS_RAS
from margpl.io.scans.writers import Writer
from margpl.projectors.spect_geometry import SpectGeometry

_CREATORS = {"ge": "GEMS_GENIE_1", "siemens": "SIEMENS MED NM"}
_SINGLE_HEAD_MODELS = ("615", "MPR", "MPS")


def _private(dataset: Dataset, writer: Writer, vendor: str, group: int, element: int) -> Any:
    """The value in the vendor's block. Anonymizers drop the blocks' names, and then it is the first."""
    if writer.name == "dicom":  # The user asked for the standard alone.
        return None
    creators = dataset.private_creators(group)
    if _CREATORS[vendor] in creators:
        block = dataset.private_block(group, _CREATORS[vendor])
        return block[element].value if element in block else None
    found = dataset.get((group, 0x1000 + element)) if writer.name == vendor and not creators else None
    return None if found is None else found.value


def _doubles(value: Any) -> Float[np.ndarray, " value"]:
    """A private attribute of unknown type comes as bytes."""
    if isinstance(value, bytes):
        is_text = b"\\" in value and not value.translate(None, b"0123456789+-.eE\\ ")
        return np.array(value.split(b"\\"), float) if is_text else np.frombuffer(value, "<f8")
    return np.array([] if value is None else value, float).ravel()


def pixel_scale(header: Dataset, writer: Writer) -> float:
    """GE's Pixel Scale (0011,103B), unless the standard's Rescale Slope is there."""
    scale = _doubles(_private(header, writer, "ge", 0x0011, 0x3B))
    return float(scale[0]) if scale.any() and not header.get("RescaleSlope") else 1.0


def radius_offsets(header: Dataset, writer: Writer, views: int) -> Float[np.ndarray, " view"]:
    """How far GE's heads moved in or out at each stored view: the last of its three Tomo View Offsets."""
    detectors = _private(header, writer, "ge", 0x0055, 0x22) or []
    given = [_doubles(_private(detector, writer, "ge", 0x0013, 0x1E)) for detector in detectors]
    offsets = given[0] if given and len(given[0]) == 3 * views else np.concatenate([[], *given])
    if not offsets.any():
        return np.zeros(views)
    if len(offsets) != 3 * views:
        raise InputError(
            f"GE's radii in (0055,1022) have {len(offsets)} values, not three for each of the {views} views. "
            "Give the radii, in mm, with --radius."
        )
    return offsets[2::3]


def merged_heads(header: Dataset, writer: Writer, sweeps: list[Sweep]) -> int:
    """How many heads took the views of a file that shows one: opposed over 360°, or at 90° over 180°."""
    degrees, model = sweeps[0].degrees, "".join(words(header, "ManufacturerModelName"))
    if len(sweeps) > 1 or len(degrees) % 2 or any(name in model for name in _SINGLE_HEAD_MODELS):
        return 1
    arc = abs(degrees[1] - degrees[0]) * len(degrees)
    return writer.heads_in_one if np.isclose(arc, [180, 360], atol=1).any() else 1


def in_frame_of_ct(
    header: Dataset, writer: Writer, geometry: SpectGeometry
) -> tuple[SpectGeometry, list[str]]:
    """The geometry moved by Siemens' matrix from the camera's frame to its CT's, (0043,1002)."""
    values = _doubles(_private(header, writer, "siemens", 0x0043, 0x02))
    if not values.any():
        return geometry, []
    matrix = SWAP_LPS_RAS @ np.resize(values, (4, 4)) @ SWAP_LPS_RAS
    turn = matrix[:3, :3]
    is_rigid = np.allclose(turn @ turn.T, np.eye(3), atol=1e-3) and np.linalg.det(turn) > 0
    if len(values) != 16 or not is_rigid or not np.allclose(matrix[3], [0, 0, 0, 1]):
        raise InputError(
            "Siemens' SPECT-to-CT matrix in (0043,1002) is not a rigid 4 × 4 matrix. Export the scan again."
        )
    places = [
        tuple((matrix @ [*place, 1])[:3].tolist())
        for place in filter(None, (geometry.centre, *geometry.other_centres))
    ]
    moved = dataclasses.replace(
        geometry,
        axes=tuple(map(tuple, (turn @ geometry.axes).tolist())),
        centre=places[0] if places else None,
        other_centres=tuple(places[1:]),
    )
    return moved, ["The scan is moved into its CT's frame by Siemens' matrix in (0043,1002)."]
