"""Rotating a square image onto one view's lattice [depth, bin], and back, by gathers of whole axial rows."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from margpl.numerics import add_up

SIZES = 8  # Sizes that follow the patient are rounded up to one of this many across the detector.
BALANCING_ROUNDS = 3
MOST_SAMPLES_OF_A_VOXEL = 6  # No turned square of side 2 holds more points of a unit lattice.


class Gather(NamedTuple):
    """A sparse matrix with the same few entries in each row."""

    sources: Int[Array, "*view tap target"]
    weights: Float[Array, "*view tap target"]

    def __call__(self, rows: Float[Array, "source z"]) -> Float[Array, "target z"]:
        fetch = functools.partial(jnp.take, rows, axis=0, mode="clip")
        taps = zip(self.sources, self.weights, strict=True)
        return add_up(fetch(source) * weight[:, None] for source, weight in taps)


def size_like(reference: int, least: float, steps: float = math.inf) -> int:
    """The first size from `least` with the parity of `reference`, so that centred lattices coincide.

    Few distinct sizes mean few compilations, so up to `reference` there are only about `steps` of them.
    """
    step = 2 * max(round(reference / steps / 2), 1)
    return reference + step * math.ceil((least - reference) / step - 1e-6)


def _centred_indices(shape: tuple[int, int]) -> tuple[Array, Array]:
    first, second = jnp.indices(shape, dtype=float).reshape(2, -1)
    return first - (shape[0] - 1) / 2, second - (shape[1] - 1) / 2


def bilinear_rotation(
    angle: Float[Array, ""], shift: Float[Array, "2"], width: int, lattice: tuple[int, int]
) -> Gather:
    """Interpolation at the lattice's points. Depth grows towards the detector.

    The lattice's middle is `shift` voxels from the image's, in depth and along the bins.
    """
    depth, across = map(jnp.add, _centred_indices(lattice), shift, strict=True)
    x = -jnp.sin(angle) * depth + jnp.cos(angle) * across + (width - 1) / 2
    y = -jnp.cos(angle) * depth - jnp.sin(angle) * across + (width - 1) / 2
    i = jnp.floor(x) + jnp.array([0, 0, 1, 1])[:, None]
    j = jnp.floor(y) + jnp.array([0, 1, 0, 1])[:, None]
    weights = (1 - jnp.abs(x - i)) * (1 - jnp.abs(y - j))
    # Weights that are only rounding error would give a voxel more samples than the transpose has room for.
    used = (i >= 0) & (i < width) & (j >= 0) & (j < width) & (weights > 1e-4)
    return Gather(jnp.where(used, i * width + j, 0).astype(jnp.int32), jnp.where(used, weights, 0))


def rotation_pair(
    angle: Float[Array, ""],
    shift: Float[Array, "2"],
    field: Bool[Array, "width width"],
    lattice: tuple[int, int],
) -> tuple[Gather, Gather]:
    """The rotation of the voxels in `field` onto the lattice, and its exact transpose."""
    width = len(field)
    x, y = _centred_indices((width, width))
    seen_whole = jnp.abs(jnp.cos(angle) * x - jnp.sin(angle) * y - shift[1]) < (lattice[1] - 1) / 2 - 0.4
    sources, weights = _balanced(bilinear_rotation(angle, shift, width, lattice), seen_whole & field.ravel())
    forward = Gather(sources, weights * field.ravel()[sources])
    return forward, _transposed(forward, width**2, lattice)


def _balanced(rotation: Gather, voxels: Bool[Array, " voxel"]) -> Gather:
    """Rescale so that each of `voxels` gives exactly one count.

    Bilinear weights keep a flat image flat, but a point's brightness varies by up to 20% between views.
    Scaling rows and columns in turn (Sinkhorn's method) gets both right.
    """
    sources, original = rotation

    def scale(_: int, weights: Array) -> Array:
        weights *= original.sum(0) / jnp.maximum(weights.sum(0), 1e-9)
        received = jnp.zeros(len(voxels)).at[sources].add(weights)
        return weights / jnp.where(voxels, received, 1)[sources]

    return Gather(sources, jax.lax.fori_loop(0, BALANCING_ROUNDS, scale, original))


def _transposed(rotation: Gather, voxels: int, lattice: tuple[int, int]) -> Gather:
    # A voxel's samples lie in one 3 × 3 block of the lattice, so their indices modulo 3 tell them apart.
    # Each sets its own bit at the voxel, and takes the tap numbered by how many lower bits are set.
    sample = jnp.broadcast_to(jnp.arange(lattice[0] * lattice[1], dtype=jnp.int32), rotation.sources.shape)
    bit = 1 << (sample // lattice[1] % 3 * 3 + sample % lattice[1] % 3)
    voxel = jnp.where(rotation.weights > 0, rotation.sources, voxels)
    bits = jnp.zeros(voxels + 1, jnp.int32).at[voxel].add(bit)
    tap = jax.lax.population_count(bits[voxel] & (bit - 1))

    def place(values: Array) -> Array:
        empty = jnp.zeros((MOST_SAMPLES_OF_A_VOXEL, voxels), values.dtype)
        return empty.at[tap, voxel].set(values, mode="drop")

    return Gather(place(sample), place(rotation.weights))
