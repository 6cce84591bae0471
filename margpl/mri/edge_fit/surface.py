"""A smooth closed surface, and its posterior given what each of its rays has seen.

The log of the radius is a Gaussian process about an ellipsoid. A ray's likelihood may have several peaks or
none, so the posterior is found by expectation propagation (Minka, 2001).
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import dense_directions, even_directions

RAYS = {2: 64, 3: 256}
MODES = {2: 33, 3: 100}
INTERPOLATION_WIDTH = 0.5  # In spacings of the rays.


@dataclasses.dataclass(frozen=True)
class SurfacePrior:
    """The Gaussian process, in ln radius. Set on the tumours of `experiments/validation/limbs.py`."""

    size_sd: float = 0.1
    shift_sd: float = 0.08
    stretch_sd: float = 0.08
    lobe_sd: float = 0.08
    lobe_angle: float = 0.6  # The correlation length, in radians.
    nugget_sd: float = 0.02  # Of each ray about the smooth surface.
    elongation: float = 0.85  # The power of the surface's axis ratios that the mean ellipsoid has.


@dataclasses.dataclass(frozen=True)
class PropagationSettings:
    sweeps: int = 8
    damping: float = 0.5  # The share of a site's parameters that each sweep replaces.
    least_tilted_sd: float = 0.01  # In ln radius: under half the spacing of a ray's samples.
    least_site_precision: float = 0.1  # As a share of the cavity's.


PRIOR, PROPAGATION = SurfacePrior(), PropagationSettings()


class Surface(NamedTuple):
    """A star-shaped surface, by its radius in mm along each of the `ray_directions`."""

    centre: Float[np.ndarray, " dim"]
    radii: Float[np.ndarray, " ray"]

    @property
    def size(self) -> float:
        """The radius of a ball that is as large."""
        return float(np.mean(self.radii ** len(self.centre)) ** (1 / len(self.centre)))

    def seen_from(self, centre: Float[np.ndarray, " dim"]) -> Surface:
        rays = ray_directions(len(centre))
        points = self.centre - centre + self.radii[:, None] * rays
        lengths = np.linalg.norm(points, axis=1)
        return Surface(centre, nearby(rays, points / lengths[:, None]) @ lengths)

    def relative_radii(self, points: Float[np.ndarray, "point dim"]) -> Float[np.ndarray, " point"]:
        """How far out the points are: 0 at the centre, and 1 on the surface."""
        lengths = np.linalg.norm(points - self.centre, axis=1) + 1e-9
        directions = (points - self.centre) / lengths[:, None]
        return lengths / (nearby(directions, ray_directions(len(self.centre))) @ self.radii)


@functools.cache
def ray_directions(ndim: int) -> Float[np.ndarray, "ray dim"]:
    return even_directions(RAYS[ndim], ndim)


def nearby(
    targets: Float[np.ndarray, "target dim"],
    sources: Float[np.ndarray, "source dim"],
    width: float = INTERPOLATION_WIDTH,
) -> Float[np.ndarray, "target source"]:
    """The matrix that averages over the directions within about `width` spacings of the rays."""
    ndim = targets.shape[1]
    spacing = 2 * np.pi / RAYS[2] if ndim == 2 else np.sqrt(4 * np.pi / RAYS[3])
    closeness = targets @ sources.T
    kernel = np.exp(
        np.maximum((closeness - closeness.max(axis=1, keepdims=True)) / (width * spacing) ** 2, -30)
    )
    return kernel / kernel.sum(axis=1, keepdims=True)


@functools.cache
def smoothing(ndim: int, width: float) -> Float[np.ndarray, "ray ray"]:
    return nearby(ray_directions(ndim), ray_directions(ndim), width)


@functools.cache
def bundles(ndim: int) -> tuple[Float[np.ndarray, "ray dense"], Float[np.ndarray, "dense ray"]]:
    """The matrices that take values from the dense directions to the rays, and back."""
    rays, dense = ray_directions(ndim), dense_directions(ndim)
    return nearby(rays, dense), nearby(dense, rays)


@functools.cache
def lobe_correlation(ndim: int) -> Float[np.ndarray, "ray ray"]:
    """Matérn's correlation, of order 3/2, between the rays."""
    rays = ray_directions(ndim)
    apart = np.sqrt(3) * np.linalg.norm(rays - rays[:, None], axis=-1) / PRIOR.lobe_angle
    return (1 + apart) * np.exp(-apart)


