"""Grey levels that vary along the boundary, as they do in real images but not in the paper's model."""

import numpy as np
from jaxtyping import Bool, Float

from margpl.mri.arrays import AnyArray, namespace, ratio

NEGLIGIBLE = 0.05  # As a share of the contrast.
RIDGE = 0.02  # Relative to the mean weight of a knot, for those with few voxels.
NOISE_ALLOWANCE = 3  # Times the sum of squares that the knots are expected to take from noise alone.


def shading(
    values: Float[AnyArray, " voxel"],
    sides: Bool[AnyArray, "side voxel"],
    basis: Float[AnyArray, "voxel knot"],
) -> Float[AnyArray, "side voxel"]:
    """How the grey level on each of the two sides departs from its mean, in each voxel's direction.

    A departure that noise explains is shrunk to exactly zero, which leaves the paper's model.
    """
    xp, knots = namespace(values, sides, basis), basis.shape[1]
    counts = sides.sum(axis=1)
    means = ratio(xp.sum(sides * values, axis=1), counts)
    centred = sides * (values - means[:, None])

    gram = (basis.T * sides[:, None]) @ basis
    ridge = (RIDGE * xp.trace(gram, axis1=1, axis2=2) / knots + 1e-6)[:, None, None] * np.eye(knots)
    fitted = xp.linalg.solve(gram + ridge, (centred @ basis)[..., None])[..., 0] @ basis.T

    noise_variance = ratio(xp.sum(sides * (centred - fitted) ** 2, axis=1), counts - knots)
    harmless = NOISE_ALLOWANCE * knots * noise_variance + counts * (NEGLIGIBLE * xp.ptp(means)) ** 2
    explained = xp.sum(sides * fitted**2, axis=1)
    return fitted * ratio(xp.maximum(explained - harmless, 0), explained)[:, None]
