"""The mutual information of two images at every shift at once.

Each cell of the joint histogram is the cross-correlation of two indicator images, which one FFT gives for all
shifts.
"""

import numpy as np
from jaxtyping import Float
from scipy import fft

_LEVELS = 6


def _spectra(values: Float[np.ndarray, "x y z"], shape: list[int]) -> list[np.ndarray]:
    levels = np.floor(values.clip(0, 1 - 1e-6) * _LEVELS)
    return [fft.rfftn((levels == level).astype(np.float32), shape) for level in range(_LEVELS)]


def _entropy_term(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1))


def shared_information(
    fixed: Float[np.ndarray, "x y z"], moving: Float[np.ndarray, "a b c"]
) -> Float[np.ndarray, "i j k"]:
    """Mutual information times the voxels that overlap, in nats. Values lie in [0, 1], or are NaN outside.

    At index i, the last voxel of `moving` lies on voxel i of `fixed`.
    """
    shape = [fft.next_fast_len(a + b - 1, real=True) for a, b in zip(fixed.shape, moving.shape, strict=True)]
    others = _spectra(moving[::-1, ::-1, ::-1], shape)
    total, columns = np.zeros(shape, np.float32), np.zeros((_LEVELS, *shape), np.float32)
    for spectrum in _spectra(fixed, shape):
        cells = np.rint([fft.irfftn(spectrum * other, shape) for other in others])
        total += _entropy_term(cells).sum(axis=0) - _entropy_term(cells.sum(axis=0))
        columns += cells
    return total - _entropy_term(columns).sum(axis=0) + _entropy_term(columns.sum(axis=0))
