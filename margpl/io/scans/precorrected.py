"""Data with negative values, which cannot be Poisson counts as they stand."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.errors import InputError

NEGLIGIBLE_SHARE = 0.005


def clip_negligible(values: ArrayLike) -> tuple[Float[np.ndarray, "..."], float]:
    """The values with negative ones set to zero, and the share that this adds to their total.

    That suits the ripple that interpolation leaves. More than 0.5% is refused, since it would be a bias.
    """
    values = np.asarray(values)
    if values.min() >= 0:
        return values, 0.0
    added, total = -values[values < 0].sum(dtype=float), values.sum(dtype=float)
    if added > NEGLIGIBLE_SHARE * total:
        raise InputError(
            f"{np.sum(values < 0)} of the values are negative, so these are precorrected data, not counts. "
            "Give the prompts, with randoms plus scatter as the additive term. If only these data "
            "remain, give a smooth estimate of the randoms as --subtracted-randoms."
        )
    return np.maximum(values, 0), float(added / total)


def shifted_poisson(
    corrected: ArrayLike, randoms: ArrayLike
) -> tuple[Float[np.ndarray, "..."], Float[np.ndarray, "..."]]:
    """Counts and an additive term for prompts minus delayed coincidences (Yavuz and Fessler, 1998).

    Adding twice the expected `randoms` makes the variance equal to the mean. Scatter is yet to be added.

    >>> [each.tolist() for each in shifted_poisson([-1.0, 5.0], [2.0, 1.5])]
    [[3.0, 8.0], [4.0, 3.0]]
    """
    corrected, shift = np.asarray(corrected, np.float32), 2 * np.asarray(randoms, np.float32)
    if shift.shape != corrected.shape or not shift.min() >= 0:
        raise InputError(f"The randoms must have shape {corrected.shape}, and no negative value.")
    remedy = (
        "Add the delayed counts back to get the prompts, and give the smoothed ones as the additive term."
    )
    # Noise that the counts share with the additive term would bias the image upwards.
    if np.ptp(shift) > 0 and not np.any(shift % 2):
        raise InputError(f"The randoms are whole numbers, so they are counts, not their means. {remedy}")
    counts = corrected + shift
    # The image depends on the true counts alone, so what clipping adds is measured against those.
    if -counts[counts < 0].sum(dtype=float) > NEGLIGIBLE_SHARE * corrected.sum(dtype=float):
        raise InputError(
            f"{np.sum(counts < 0)} of the values stay negative after adding twice the randoms, and setting "
            f"them to zero would bias the image. {remedy}"
        )
    return np.maximum(counts, 0), shift
