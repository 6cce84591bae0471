"""Finding a closed edge around a seed, of unknown size and sign, well enough to start a fit."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.spline import (
    DEFAULT_KNOTS,
    FULL_ANGLE,
    Spline,
    even_directions,
    least_squares_matrix,
    radial_matrix,
)
from margpl.geometry.image import Image
from margpl.mri.misfit import noise_near
from margpl.mri.polar import angular_smoothing, polar_samples, step_filter
from margpl.numerics import divide, matmul

DIRECTIONS = {2: 64, 3: 256}
LOG_RADII = np.linspace(-0.8, 0.8, 33)
# Coarse to fine: the edge filter's width and the search's range (in ln radius), and the angle averaged over.
SCHEDULE = np.stack([np.geomspace(0.2, 0.07, 6), np.geomspace(0.6, 0.15, 6), np.geomspace(0.45, 0.2, 6)], 1)
CLEAR_SCORE = {2: 8.0, 3: 12.0}  # Contrast over its standard error. Outlines of pure noise stay below it.


class Candidate(NamedTuple):
    centre: Float[Array, " dim"]
    radii: Float[Array, " direction"]
    contrasts: Float[Array, " direction"]


@functools.partial(jax.jit, static_argnames=("knots", "largest_radius"))
def search_boundary(image: Image, seed: Float[Array, " dim"], knots: int, largest_radius: float) -> Spline:
    """Let spheres of many sizes settle on edges, and keep the one that best stands for a region.

    That is one with a strong edge all the way round, and small rather than large, since the body's own
    outline also surrounds the seed.
    """
    grid = image.grid
    largest = min(largest_radius, float(np.max(grid.spacing * grid.shape)) / 2)
    smallest = min(2 * grid.voxel_size, largest)
    sizes = np.geomspace(smallest, largest, 1 + math.ceil(math.log(largest / smallest, 1.5)))
    centres, radii, contrasts = jax.vmap(lambda size: _settle(image, seed, size))(jnp.asarray(sizes))

    size, contrast = radii.mean(axis=1), jnp.maximum(contrasts.mean(axis=1), 0)
    closedness = divide(contrast**2, jnp.mean(contrasts**2, axis=1))
    towards_seed = seed - centres
    facing = jnp.argmax(matmul(towards_seed, even_directions(radii.shape[1], grid.ndim).T), axis=1)
    holds_seed = jnp.linalg.norm(towards_seed, axis=1) < radii[jnp.arange(len(sizes)), facing]
    allowed = holds_seed & (size < 1.2 * largest)
    difference = jax.vmap(lambda *candidate: _level_difference(image, *candidate))(centres, radii)
    score = allowed * difference / (noise_near(image, seed) + 1e-3 * contrast + 1e-30)
    merit = (score > CLEAR_SCORE[grid.ndim]) * contrast * closedness**3 / size**0.75
    best = jnp.where(merit.max() > 0, merit.argmax(), score.argmax())

    ndim, rough = grid.ndim, DEFAULT_KNOTS[grid.ndim]
    found = Spline(centres[best], matmul(least_squares_matrix(DIRECTIONS[ndim], ndim, rough), radii[best]))
    return Spline.through(found.centre, found.radius, knots)


def _settle(image: Image, seed: Float[Array, " dim"], size: Float[Array, ""]) -> Candidate:
    ndim, count = image.grid.ndim, DIRECTIONS[image.grid.ndim]
    directions, knots = even_directions(count, ndim), DEFAULT_KNOTS[ndim]
    nearest_spline = radial_matrix(count, ndim, knots) @ least_squares_matrix(count, ndim, knots)

    def move(candidate: Candidate, stage: Array) -> tuple[Candidate, None]:
        width, reach, angle = stage
        samples = polar_samples(
            image, candidate.centre, directions, candidate.radii[:, None] * np.exp(LOG_RADII)
        )
        samples = matmul(angular_smoothing(directions, angle), samples - samples.mean())
        broad = matmul(samples, step_filter(LOG_RADII, 0.2))[:, len(LOG_RADII) // 2]
        sign = jnp.sign(broad.sum())
        edges = jnp.maximum(sign * matmul(samples, step_filter(LOG_RADII, width)), 0)
        edges *= jnp.exp(-0.5 * (LOG_RADII / reach) ** 2)
        # A ray's strongest edge pulls it, unless that is faint beside the other rays'.
        pull = divide(edges, edges.max(axis=1, keepdims=True)) ** 8
        faint = divide(edges.max(axis=1), edges.max(axis=1) + 0.1 * edges.max(axis=1).mean())
        steps = faint * divide(matmul(pull, LOG_RADII), pull.sum(axis=1))
        radii = matmul(nearest_spline, candidate.radii * jnp.exp(steps))
        shift = ndim * matmul(radii, directions) / count
        radii = jnp.maximum(radii - matmul(directions, shift), 0.2 * radii.mean())
        return Candidate(candidate.centre + shift, radii, sign * broad), None

    sphere = Candidate(seed, jnp.full(count, size), jnp.zeros(count))
    return jax.lax.scan(move, sphere, jnp.asarray(SCHEDULE))[0]


def _level_difference(image: Image, centre: Float[Array, " dim"], radii: Float[Array, " direction"]) -> Array:
    """The step between the means inside and just outside, over its standard error in noise of variance 1."""
    ndim, shares = image.grid.ndim, (np.arange(32) + 0.5) / 20
    lengths = radii[:, None] * shares
    samples = polar_samples(image, centre, even_directions(len(radii), ndim), lengths)
    # How many voxels each sample stands for: it cannot know more than one.
    voxels = jnp.minimum(
        FULL_ANGLE[ndim] / len(radii) * (lengths / image.grid.voxel_size) ** ndim / (20 * shares), 1
    )
    inside, outside = voxels * (shares < 1), voxels * (shares > 1)
    step = jnp.average(samples, weights=inside) - jnp.average(samples, weights=outside)
    return jnp.abs(step) * jax.lax.rsqrt(1 / inside.sum() + 1 / outside.sum())
