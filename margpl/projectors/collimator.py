"""Depth-dependent blur, as a mixture of a few fixed Gaussians."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.errors import InputError


@dataclasses.dataclass(frozen=True)
class Collimator:
    """Gaussian blur with σ = slope × distance from the collimator's face + sigma0, in mm."""

    slope: float
    sigma0: float

    def __post_init__(self) -> None:
        if not (0 <= self.slope < math.inf and 0 <= self.sigma0 < math.inf):
            raise InputError(f"The PSF's slope and σ₀ must be 0 or more, not {self.slope} and {self.sigma0}.")

    def sigma(self, distance: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        return self.slope * np.maximum(distance, 0) + self.sigma0


def gaussian_mixture(
    sigmas: Float[np.ndarray, "view depth"], pixel: float, tolerance: float
) -> tuple[Float[np.ndarray, " plane"], Float[np.ndarray, "view plane depth"]]:
    """Fixed widths, and the share of each in every depth's kernel, to an L1 error of `tolerance`.

    Each kernel is a blend of the two fixed Gaussians around it that keeps its variance. A least-squares
    fit would need fewer Gaussians, but its negative shares would give negative counts.
    """
    sigmas = np.maximum(sigmas, 0.25 * pixel)  # A narrower kernel stays within one pixel.
    # Blending widths a factor e^ε apart errs by at most 0.35 ε².
    count = 1 + math.ceil(math.log(sigmas.max() / sigmas.min()) / math.sqrt(tolerance / 0.35))
    widths = np.geomspace(sigmas.min(), sigmas.max(), count)
    return widths, np.stack([np.interp(sigmas**2, widths**2, hat) for hat in np.eye(count)], axis=1)


def blur_matrices(widths: Float[np.ndarray, " plane"], size: int) -> Float[Array, "plane size size"]:
    """Symmetric matrices that blur by each width, in pixels. What is blurred off the end is lost."""

    def bell(distances: np.ndarray) -> np.ndarray:
        scaled = distances / widths[:, None, None]
        # Far tails would only breed denormal numbers, which are slow.
        return np.exp(-0.5 * scaled**2) * (np.abs(scaled) < 5)

    reach = math.ceil(5 * widths.max())
    total = bell(np.arange(-reach, reach + 1)).sum(axis=-1, keepdims=True)
    return jnp.asarray(bell(np.subtract.outer(np.arange(size), np.arange(size))) / total)