@functools.cache
def _prior_factor(ndim: int) -> Float[np.ndarray, "ray mode"]:
    cosine = ray_directions(ndim) @ ray_directions(ndim).T
    stretch = (ndim * cosine**2 - 1) / (ndim - 1)
    variances, modes = np.linalg.eigh(
        PRIOR.size_sd**2
        + PRIOR.shift_sd**2 * cosine
        + PRIOR.stretch_sd**2 * stretch
        + PRIOR.lobe_sd**2 * lobe_correlation(ndim)
    )
    return (modes * np.sqrt(variances))[:, -MODES[ndim] :]


def recentred(surface: Surface) -> Surface:
    """The same surface, seen from its centroid."""
    ndim = len(surface.centre)
    middle = np.average(surface.radii[:, None] * ray_directions(ndim), 0, surface.radii**ndim)
    return surface.seen_from(surface.centre + ndim / (ndim + 1) * middle)


def like_ellipsoid(surface: Surface) -> Float[np.ndarray, " ray"]:
    """The log radii of an ellipsoid as large as the surface, and nearly as long."""
    ndim = len(surface.centre)
    rays = ray_directions(ndim)
    moments, axes = np.linalg.eigh(rays.T * surface.radii ** (ndim + 2) @ rays)
    radii = ((rays @ axes) ** 2 @ moments**-PRIOR.elongation) ** -0.5
    return np.log(radii * surface.size / Surface(surface.centre, radii).size)


class Sites(NamedTuple):
    """The natural parameters of the Gaussian that stands for each ray's likelihood."""

    precision: Float[np.ndarray, " ray"]
    precision_mean: Float[np.ndarray, " ray"]


def log_radius_posterior(
    surface: Surface, log_radii: Float[np.ndarray, "ray sample"], likelihood: Float[np.ndarray, "ray sample"]
) -> tuple[Float[np.ndarray, " ray"], Float[np.ndarray, "ray ray"]]:
    """The mean and covariance of the log radii, with a prior about the ellipsoid that is like `surface`."""
    factor, prior_mean = _prior_factor(len(surface.centre)), like_ellipsoid(surface)
    offsets = log_radii - prior_mean[:, None]
    widths = np.gradient(offsets, axis=1)
    nugget = PRIOR.nugget_sd**2

    def posterior(sites: Sites) -> tuple[Float[np.ndarray, " ray"], Float[np.ndarray, "ray mode"]]:
        """Its mean, and the matrix that times `factor.T` is its covariance."""
        gain = factor @ np.linalg.inv(np.eye(factor.shape[1]) + factor.T * sites.precision @ factor)
        return gain @ (sites.precision_mean @ factor), gain

    sites = Sites(*np.zeros((2, len(offsets))))
    for _ in range(PROPAGATION.sweeps):
        mean, gain = posterior(sites)
        variance = np.sum(gain * factor, axis=1)
        # The cavity distribution: what the other rays expect of each.
        cavity_variance = 1 / (1 / variance - sites.precision)
        cavity_mean = (mean / variance - sites.precision_mean) * cavity_variance
        cavity_variance += nugget
        # The tilted distribution: that times the ray's own likelihood.
        deviations = offsets - cavity_mean[:, None]
        tilted = likelihood * widths * np.exp(-np.minimum(deviations**2 / (2 * cavity_variance[:, None]), 50))
        tilted /= tilted.sum(axis=1, keepdims=True)
        shift = np.sum(tilted * deviations, axis=1)
        tilted_variance = np.sum(tilted * (deviations - shift[:, None]) ** 2, axis=1)
        tilted_variance += PROPAGATION.least_tilted_sd**2
        # A bimodal likelihood would give its site a negative precision. Only its mean is then matched.
        precision = np.maximum(
            1 / tilted_variance - 1 / cavity_variance, PROPAGATION.least_site_precision / cavity_variance
        )
        precision_mean = precision * cavity_mean + shift * (precision + 1 / cavity_variance)
        kept, taken = 1 - PROPAGATION.damping, PROPAGATION.damping / (1 + precision * nugget)
        sites = Sites(
            kept * sites.precision + taken * precision, kept * sites.precision_mean + taken * precision_mean
        )
    mean, gain = posterior(sites)
    return prior_mean + mean, gain @ factor.T
