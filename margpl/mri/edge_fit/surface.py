"""A smooth closed surface, and its posterior given what each of its rays has seen.

The log of the radius is a Gaussian process about an ellipsoid. A ray's likelihood may have several peaks or
none, so the posterior is found by expectation propagation (Minka, 2001).
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import dense_directions, even_directions

RAYS = {2: 64, 3: 256}
MODES = {2: 33, 3: 100}
# The prior's standard deviations of the log radius, and the angle in radians over which lobes are alike.
SIZE_SD, SHIFT_SD, STRETCH_SD, LOBE_SD, LOBE_ANGLE = 0.1, 0.08, 0.08, 0.08, 0.6
SWEEPS = 8


class Surface(NamedTuple):
    """A star-shaped surface, by its radius in mm along each of the `ray_directions`."""

    centre: Float[np.ndarray, " dim"]
    radii: Float[np.ndarray, " ray"]

    @property
    def size(self) -> float:
        """The radius of a ball that is as large."""
        return float(np.mean(self.radii ** len(self.centre)) ** (1 / len(self.centre)))

    def seen_from(self, centre: Float[np.ndarray, " dim"]) -> "Surface":
        rays = ray_directions(len(centre))
        points = self.centre - centre + self.radii[:, None] * rays
        lengths = np.linalg.norm(points, axis=1)
        return Surface(centre, nearby(rays, points / lengths[:, None], 0.5) @ lengths)

    def relative_radii(self, points: Float[np.ndarray, "point dim"]) -> Float[np.ndarray, " point"]:
        """How far out the points are: 0 at the centre, and 1 on the surface."""
        lengths = np.linalg.norm(points - self.centre, axis=1) + 1e-9
        directions = (points - self.centre) / lengths[:, None]
        return lengths / (nearby(directions, ray_directions(len(self.centre)), 0.5) @ self.radii)


@functools.cache
def ray_directions(ndim: int) -> Float[np.ndarray, "ray dim"]:
    return even_directions(RAYS[ndim], ndim)


def nearby(targets: np.ndarray, sources: np.ndarray, width: float) -> Float[np.ndarray, "target source"]:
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
    return nearby(rays, dense, 0.5), nearby(dense, rays, 0.5)


@functools.cache
def lobe_correlation(ndim: int) -> Float[np.ndarray, "ray ray"]:
    """Matérn's correlation, of order 3/2, between the rays."""
    rays = ray_directions(ndim)
    apart = np.sqrt(3) * np.linalg.norm(rays - rays[:, None], axis=-1) / LOBE_ANGLE
    return (1 + apart) * np.exp(-apart)


@functools.cache
def _prior_factor(ndim: int) -> Float[np.ndarray, "ray mode"]:
    cosine = ray_directions(ndim) @ ray_directions(ndim).T
    stretch = (ndim * cosine**2 - 1) / (ndim - 1)
    variances, modes = np.linalg.eigh(
        SIZE_SD**2 + SHIFT_SD**2 * cosine + STRETCH_SD**2 * stretch + LOBE_SD**2 * lobe_correlation(ndim)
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
    radii = ((rays @ axes) ** 2 @ moments**-0.85) ** -0.5
    return np.log(radii * surface.size / Surface(surface.centre, radii).size)


def log_radius_posterior(
    surface: Surface, log_radii: Float[np.ndarray, "ray sample"], likelihood: Float[np.ndarray, "ray sample"]
) -> tuple[Float[np.ndarray, " ray"], Float[np.ndarray, "ray ray"]]:
    """The mean and covariance of the log radii, with a prior about the ellipsoid that is like `surface`."""
    factor, prior_mean = _prior_factor(len(surface.centre)), like_ellipsoid(surface)
    offsets = log_radii - prior_mean[:, None]
    widths = np.gradient(offsets, axis=1)
    precision, pull = np.zeros((2, len(offsets)))
    for sweep in range(SWEEPS + 1):
        gain = factor @ np.linalg.inv(np.eye(factor.shape[1]) + factor.T * precision @ factor)
        mean, variance = gain @ (pull @ factor), np.sum(gain * factor, axis=1)
        if sweep == SWEEPS:
            break
        # What the other rays expect of each, then what it makes of that.
        others_variance = 1 / (1 / variance - precision)
        others_mean = (mean / variance - pull) * others_variance
        others_variance += 0.02**2
        away = offsets - others_mean[:, None]
        weights = likelihood * widths * np.exp(-np.minimum(away**2 / (2 * others_variance[:, None]), 50))
        weights /= weights.sum(axis=1, keepdims=True)
        move = np.sum(weights * away, axis=1)
        spread = np.sum(weights * (away - move[:, None]) ** 2, axis=1) + 0.01**2
        # A ray in two minds would have a negative precision. It still pulls, but adds none.
        own = np.maximum(1 / spread - 1 / others_variance, 0.1 / others_variance)
        own_pull = own * others_mean + move * (own + 1 / others_variance)
        share = 0.5 / (1 + own * 0.02**2)
        precision, pull = precision / 2 + share * own, pull / 2 + share * own_pull
    return prior_mean + mean, gain @ factor.T
