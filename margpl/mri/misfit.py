"""How far an image is from the paper's model, whose information would then be far too sure."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.geometry.image import Image
from margpl.mri.likelihood import Band, MriModel, mean_image
from margpl.numerics import divide, matmul

REAL_IMAGE_SD_MM = 2.0  # About the least by which fits to real MRI differ from published contours.


def noise_near(image: Image, seed: Float[Array, " dim"]) -> Float[Array, ""]:
    """A robust standard deviation, from differences between neighbours."""
    grid = image.grid
    shape = np.minimum(grid.shape, 16)
    first = grid.locate(seed).astype(int) - shape // 2
    patch = jax.lax.dynamic_slice(
        jnp.asarray(image.values, float), list(jnp.maximum(first, 0)), shape.tolist()
    )
    return jnp.median(jnp.abs(jnp.diff(patch, axis=int(grid.spacing.argmin())))) / (0.6745 * math.sqrt(2))


@jax.jit
def misfit_sd(image: Image, seed: Float[Array, " dim"], model: MriModel, band: Band) -> Float[Array, ""]:
    """A radial error in mm to add: none if the residuals are white noise, and 2 if they are far above it.

    It goes by the median sector, so that one neighbouring organ does not count.
    """
    sectors = band.rays.basis.value * band.used[:, None]
    squares = divide(matmul((band.values - mean_image(model, band)) ** 2, sectors), sectors.sum(axis=0))
    white = jnp.hypot(noise_near(image, seed), 0.015 * (model.inside - model.outside))
    return REAL_IMAGE_SD_MM * jnp.clip(jnp.sqrt(jnp.median(squares)) / white - 2, 0, 1)
