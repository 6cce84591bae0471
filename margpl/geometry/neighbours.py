"""Pairs of neighbouring voxels. A pair is stored at its first voxel, under the offset to its second."""

import functools
import itertools
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

from margpl.compiling import jit
from margpl.numerics import divide

Offset = tuple[int, ...]


def neighbour_offsets(ndim: int, diagonals: bool = False) -> tuple[Offset, ...]:
    """Offsets that list each pair once: those that share a face or, with `diagonals`, any corner.

    >>> neighbour_offsets(2)
    ((1, 0), (0, 1))
    """
    forward = (o for o in itertools.product((1, 0, -1), repeat=ndim) if o > (0,) * ndim)
    return tuple(o for o in forward if diagonals or sum(map(abs, o)) == 1)


def at_offset(values: Shaped[Array, "*grid"], offset: Offset) -> Shaped[Array, "*grid"]:
    """values[i + offset] at each voxel i, and zero where that is off the grid. Further axes come last."""
    edges = [(-step, step, 0) for step in offset] + [(0, 0, 0)] * (values.ndim - len(offset))
    values = jnp.asarray(values)
    return jax.lax.pad(values, jnp.zeros_like(values, shape=()), edges)


def opposite(offset: Offset) -> Offset:
    return tuple(-step for step in offset)


@functools.partial(jit, static_argnames=("shape", "offsets"))
def closeness(shape: tuple[int, ...], offsets: tuple[Offset, ...]) -> Float[Array, "offset *grid"]:
    """One over each pair's distance in voxels, and zero for pairs that leave the grid."""
    return jnp.stack([at_offset(jnp.ones(shape), offset) / math.hypot(*offset) for offset in offsets])


def smoothed(image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> Float[Array, "*grid"]:
    """The mean of each voxel and its face neighbours, within `field`."""

    def total(values: Array) -> Array:
        offsets = neighbour_offsets(image.ndim)
        return sum((at_offset(values, o) + at_offset(values, opposite(o)) for o in offsets), values)

    return field * divide(total(image * field), total(field.astype(float)))


def eroded(mask: Bool[Array, "*grid"], depth: int) -> Bool[Array, "*grid"]:
    """The voxels more than `depth` steps from any outside the mask. The grid's border does not count."""
    offsets = [each for offset in neighbour_offsets(mask.ndim) for each in (offset, opposite(offset))]

    def wear(_: int, kept: Array) -> Array:
        return kept & ~jnp.stack([at_offset(~kept, offset) for offset in offsets]).any(axis=0)

    return jax.lax.fori_loop(0, depth, wear, mask)
