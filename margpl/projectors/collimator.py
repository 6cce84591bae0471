"""Depth-dependent blur, as a mixture of a few fixed Gaussians."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.errors import InputError
from margpl.projectors.materials import attenuation_of

_FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))


@dataclasses.dataclass(frozen=True)
class Collimator:
    """Gaussian blur with σ² = (slope × distance from the collimator's face + sigma0)² + intrinsic², in mm."""

    slope: float
    sigma0: float
    intrinsic: float = 0.0

    def __post_init__(self) -> None:
        if not (0 <= self.slope < math.inf and 0 <= self.sigma0 < math.inf):
            raise InputError(f"The PSF's slope and σ₀ must be 0 or more, not {self.slope} and {self.sigma0}.")
        if not 0 <= self.intrinsic < math.inf:
            raise InputError("The intrinsic resolution must be 0 or more.")

    @staticmethod
    def from_holes(
        hole_mm: float, length_mm: float, intrinsic_fwhm_mm: float, energy_kev: float
    ) -> Collimator:
        """A lead collimator, whose FWHM at distance d is hole × (1 + d / L), before the crystal's own blur.

        Photons cut through the ends of the septa, so L is the length less two mean free paths in lead.

        >>> blur = Collimator.from_holes(1.11, 24.05, 3.8, 140.5)
        >>> round(2.355 * float(blur.sigma(100)), 1)
        7.0
        """
        effective = length_mm - 2 * 10 / attenuation_of("lead", energy_kev)
        if not 0 < hole_mm < effective < math.inf:
            raise InputError(
                f"Holes {hole_mm:g} mm wide and {length_mm:g} long do not collimate at {energy_kev:g} keV. "
                "Give the width and then the length, both in mm."
            )
        sigma0 = hole_mm / _FWHM_PER_SIGMA
        return Collimator(sigma0 / effective, sigma0, intrinsic_fwhm_mm / _FWHM_PER_SIGMA)

    def sigma(self, distance: Float[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
        return np.hypot(self.slope * np.maximum(distance, 0) + self.sigma0, self.intrinsic)


def gaussian_mixture(
    collimator: Collimator, distances: Float[np.ndarray, "view depth"], pixel: float, tolerance: float
) -> tuple[Float[np.ndarray, " plane"], Float[np.ndarray, "view plane depth"]]:
    """Fixed widths, and the share of each in every depth's kernel, to an L1 error of `tolerance`.

    Each kernel is a blend of the two fixed Gaussians around it that keeps its variance. A least-squares
    fit would need fewer Gaussians, but its negative shares would give negative counts.
    """

    def sigmas_at(distances: np.ndarray) -> np.ndarray:
        return np.maximum(collimator.sigma(distances), 0.25 * pixel)  # A narrower one stays within a pixel.

    # An orbit that hugs the body needs most widths. Any other gets as many, and so compiles nothing more.
    sigmas, hugging = sigmas_at(distances), sigmas_at(np.array([0, np.ptp(distances[0])]))
    span = max(np.ptp(np.log(sigmas)), np.ptp(np.log(hugging)))
    # Blending widths a factor e^ε apart errs by at most 0.35 ε².
    count = 1 + math.ceil(span / math.sqrt(tolerance / 0.35))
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
