"""Telling from a volume's values whether it holds labels, probabilities or the grey levels of a scan."""

import numpy as np
from jaxtyping import Float, Int

from margpl.errors import InputError

# What scaling to integers and back leaves of a whole number.
_ROUNDING = 0.02
# Cubic and sinc interpolation of a mask overshoot by about this much.
_OVERSHOOT = 0.25
_FEW_LEVELS = 8
_GREY = (
    "this looks like a grey-level image, not a mask. Give a binary mask, a label map, probabilities from 0 "
    "to 1, or an RTSTRUCT."
)


def _solidity(labels: Int[np.ndarray, "*grid"]) -> float:
    """The share of a voxel's neighbours that have its value, for the median value.

    Labels fill solid regions, whereas each level of a graded image is scattered over a thin shell.
    """
    levels, codes = np.unique(labels[labels > 0], return_inverse=True)
    same = np.zeros(labels.shape, np.uint8)
    for axis in range(labels.ndim):
        along = np.moveaxis(labels, axis, 0)
        np.moveaxis(same, axis, 0)[1:] += along[1:] == along[:-1]
    shares = np.bincount(codes, same[labels > 0], len(levels)) / np.bincount(codes) / labels.ndim
    return float(np.median(shares))


def _is_grey(values: Float[np.ndarray, "*grid"]) -> bool:
    """Probabilities are zero around a region and gather at their ends. Tissues make humps in between."""
    top = values.max()
    if np.mean(values < 0.05 * top) < 0.1:
        return True
    graded = values[values > 0.02 * top]
    if len(np.unique(graded)) <= 4 * _FEW_LEVELS:
        return False
    counts = np.histogram(graded, 10)[0]
    dips = np.maximum(np.minimum.accumulate(counts), np.minimum.accumulate(counts[::-1])[::-1])
    return bool(np.any((counts > 2 * dips + 100)[:8] & (counts > 0.1 * graded.size)[:8]))


def _full_scale(top: float) -> float | None:
    return next((scale for scale in (100.0, 255.0) if 0.95 * scale <= top <= scale + _ROUNDING), None)


def interpret(values: Float[np.ndarray, "*grid"]) -> Int[np.ndarray, "*grid"] | Float[np.ndarray, "*grid"]:
    """Labels, as integers, or one region's membership, as floats in [0, 1]. Zero and NaN are outside."""
    values = np.where(np.isnan(values), 0, values)
    top = float(values.max())
    if not np.abs(values).max() < 2**31 or values.min() < -_OVERSHOOT * top:
        raise InputError(f"it has values from {values.min():.4g} to {top:.4g}, so {_GREY}")
    if top == 0:
        return values
    if values.min() == top:
        raise InputError(f"every voxel is {top:g}, so it outlines nothing.")
    scale = _full_scale(top)
    if top > 0.5 and np.abs(values - np.rint(values)).max() <= _ROUNDING and values.min() > -0.5:
        labels = np.rint(values).astype(np.int32)
        levels = len(np.unique(labels[labels > 0]))
        solidity = 1.0 if levels <= 2 else _solidity(labels)
        if solidity >= (0.7 if scale else 0.4) or (levels <= _FEW_LEVELS and not scale):
            return labels
        if scale and (solidity >= 0.4 or levels <= _FEW_LEVELS) and not _is_grey(values):
            raise InputError(
                f"its {levels} values may be labels, or probabilities out of {scale:g}. Number labels from "
                "1, or save probabilities as floats from 0 to 1."
            )
    elif np.minimum(np.abs(values), top - values).max() <= _ROUNDING * top:
        return (values > top / 2).astype(np.float32)
    if _is_grey(values):
        raise InputError(_GREY)
    if top > 1 + _OVERSHOOT and not scale:
        raise InputError(
            f"its values, up to {top:.4g}, are neither labels nor probabilities. If it is not a grey-level "
            "image, scale probabilities to run from 0 to 1, or resample labels by nearest neighbour."
        )
    if top <= 0.5:
        raise InputError(f"as a probability it never passes 0.5 (at most {top:.3g}), so it holds no region.")
    return (values / np.float32(scale or 1)).clip(0, 1)
