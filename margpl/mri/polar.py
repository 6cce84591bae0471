"""Resampling an image along rays, and the filters that find edges in the result."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.geometry.image import Image, interpolate
from margpl.numerics import Scalar


def polar_samples(
    image: Image,
    centre: Float[Array, " dim"],
    directions: Float[np.ndarray, "direction dim"],
    radii: Float[Array, "direction sample"],
) -> Float[Array, "direction sample"]:
    """The image at these distances from `centre`. Rays that leave it keep the value at its border."""
    return interpolate(image.values, image.grid.lattice, centre + radii[..., None] * directions[:, None])[0]


def angular_smoothing(
    directions: Float[np.ndarray, "direction dim"], angle: Scalar
) -> Float[Array, "direction direction"]:
    """The matrix that averages over directions within about `angle` radians."""
    kernel = jnp.exp(jnp.asarray(directions @ directions.T - 1) / angle**2)
    kernel = jnp.where(kernel > 1e-6, kernel, 0)
    return kernel / kernel.sum(axis=1, keepdims=True)


def step_filter(positions: Float[np.ndarray, " sample"], width: Scalar) -> Float[Array, "sample sample"]:
    """The derivative of a Gaussian, scaled so that a profile times it is the height of a falling step."""
    ahead = jnp.asarray(positions[:, None] - positions) / width
    kernel = jnp.where(jnp.abs(ahead) < 5, jnp.abs(ahead) * jnp.exp(-0.5 * ahead**2), 0)
    before, after = kernel * (ahead < 0), kernel * (ahead > 0)
    whole = (before.sum(0) > 0) & (after.sum(0) > 0)
    return whole * (before / (before.sum(0) + 1e-12) - after / (after.sum(0) + 1e-12))
