"""A region's fit as an image on the scan's grid."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.numerics import matmul
from margpl.refine.box import Box, Frame, interpolating, separable
from margpl.refine.shapes import Outline, Pose, fractions_at


class Template(NamedTuple):
    """The share of each voxel that is inside, the excess activity, and that as the projector needs it.

    The last has the blur that the system model lacks, from motion for one, or is sharpened.
    """

    inside: Float[Array, "*grid"]
    excess: Float[Array, "*grid"]
    as_seen: Float[Array, "*grid"]


@functools.partial(jax.jit, static_argnames=("window", "shape"))
def fractions_on_grid(
    outline: Outline,
    pose: Pose,
    pivot: Array,
    box: Box,
    frame: Frame,
    window: tuple[int, ...],
    shape: tuple[int, ...],
) -> Float[Array, "*grid"]:
    """The share of each voxel that is inside, computed in a `window` of voxels around the box's centre."""
    first = jnp.round(box.centre / frame.spacing - (np.array(window) - 1) / 2).astype(int)
    first = jnp.clip(first, 0, np.subtract(shape, window))
    points = frame.to_world(
        [at + corner for at, corner in zip(frame.voxels(window), first * frame.spacing, strict=True)]
    )
    inside = jax.lax.map(lambda plane: fractions_at(outline, pose, pivot, plane, frame), points)
    return jax.lax.dynamic_update_slice(jnp.zeros(shape), inside, list(first))


@jax.jit
def template_of(
    inside: Float[Array, "*grid"],
    in_any: Float[Array, "*grid"],
    box: Box,
    contrast: Float[Array, "*cells"],
    halo: Float[Array, "*cells"],
    blur: Float[Array, " dim"],
    smooth: Float[Array, "*grid"],
    frame: Frame,
) -> Template:
    """What spills into another region is that one's own.

    Sharpening digs a trench around a hot region, which can be no deeper than the `smooth` image there.
    """
    to_voxels = interpolating(frame.voxels(inside.shape), box.cells)
    excess = inside * separable(contrast, to_voxels) + (1 - in_any).clip(0) * separable(halo, to_voxels)
    as_seen = _diffused(excess, blur / frame.spacing**2)
    return Template(inside, excess, jnp.maximum(as_seen, jnp.minimum(excess, -smooth.clip(0))))


def _diffused(image: Float[Array, "*grid"], variances: Float[Array, " dim"]) -> Float[Array, "*grid"]:
    """By the heat equation, with these variances in voxels². Small negative ones sharpen."""

    def along(size: int, variance: Array) -> Array:
        angles = np.pi * np.arange(size) / size
        waves = np.cos(np.outer(np.arange(size) + 0.5, angles))
        waves /= np.linalg.norm(waves, axis=0)
        return matmul(waves * jnp.exp(variance * (np.cos(angles) - 1)), waves.T)

    return separable(image, [along(*each) for each in zip(image.shape, variances, strict=True)])
