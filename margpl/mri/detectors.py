"""The paper's second estimator (§2): edge detection along rays, then a median filter on the radii."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.boundary.spline import Spline, dense_directions, least_squares_matrix, radial_matrix
from margpl.compiling import jit
from margpl.geometry.image import Image
from margpl.mri.arrays import AnyArray, namespace, on_host, same_arithmetic
from margpl.mri.polar import angular_smoothing, polar_samples, step_filter
from margpl.numerics import Scalar, divide, matmul

SAMPLE_STEP = 0.25  # In voxels.
OFFSETS = SAMPLE_STEP * np.arange(-48, 49)  # From the first guess, in voxels.
SEARCHED = np.abs(OFFSETS) <= 5


@dataclasses.dataclass(frozen=True)
class DetectorSettings:
    """Empirical values: the paper names the detectors, and gives no settings."""

    # The Gaussian's standard deviations, in voxels. Twice the edge's own blur or so locates it best.
    along_rays: float = 2.0
    across_rays: float = 1.0
    # Canny's hysteresis, with thresholds as shares of a typical ray's strongest edge.
    strong: float = 0.7
    weak: float = 0.3
    growth_rounds: int = 8
    gaussian_ratio: float = 1.2  # Of the two widths whose difference stands for the Laplacian.
    median_of: int = 7  # Rays.


DETECTION = DetectorSettings()

Profiles = Float[Array, "direction sample"]
Neighbours = Int[np.ndarray, "direction neighbour"]


def _canny(slopes: Profiles, across: Profiles, neighbours: Neighbours) -> tuple[Bool[Array, "..."], Profiles]:
    """Maxima of the slope along each ray, kept if strong, or weak but connected to strong ones."""
    before, after = jnp.roll(slopes, 1, axis=1), jnp.roll(slopes, -1, axis=1)
    typical = jnp.median(slopes.max(axis=1, where=SEARCHED, initial=0))
    weak = (slopes >= before) & (slopes > after) & (slopes > DETECTION.weak * typical) & SEARCHED
    touching = np.abs(OFFSETS - OFFSETS[:, None]) <= 1

    def grow(_: int, kept: Array) -> Array:
        return weak & (matmul(kept[neighbours].any(axis=1).astype(float), touching) > 0)

    kept = jax.lax.fori_loop(0, DETECTION.growth_rounds, grow, weak & (slopes > DETECTION.strong * typical))
    return kept, divide(after - before, 2 * (2 * slopes - before - after))


def _marr_hildreth(slopes: Profiles, across: Profiles, _: Neighbours) -> tuple[Bool[Array, "..."], Profiles]:
    """Zero crossings of the Laplacian of Gaussian of the polar image."""
    laplacian = (jnp.roll(slopes, 1, axis=1) - jnp.roll(slopes, -1, axis=1)) / (2 * SAMPLE_STEP) + across
    after = jnp.roll(laplacian, -1, axis=1)
    return (laplacian <= 0) & (after > 0) & SEARCHED, divide(-laplacian, after - laplacian)


DETECTORS: dict[str, Callable[[Profiles, Profiles, Neighbours], tuple[Array, Profiles]]] = {
    "canny": _canny,
    "marr-hildreth": _marr_hildreth,
}


@same_arithmetic()
def edge_radii(image: Image, guess: Spline, detector: str = "canny") -> Float[Array, " direction"]:
    """The boundary's radius from the guess's centre, in each of the dense directions, in mm.

    Each ray takes its strongest edge within five voxels of the guess, to a fraction of a voxel.
    """
    guess, directions, voxel = on_host(guess), dense_directions(guess.ndim), image.grid.voxel_size
    first = radial_matrix(*directions.shape, guess.knots) @ guess.coefficients
    radii = namespace(first).maximum(first[:, None] + voxel * OFFSETS, 0)
    return _detect(polar_samples(image, guess.centre, directions, radii), first, voxel, guess.ndim, detector)


def detected_spline(image: Image, guess: Spline, detector: str) -> Spline:
    """The spline nearest to `edge_radii`, with the guess's centre and knots."""
    radii: AnyArray = on_host(edge_radii(image, guess, detector))
    return Spline(guess.centre, least_squares_matrix(len(radii), guess.ndim, guess.knots) @ radii)


@functools.partial(jit, static_argnames=("ndim", "detector"))
def _detect(
    samples: Profiles, first: Float[Array, " direction"], voxel: Scalar, ndim: int, detector: str
) -> Float[Array, " direction"]:
    directions = dense_directions(ndim)
    neighbours = np.argsort(-directions @ directions.T, axis=1, kind="stable")[:, : DETECTION.median_of]
    samples -= samples.mean()
    samples *= jnp.sign(-jnp.sum(samples * OFFSETS))  # So that the region is bright.

    angle = DETECTION.across_rays * voxel / first.mean()
    along_edge, wider = (
        matmul(angular_smoothing(directions, k * angle), samples) for k in (1, DETECTION.gaussian_ratio)
    )
    slopes = matmul(along_edge, step_filter(OFFSETS, DETECTION.along_rays)) / (
        np.sqrt(2 * np.pi) * DETECTION.along_rays
    )
    # The Laplacian across the rays, as a difference of Gaussians.
    radial_blur = jax.nn.softmax(-0.5 * ((OFFSETS - OFFSETS[:, None]) / DETECTION.along_rays) ** 2, axis=0)
    across = (
        matmul(wider - along_edge, radial_blur)
        * 2
        / ((DETECTION.gaussian_ratio**2 - 1) * DETECTION.across_rays**2)
    )

    found, subsample = DETECTORS[detector](slopes, across, neighbours)
    rays, strongest = jnp.arange(len(first)), jnp.argmax(jnp.where(found, slopes, -jnp.inf), axis=1)
    offsets = jnp.asarray(OFFSETS)[strongest] + subsample[rays, strongest] * SAMPLE_STEP
    radii = jnp.where(found.any(axis=1), first + voxel * offsets, jnp.nan)
    filtered = jnp.nanmedian(radii[neighbours], axis=1)
    return jnp.where(jnp.isnan(filtered), first, filtered)
