"""Resampling an image along rays, and the filters that find edges in the result."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.geometry.image import Image, interpolate
from margpl.mri.arrays import AnyArray, namespace
from margpl.numerics import Scalar
from margpl.pytrees import is_concrete

KERNEL_FLOOR = 1e-6  # Smaller weights are dropped, since denormal numbers are slow.
STEP_FILTER_REACH = 5  # In standard deviations.


def polar_samples(
    image: Image,
    centre: Float[AnyArray, "*outline dim"],
    directions: Float[np.ndarray, "direction dim"],
    radii: Float[AnyArray, "*outline direction sample"],
) -> Float[AnyArray, "*outline direction sample"]:
    """The image at these distances from `centre`. Rays that leave it keep the value at its border."""
    points = centre[..., None, None, :] + radii[..., None] * directions[:, None]
    if not is_concrete(image, points):
        return interpolate(image.values, image.grid.lattice, points)[0]
    indices = np.moveaxis(image.grid.to_indices(points), -1, 0)
    return ndimage.map_coordinates(np.asarray(image.values), indices, float, order=1, mode="nearest")


def angular_smoothing(
    directions: Float[np.ndarray, "direction dim"], angle: Scalar
) -> Float[AnyArray, "direction direction"]:
    """The matrix that averages over directions within about `angle` radians."""
    xp = namespace(angle)
    kernel = xp.exp((directions @ directions.T - 1) / angle**2)
    kernel = xp.where(kernel > KERNEL_FLOOR, kernel, 0)
    return kernel / kernel.sum(axis=1, keepdims=True)


def step_filter(positions: Float[np.ndarray, " sample"], width: float) -> Float[np.ndarray, "sample sample"]:
    """The derivative of a Gaussian, scaled so that a profile times it is the height of a falling step."""
    ahead = (positions[:, None] - positions) / width
    kernel = np.where(np.abs(ahead) < STEP_FILTER_REACH, np.abs(ahead) * np.exp(-0.5 * ahead**2), 0)
    before, after = kernel * (ahead < 0), kernel * (ahead > 0)
    has_both_sides = (before.sum(0) > 0) & (after.sum(0) > 0)
    return has_both_sides * (before / (before.sum(0) + 1e-12) - after / (after.sum(0) + 1e-12))
