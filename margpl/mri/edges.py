"""The paper's second estimator (§2): edge detection along rays, then a median filter on the radii."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.boundary.spline import Spline, dense_directions
from margpl.geometry.image import Image
from margpl.mri.polar import angular_smoothing, polar_samples, step_filter
from margpl.numerics import divide, matmul

OFFSETS = np.arange(-12, 12.01, 0.25)  # From the first guess, in voxels.
SEARCHED = np.abs(OFFSETS) <= 5
# The detectors' Gaussian, in voxels. Along a ray, about twice the edge's own blur locates it best.
ALONG_RAYS, ACROSS_RAYS = 2.0, 1.0
STRONG, WEAK = 0.7, 0.3  # Canny's thresholds, as shares of a typical ray's strongest edge.
MEDIAN_OF = 7

Profiles = Float[Array, "direction sample"]
Neighbours = Int[np.ndarray, "direction neighbour"]


def _canny(slopes: Profiles, across: Profiles, neighbours: Neighbours) -> tuple[Bool[Array, "..."], Profiles]:
    """Maxima of the slope along each ray, kept if strong, or weak but connected to strong ones."""
    before, after = jnp.roll(slopes, 1, axis=1), jnp.roll(slopes, -1, axis=1)
    typical = jnp.median(slopes.max(axis=1, where=SEARCHED, initial=0))
    weak = (slopes >= before) & (slopes > after) & (slopes > WEAK * typical) & SEARCHED
    touching = np.abs(OFFSETS - OFFSETS[:, None]) <= 1

    def grow(_: int, kept: Array) -> Array:
        return weak & (matmul(kept[neighbours].any(axis=1).astype(float), touching) > 0)

    kept = jax.lax.fori_loop(0, 8, grow, weak & (slopes > STRONG * typical))
    return kept, divide(after - before, 2 * (2 * slopes - before - after))


def _marr_hildreth(slopes: Profiles, across: Profiles, _: Neighbours) -> tuple[Bool[Array, "..."], Profiles]:
    """Zero crossings of the Laplacian of Gaussian of the polar image."""
    laplacian = (jnp.roll(slopes, 1, axis=1) - jnp.roll(slopes, -1, axis=1)) / (
        2 * np.ptp(OFFSETS[:2])
    ) + across
    after = jnp.roll(laplacian, -1, axis=1)
    return (laplacian <= 0) & (after > 0) & SEARCHED, divide(-laplacian, after - laplacian)


DETECTORS: dict[str, Callable[[Profiles, Profiles, Neighbours], tuple[Array, Profiles]]] = {
    "canny": _canny,
    "marr-hildreth": _marr_hildreth,
}


@functools.partial(jax.jit, static_argnames="detector")
def edge_radii(image: Image, guess: Spline, detector: str = "canny") -> Float[Array, " direction"]:
    """The boundary's radius from the guess's centre, in each of the dense directions, in mm.

    Each ray takes its strongest edge within five voxels of the guess, to a fraction of a voxel.
    """
    directions, voxel = dense_directions(guess.ndim), image.grid.voxel_size
    neighbours = np.argsort(-directions @ directions.T, axis=1, kind="stable")[:, :MEDIAN_OF]
    first = guess.radius(directions)
    samples = polar_samples(image, guess.centre, directions, jnp.maximum(first[:, None] + voxel * OFFSETS, 0))
    samples -= samples.mean()
    samples *= jnp.sign(-jnp.sum(samples * OFFSETS))  # So that the region is bright.

    angle = ACROSS_RAYS * voxel / first.mean()
    along_edge, wider = (matmul(angular_smoothing(directions, k * angle), samples) for k in (1, 1.2))
    slopes = matmul(along_edge, step_filter(OFFSETS, ALONG_RAYS)) / (np.sqrt(2 * np.pi) * ALONG_RAYS)
    # The Laplacian across the rays, as a difference of Gaussians.
    radial_blur = jax.nn.softmax(-0.5 * ((OFFSETS - OFFSETS[:, None]) / ALONG_RAYS) ** 2, axis=0)
    across = matmul(wider - along_edge, radial_blur) * 2 / ((1.2**2 - 1) * ACROSS_RAYS**2)

    found, subsample = DETECTORS[detector](slopes, across, neighbours)
    rays, strongest = jnp.arange(len(first)), jnp.argmax(jnp.where(found, slopes, -jnp.inf), axis=1)
    offsets = jnp.asarray(OFFSETS)[strongest] + subsample[rays, strongest] * np.ptp(OFFSETS[:2])
    radii = jnp.where(found.any(axis=1), first + voxel * offsets, jnp.nan)
    filtered = jnp.nanmedian(radii[neighbours], axis=1)
    return jnp.where(jnp.isnan(filtered), first, filtered)
