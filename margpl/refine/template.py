"""A region's fit as an image on the scan's grid."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.numerics import matmul
from margpl.refine.box import Box, Frame, interpolating, separable
from margpl.refine.observation import Template
from margpl.refine.posterior import Fit, Posterior
from margpl.refine.shapes import Outline, Pose, fractions_at, posed_outline

TILE = 8
MARGIN_VOXELS = 2


@functools.partial(jit, static_argnames="shape")
def fractions_on_grid(
    frame: Frame, pivot: Float[Array, " dim"], shape: tuple[int, ...], outline: Outline, pose: Pose
) -> Float[Array, "*grid"]:
    """The share of each voxel that is inside. Tiles cover the region, so its size compiles nothing."""
    tile, indices = (
        np.minimum(shape, TILE),
        frame.from_world(posed_outline(outline, pose, pivot)) / frame.spacing,
    )
    low = jnp.floor(indices.min(axis=0) - MARGIN_VOXELS).astype(int).clip(0)
    high = jnp.minimum(indices.max(axis=0) + 1 + MARGIN_VOXELS, np.array(shape))
    tiles = jnp.ceil((high - low) / tile).astype(int).clip(0)

    def fill(number: Array, image: Array) -> Array:
        first = jnp.minimum(low + tile * jnp.stack(jnp.unravel_index(number, tuple(tiles))), shape - tile)
        points = frame.to_world(
            [*map(jnp.add, frame.voxels(tuple(tile)), first * frame.spacing, strict=True)]
        )
        return jax.lax.dynamic_update_slice(
            image, fractions_at(outline, pose, pivot, points, frame), [*first]
        )

    return jax.lax.fori_loop(0, tiles.prod(), fill, jnp.zeros(shape))


@jit
def template_of(
    frame: Frame,
    smooth: Float[Array, "*grid"],
    in_any: Float[Array, "*grid"],
    inside: Float[Array, "*grid"],
    box: Box,
    fit: Fit,
    found: Posterior,
) -> Template:
    """What spills into another region is that one's own.

    Sharpening digs a trench around a hot region, which can be no deeper than the `smooth` image there.
    """
    to_voxels = interpolating(frame.voxels(inside.shape), box.cells)
    contrast, halo = separable(found.contrast, to_voxels), separable(found.halo, to_voxels)
    excess = inside * contrast + (1 - in_any).clip(0) * halo
    as_seen = _diffused(excess, fit.activity.blur / frame.spacing**2)
    return Template(inside, excess, jnp.maximum(as_seen, jnp.minimum(excess, -smooth.clip(0))))


def _diffused(image: Float[Array, "*grid"], variances: Float[Array, " dim"]) -> Float[Array, "*grid"]:
    """By the heat equation, with these variances in voxels². Small negative ones sharpen."""

    def along(size: int, variance: Array) -> Array:
        angles = np.pi * np.arange(size) / size
        waves = np.cos(np.outer(np.arange(size) + 0.5, angles))
        waves /= np.linalg.norm(waves, axis=0)
        return matmul(waves * jnp.exp(variance * (np.cos(angles) - 1)), waves.T)

    return separable(image, [along(*each) for each in zip(image.shape, variances, strict=True)])
