"""Finding a closed edge around a seed, of unknown size and sign, well enough to start a fit."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from margpl.boundary.spline import (
    DEFAULT_KNOTS,
    DENSE_DIRECTIONS,
    FULL_ANGLE,
    Spline,
    even_directions,
    least_squares_matrix,
    radial_matrix,
)
from margpl.geometry.image import Image
from margpl.mri.arrays import AnyArray, namespace, ratio, same_arithmetic, scan
from margpl.mri.polar import angular_smoothing, polar_samples, step_filter

DIRECTIONS = {2: 64, 3: 256}
LOG_RADII = np.linspace(-0.8, 0.8, 33)  # Where a ray is sampled, about its present radius.
SAMPLES_PER_RADIUS = 20
RELATIVE_RADII = (np.arange(32) + 0.5) / SAMPLES_PER_RADIUS  # Where the levels on each side are read.
NOISE_PATCH = 16  # Voxels along each axis.


@dataclasses.dataclass(frozen=True)
class SearchSettings:
    """Empirical values. They pick where the fit starts, and have no part in its likelihood."""

    smallest_voxels: float = 2.0  # The radius of the smallest starting sphere.
    size_ratio: float = 1.5  # At most, between one starting sphere and the next.
    stages: int = 6
    # From the first stage to the last.
    filter_width: tuple[float, float] = (0.2, 0.07)  # In ln radius.
    move_sd: tuple[float, float] = (0.6, 0.15)  # In ln radius.
    smoothing_angle: tuple[float, float] = (0.45, 0.2)  # In radians.
    peak_power: int = 8  # The mean under this power of the edge strength is a soft argmax.
    faint_edge: float = 0.1  # A ray whose edge has this share of the mean strength moves half way.
    least_radius: float = 0.2  # As a share of the mean radius.
    oversize: float = 1.2  # The largest outline kept, over `largest_radius`.
    # The step in grey level over its standard error, in 2D and 3D. Outlines of pure noise stay below it.
    significant_score: tuple[float, float] = (8.0, 12.0)
    noise_floor: float = 1e-3  # As a share of the contrast, for images with no noise.
    # Outlines are ranked by contrast × closedness ** closedness_power / radius ** size_power.
    closedness_power: float = 3
    size_power: float = 0.75


SEARCH = SearchSettings()


class Outlines(NamedTuple):
    """Candidates for the boundary. `contrasts` are steps in grey level, positive if of the usual sign."""

    centres: Float[AnyArray, "outline dim"]
    radii: Float[AnyArray, "outline direction"]
    contrasts: Float[AnyArray, "outline direction"]


class Stage(NamedTuple):
    smoothing: Float[AnyArray, "*stage direction direction"]
    edge_filter: Float[AnyArray, "*stage sample sample"]
    move_prior: Float[AnyArray, "*stage sample"]


@same_arithmetic()
def search_boundary(image: Image, seed: Float[AnyArray, " dim"], knots: int, largest_radius: float) -> Spline:
    """Let spheres of many sizes settle on edges, and keep the one that best stands for a region."""
    xp, grid, ndim = namespace(image, seed), image.grid, image.grid.ndim
    largest = min(largest_radius, float(np.max(grid.spacing * grid.shape)) / 2)
    smallest = min(SEARCH.smallest_voxels * grid.voxel_size, largest)
    sizes = np.geomspace(smallest, largest, 1 + math.ceil(math.log(largest / smallest, SEARCH.size_ratio)))
    radii = xp.outer(sizes, np.ones(DIRECTIONS[ndim]))
    spheres = Outlines(xp.tile(seed, (len(sizes), 1)), radii, xp.zeros_like(radii))
    outlines = scan(functools.partial(_moved_to_edges, image), spheres, _stages(ndim))
    best = _best(image, seed, outlines, largest)

    rough, dense = DEFAULT_KNOTS[ndim], DENSE_DIRECTIONS[ndim]
    coefficients = least_squares_matrix(DIRECTIONS[ndim], ndim, rough) @ outlines.radii[best]
    change_of_knots = least_squares_matrix(dense, ndim, knots) @ radial_matrix(dense, ndim, rough)
    return Spline(outlines.centres[best], change_of_knots @ coefficients)


@functools.cache
def _stages(ndim: int) -> Stage:
    """From coarse to fine."""
    directions = even_directions(DIRECTIONS[ndim], ndim)
    angles, widths, move_sds = (
        np.geomspace(*ends, SEARCH.stages)
        for ends in (SEARCH.smoothing_angle, SEARCH.filter_width, SEARCH.move_sd)
    )
    return Stage(
        smoothing=np.stack([angular_smoothing(directions, angle) for angle in angles]),
        edge_filter=np.stack([step_filter(LOG_RADII, width) for width in widths]),
        move_prior=np.exp(-0.5 * (LOG_RADII / move_sds[:, None]) ** 2),
    )


def _moved_to_edges(image: Image, outlines: Outlines, stage: Stage) -> Outlines:
    """Move each ray to its strongest edge nearby, smooth each outline, and centre it anew."""
    xp, ndim = namespace(image, outlines), image.grid.ndim
    count, knots = DIRECTIONS[ndim], DEFAULT_KNOTS[ndim]
    directions = even_directions(count, ndim)
    samples = polar_samples(
        image, outlines.centres, directions, outlines.radii[..., None] * np.exp(LOG_RADII)
    )
    samples = stage.smoothing @ (samples - samples.mean(axis=(1, 2), keepdims=True))
    contrasts = samples @ step_filter(LOG_RADII, max(SEARCH.filter_width))[:, len(LOG_RADII) // 2]
    signs = xp.sign(contrasts.sum(axis=1, keepdims=True))

    edges = xp.maximum(signs[..., None] * (samples @ stage.edge_filter), 0) * stage.move_prior
    strongest = edges.max(axis=-1)
    peaks = ratio(edges, strongest[..., None]) ** SEARCH.peak_power
    confidence = ratio(strongest, strongest + SEARCH.faint_edge * strongest.mean(axis=1, keepdims=True))
    radii = outlines.radii * xp.exp(confidence * ratio(peaks @ LOG_RADII, peaks.sum(axis=-1)))

    radii = radii @ least_squares_matrix(count, ndim, knots).T @ radial_matrix(count, ndim, knots).T
    shifts = ndim * radii @ directions / count
    radii = xp.maximum(radii - shifts @ directions.T, SEARCH.least_radius * radii.mean(axis=1, keepdims=True))
    return Outlines(outlines.centres + shifts, radii, signs * contrasts)


def _best(image: Image, seed: Float[AnyArray, " dim"], outlines: Outlines, largest: float) -> AnyArray:
    """The index of the one with a strong edge all round, and small, as the body also surrounds the seed."""
    xp, ndim = namespace(image, outlines), image.grid.ndim
    size, contrast = outlines.radii.mean(axis=1), xp.maximum(outlines.contrasts.mean(axis=1), 0)
    closedness = ratio(contrast**2, xp.mean(outlines.contrasts**2, axis=1))
    towards_seed = seed - outlines.centres
    facing = xp.argmax(towards_seed @ even_directions(DIRECTIONS[ndim], ndim).T, axis=1)
    holds_seed = xp.linalg.norm(towards_seed, axis=1) < outlines.radii[np.arange(len(size)), facing]
    allowed = holds_seed & (size < SEARCH.oversize * largest)
    noise = _noise_near(image, seed) + SEARCH.noise_floor * contrast + 1e-30
    score = allowed * _level_difference(image, outlines) / noise
    merit = contrast * closedness**SEARCH.closedness_power / size**SEARCH.size_power
    merit = merit * (score > SEARCH.significant_score[ndim - 2])
    return xp.where(merit.max() > 0, merit.argmax(), score.argmax())


def _level_difference(image: Image, outlines: Outlines) -> Float[AnyArray, " outline"]:
    """The step between the means inside and just outside, over its standard error in noise of variance 1."""
    xp, ndim = namespace(image, outlines), image.grid.ndim
    lengths = outlines.radii[..., None] * RELATIVE_RADII
    samples = polar_samples(image, outlines.centres, even_directions(DIRECTIONS[ndim], ndim), lengths)
    # How many voxels each sample stands for: it cannot know more than one.
    cones = FULL_ANGLE[ndim] / DIRECTIONS[ndim] * (lengths / image.grid.voxel_size) ** ndim
    voxels = xp.minimum(cones / (SAMPLES_PER_RADIUS * RELATIVE_RADII), 1)
    sides = np.stack([RELATIVE_RADII < 1, RELATIVE_RADII > 1], axis=1).astype(float)
    counts = voxels.sum(axis=1) @ sides
    inside, outside = ((voxels * samples).sum(axis=1) @ sides / counts).T
    return xp.abs(inside - outside) / xp.sqrt(xp.sum(1 / counts, axis=1))


def _noise_near(image: Image, seed: Float[AnyArray, " dim"]) -> Float[AnyArray, ""]:
    """A robust standard deviation, from the median difference between neighbours."""
    xp, grid = namespace(image, seed), image.grid
    shape = np.minimum(grid.shape, NOISE_PATCH)
    # Seeds are often at a voxel's centre, where rounding must not pick the patch.
    middle = ((seed - grid.origin) @ grid.lattice.inverse_steps.T + 1e-3).astype(int)
    first = xp.clip(middle - shape // 2, 0, np.array(grid.shape) - shape)
    patch = xp.asarray(image.values)[xp.ix_(*(first[axis] + np.arange(n) for axis, n in enumerate(shape)))]
    return xp.median(xp.abs(xp.diff(patch, axis=int(grid.spacing.argmin())))) / (ndtri(0.75) * math.sqrt(2))
