"""The axial half of the PET projector: from the pieces of a line, slice by slice, to its planes."""

import math

import numpy as np
from jaxtyping import Float

from margpl.projectors.pet_geometry import PetGeometry

# How far a sample may be misplaced along the axis (RMS), as a share of a slice plus its plane's own spread.
AXIAL_TOLERANCE = 0.1
PLACES_IN_A_PIECE = 3


def plane_means(geometry: PetGeometry, values: Float[np.ndarray, " pair"]) -> Float[np.ndarray, " plane"]:
    plane, _ = geometry.ring_pairs()
    return np.bincount(plane, values) / np.bincount(plane)


def pieces_needed(geometry: PetGeometry, reach: float, thickness: float) -> float:
    """Into how many pieces to cut the middle `reach` of each line, for slices of this thickness in mm."""
    rise = reach * np.diff(geometry.ring_pairs()[1], axis=0)[0]
    mean, mean_square = plane_means(geometry, rise), plane_means(geometry, rise**2)
    spread = math.sqrt(max(np.mean(mean_square - mean**2), 0) / 12)
    return math.sqrt(mean_square.mean() / 12) / (AXIAL_TOLERANCE * (thickness + spread))


def plane_matrix(
    geometry: PetGeometry, reach: float, pieces: int, first_z: float, z_step: float, slices: int
) -> tuple[Float[np.ndarray, "piece slice plane"], float]:
    """The mean over each plane's ring pairs, and the variance in slices² that interpolation adds to it.

    Where slices are thinner than planes, a line is given the width that it needs to miss none.
    """
    plane, (start, end) = geometry.ring_pairs()
    width = max(geometry.plane_spacing / abs(z_step) - 1, 0)
    sideways = width * _midpoints(math.ceil(2 * width - 1e-3) + 1)
    fractions = reach * _midpoints(pieces * PLACES_IN_A_PIECE).reshape(pieces, -1, 1, 1)
    weights = 1 / (np.bincount(plane)[plane] * PLACES_IN_A_PIECE * len(sideways))
    matrix, variance = np.zeros((pieces, slices + 2, geometry.planes), np.float32), 0.0
    for rows, fraction in zip(matrix, fractions, strict=True):
        place = ((start + end) / 2 + fraction * (end - start) - first_z) / z_step + sideways[:, None]
        below, beyond = np.divmod(place, 1)
        variance += np.sum(weights * beyond * (1 - beyond)) / (pieces * geometry.planes)
        for index, share in [(below, 1 - beyond), (below + 1, beyond)]:
            cells = (index.clip(-1, slices).astype(int) + 1) * geometry.planes + plane
            rows += np.bincount(cells.ravel(), (weights * share).ravel(), rows.size).reshape(rows.shape)
    return matrix[:, 1:-1], float(variance + sideways.var())


def _midpoints(count: int) -> Float[np.ndarray, " count"]:
    return (np.arange(count) + 0.5) / count - 0.5
