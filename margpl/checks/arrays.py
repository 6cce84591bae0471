"""The layout in which the checks hold projections, and division that is safe where nothing is expected."""

import numpy as np
from jaxtyping import Float

Cube = Float[np.ndarray, "view column row"]


def as_cube(data: np.ndarray) -> Cube:
    """Further axes are merged into the rows. Data with one axis are the columns of a single view."""
    return data.reshape(*data.shape[:2], -1) if data.ndim > 1 else data.reshape(1, -1, 1)


def ratio(top: np.ndarray | np.number | float, bottom: np.ndarray | np.number | float) -> np.ndarray:
    """top / bottom where bottom is positive, and zero elsewhere."""
    return top / np.where(bottom > 0, bottom, np.inf)
