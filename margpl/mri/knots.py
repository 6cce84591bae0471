"""How many knots an outline needs, and the error that is left when it has no more."""

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import DEFAULT_KNOTS, radial_matrix

# Few and modest, since each size compiles anew and a reconstruction's time grows with it.
KNOT_CHOICES = {2: (DEFAULT_KNOTS[2], 20, 32), 3: (DEFAULT_KNOTS[3], 66, 100)}
KNOT_COST = 3  # In χ². Above Akaike's 2, so that noise alone seldom buys more knots.


def shortfall(
    radii: Float[np.ndarray, " direction"], precisions: Float[np.ndarray, " direction"], ndim: int, knots: int
) -> float:
    """The χ² by which the nearest spline misses radii in evenly spread directions."""
    weights = np.sqrt(precisions)
    basis = weights[:, None] * radial_matrix(len(radii), ndim, knots)
    return float(np.sum((weights * radii - basis @ np.linalg.lstsq(basis, weights * radii)[0]) ** 2))


def best_knots(
    radii: Float[np.ndarray, " direction"], precisions: Float[np.ndarray, " direction"], ndim: int
) -> int:
    return min(KNOT_CHOICES[ndim], key=lambda k: shortfall(radii, precisions, ndim, k) + KNOT_COST * k)


def unfollowed_variance(
    radii: Float[np.ndarray, " direction"], precisions: Float[np.ndarray, " direction"], ndim: int, knots: int
) -> float:
    """The mean square, in mm², of shape too fine for the spline. It is zero where noise explains the χ²."""
    freedom = max(int(np.count_nonzero(precisions)) - knots, 0)
    excess = shortfall(radii, precisions, ndim, knots) - freedom
    return excess / precisions.sum() if excess > 4 * np.sqrt(2 * freedom) else 0.0
