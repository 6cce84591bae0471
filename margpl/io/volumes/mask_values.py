"""Telling from a volume's values whether it holds labels, probabilities or the grey levels of a scan."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import ndimage

from margpl.errors import InputError

KINDS = ("labels", "probabilities")
# What scaling to integers and back leaves of a whole number.
_ROUNDING = 0.02
# Cubic and sinc interpolation of a mask overshoot by about this much.
_OVERSHOOT = 0.25
_FEW_LEVELS = 8
_LEAST_COHESION = 0.4
_SAY_WHICH = "Say which, with --mask-values labels or --mask-values probabilities."
_GREY = (
    "this looks like a grey-level image, not a mask. Give a binary mask, a label map, probabilities from 0 "
    "to 1, a DICOM SEG or an RTSTRUCT."
)


class _Texture(NamedTuple):
    """Labels fill patches, whereas each level of a graded image is a thin shell between two others.

    Attributes:
        cohesion: For the median level, the share of its voxels' non-zero neighbours that have it too.
        ramp: For the median level, the share of its voxels that lie between their neighbours along an axis.
        unit_steps: The share of the changes between levels that are to the next whole number.
    """

    cohesion: float
    ramp: float
    unit_steps: float


def _texture(labels: Int[np.ndarray, "*grid"]) -> _Texture:
    labels = np.pad(labels[ndimage.find_objects((labels > 0).view(np.uint8))[0]], 1)
    inside, own = np.flatnonzero(labels), labels[labels > 0]
    codes = np.unique(own, return_inverse=True)[1]
    strides = np.cumprod([1, *labels.shape[:0:-1]])
    before, after = (labels.ravel()[inside + sign * strides[:, None]] for sign in (-1, 1))
    beside = np.concatenate([before, after])
    same, touching = (np.bincount(codes, each.sum(axis=0)) for each in (beside == own, beside > 0))
    is_between = (np.sign(own - before) * np.sign(after - own) > 0).any(axis=0)
    changes = np.abs(beside - own)[(beside > 0) & (beside != own)]
    return _Texture(
        float(np.median(np.where(touching, same / touching.clip(1), 1))),
        float(np.median(np.bincount(codes, is_between) / np.bincount(codes))),
        np.count_nonzero(changes == 1) / max(changes.size, 1),
    )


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


def not_zero(values: Shaped[np.ndarray, "*grid"]) -> Shaped[np.ndarray, " voxel"]:
    """In the order of memory, since picking from a file's transposed array takes many times as long."""
    flat = values.ravel("K")
    return flat[flat != 0]


def _as_labels(values: Float[np.ndarray, "*grid"]) -> Int[np.ndarray, "*grid"] | None:
    some = not_zero(values)
    is_whole = some.max() > 0.5 and some.min() > -0.5 and np.abs(some - np.rint(some)).max() <= _ROUNDING
    return np.rint(values, out=np.empty_like(values, np.int32), casting="unsafe") if is_whole else None


def _are_labels(labels: Int[np.ndarray, "*grid"]) -> bool:
    """Whether whole numbers are plainly labels. False if they are plainly graded."""
    levels, scale = len(np.unique(not_zero(labels))), _full_scale(labels.max())
    if levels <= 2 or (levels <= _FEW_LEVELS and not scale):
        return True
    texture = _texture(labels)
    is_slow_ramp = bool(scale) and levels > 4 * _FEW_LEVELS and texture.unit_steps > 0.6
    if texture.cohesion >= _LEAST_COHESION and texture.ramp < 0.5 and not is_slow_ramp:
        return True
    is_graded = texture.cohesion < _LEAST_COHESION and texture.ramp > 0.8 and levels > _FEW_LEVELS
    if (is_graded and scale) or (texture.cohesion < _LEAST_COHESION and _is_grey(labels)):
        return False
    other = f"probabilities out of {scale:g}" if scale else "the grey levels of an image"
    raise InputError(f"its {levels} values may be labels, or {other}. {_SAY_WHICH}")


def are_shares(volumes: Float[np.ndarray, "volume *grid"]) -> bool:
    """Whether several volumes share out every voxel, as tissue maps with their background do."""
    return len(volumes) > 1 and bool(np.abs(np.nansum(volumes, axis=0) - 1).max() <= _ROUNDING)


def interpret(
    values: Float[np.ndarray, "*grid"], kind: str | None = None
) -> Int[np.ndarray, "*grid"] | Float[np.ndarray, "*grid"]:
    """Labels, as integers, or one region's membership, as floats in [0, 1]. Zero and NaN are outside.

    `kind` is one of `KINDS`, or None to take whichever the values plainly are.
    """
    if np.isnan(values.max()):
        values = np.where(np.isnan(values), 0, values)
    bottom, top = float(values.min()), float(values.max())
    if not max(top, -bottom) < 2**31 or bottom < -_OVERSHOOT * top:
        raise InputError(f"it has values from {bottom:.4g} to {top:.4g}, so {_GREY}")
    if top == 0:
        return values
    if bottom == top:
        raise InputError(f"every voxel is {top:g}, so it outlines nothing.")
    scale, labels = _full_scale(top), None if kind == "probabilities" else _as_labels(values)
    if labels is not None and (kind == "labels" or _are_labels(labels)):
        return labels
    is_binary = np.minimum(np.abs(values), top - values).max() <= _ROUNDING * top
    if is_binary and (kind != "probabilities" or top > 1):
        return (values > top / 2).astype(np.float32)
    if kind == "labels":
        raise InputError(
            "its values are not whole numbers, as labels are. Resample labels by nearest neighbour."
        )
    if kind is None and _is_grey(values):
        raise InputError(f"{_GREY} If it does hold labels or probabilities, say which with --mask-values.")
    if top > 1 + _OVERSHOOT and not scale:
        raise InputError(
            f"its values, up to {top:.4g}, are neither labels nor probabilities. If it is not a grey-level "
            "image, scale probabilities to run from 0 to 1, or resample labels by nearest neighbour."
        )
    if top <= 0.5:
        raise InputError(f"as a probability it never passes 0.5 (at most {top:.3g}), so it holds no region.")
    return (values / np.float32(scale or 1)).clip(0, 1)
