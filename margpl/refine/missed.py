"""Whether a region has missed its activity. If it starts clear of that, its gradient is zero."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.numerics import matmul, norm
from margpl.refine.box import Frame

SEARCH_VOXELS, SEARCH_SDS = (
    8,
    4,
)  # How far to look: the larger, in voxels or in the stated registration error.
MOST_SEARCH_VOXELS = 16
FLANK = 0.85  # A best place beyond this share of that is the flank of another organ.
CLEARER = 3  # The step there must exceed this many times the region's own, and as many standard deviations.
WHOLLY = 0.99
FAINTEST = 0.4  # Of the background: smaller steps are common in tissue.


@jit
def missed_shift(
    frame: Frame,
    stated_sd: Float[Array, ""],
    in_body: Bool[Array, "*grid"],
    image: Float[Array, "*grid"],
    inside: Float[Array, "*grid"],
    levels: Float[Array, "3"],
) -> Float[Array, " dim"]:
    """The shift in mm to a place nearby where the region's shape stands out far more, or zero.

    Args:
        image: The activity, without the other regions'.
        levels: The region's mean, that mean's standard deviation, and its background.
    """
    mean, sd, background = levels
    shape = tuple(size + min(size, MOST_SEARCH_VOXELS) for size in image.shape)  # Or it would wrap round.
    over_region = jnp.fft.rfftn(inside / inside.sum(), shape).conj()
    there, body = (
        jnp.fft.irfftn(over_region * jnp.fft.rfftn(f, shape), shape) for f in (image, 1.0 * in_body)
    )
    lags = [np.arange(-most, most + 1) for most in np.minimum(image.shape, MOST_SEARCH_VOXELS)]
    shifts = np.stack(np.meshgrid(*lags, indexing="ij"), axis=-1).reshape(-1, image.ndim)
    step, is_in_body = there[*shifts.T] - background, body[*shifts.T] > WHOLLY
    limit = jnp.clip(SEARCH_SDS * stated_sd / frame.spacing.mean(), SEARCH_VOXELS, MOST_SEARCH_VOXELS)
    reach = norm(shifts_mm := shifts * frame.spacing) / (limit * frame.spacing.mean())
    contrast = jnp.abs(step) * (reach < 1) * ((step > 0) | is_in_body)  # Air is no cold region.
    best = contrast.argmax()
    least = jnp.maximum(CLEARER * (jnp.abs(mean - background) + sd), FAINTEST * background)
    return ((contrast[best] > least) & (reach[best] < FLANK)) * matmul(frame.axes, shifts_mm[best])
