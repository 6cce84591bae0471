"""How many knots an outline needs, and the error that is left when it has no more."""

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import DEFAULT_KNOTS, radial_matrix
from margpl.mri.arrays import AnyArray, namespace, ratio

# Few and modest, since each size compiles anew and a reconstruction's time grows with it.
KNOT_CHOICES = {2: (DEFAULT_KNOTS[2], 20, 32), 3: (DEFAULT_KNOTS[3], 66, 100)}
KNOT_COST = 3  # In χ². Above Akaike's 2, so that noise alone seldom buys more knots.
SIGNIFICANT_SDS = 4  # Of χ² above its mean. Noise alone goes so far in about one fit in 5,000.
RIDGE = 1e-6  # Relative to the mean weight of a knot. It settles those that no radius constrains.

Directional = Float[AnyArray, " direction"]


def chi_square(radii: Directional, precisions: Directional, ndim: int, knots: int) -> Float[AnyArray, ""]:
    """The χ² by which the nearest spline misses radii in evenly spread directions."""
    xp = namespace(radii, precisions)
    weights = xp.sqrt(precisions)
    basis, scores = weights[:, None] * radial_matrix(len(radii), ndim, knots), weights * radii
    gram = basis.T @ basis
    ridge = (RIDGE * xp.trace(gram) / knots + 1e-30) * np.eye(knots)
    return xp.sum((scores - basis @ xp.linalg.solve(gram + ridge, scores @ basis)) ** 2)


def best_knots(radii: Directional, precisions: Directional, ndim: int) -> int:
    return min(KNOT_CHOICES[ndim], key=lambda k: chi_square(radii, precisions, ndim, k) + KNOT_COST * k)


def lack_of_fit_variance(
    radii: Directional, precisions: Directional, ndim: int, knots: int
) -> Float[AnyArray, ""]:
    """The mean square, in mm², of shape too fine for the spline. It is zero where noise explains the χ²."""
    xp = namespace(radii, precisions)
    freedom = xp.maximum(xp.count_nonzero(precisions) - knots, 0)
    excess = chi_square(radii, precisions, ndim, knots) - freedom
    return xp.where(excess > SIGNIFICANT_SDS * xp.sqrt(2 * freedom), ratio(excess, precisions.sum()), 0)
