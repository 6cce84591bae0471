"""How the patient lies in the scanner, whose axes are Interfile's, as in STIR."""

import numpy as np

from margpl.io.interfile.header import Header
from margpl.projectors.spect_geometry import Axes

# The signs that take the scanner's x, y and z to RAS.
_POSITIONS = {
    ("head_in", "supine"): (-1.0, -1.0, -1.0),
    ("head_in", "prone"): (1.0, 1.0, -1.0),
    ("feet_in", "supine"): (1.0, -1.0, 1.0),
    ("feet_in", "prone"): (-1.0, 1.0, 1.0),
}
# In radians. A camera's small turn against its CT is part of its position, which Interfile leaves out.
_GANTRY_ALIGNMENT = 0.05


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
        if np.allclose(np.diag(signs), axes, atol=_GANTRY_ALIGNMENT):
            return {"patient orientation": orientation, "patient rotation": rotation}
    return {}
