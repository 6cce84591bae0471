"""Weight schemes: a pair's Gibbs weight, from its two voxels' signed distances to a boundary.

A scheme is any hashable function of two arrays of distances (in voxels, positive inside) that gives weights
from 0 to 1. If it has an attribute `reach`, pairs farther outside than that are taken to have weight 1.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

Distances = Float[Array, "*pairs"]
Scheme = Callable[[Distances, Distances], Float[Array, "*pairs"]]


@dataclasses.dataclass(frozen=True)
class Binary:
    """0 for a pair that straddles the boundary, and otherwise 1."""

    reach = 1.0

    def __call__(self, first: Distances, second: Distances) -> Float[Array, "*pairs"]:
        return ((first > 0) == (second > 0)).astype(float)


@dataclasses.dataclass(frozen=True)
class Dilated:
    """Also 0 for a pair whose midpoint is within `half_width` voxels of the boundary."""

    half_width: float = 1.0

    @property
    def reach(self) -> float:
        return self.half_width + 1

    def __call__(self, first: Distances, second: Distances) -> Float[Array, "*pairs"]:
        return Binary()(first, second) * (jnp.abs(first + second) > 2 * self.half_width)


@dataclasses.dataclass(frozen=True)
class Smooth:
    """s_i s_j + (1 − s_i)(1 − s_j), where s = sigmoid(distance / width): `Binary` with a soft edge."""

    width: float = 0.25

    @property
    def reach(self) -> float:
        return 12 * self.width + 1

    def __call__(self, first: Distances, second: Distances) -> Float[Array, "*pairs"]:
        return (1 + jnp.tanh(first / (2 * self.width)) * jnp.tanh(second / (2 * self.width))) / 2


BINARY, SMOOTH = Binary(), Smooth()
SCHEMES: dict[str, Scheme] = {"binary": BINARY, "dilated": Dilated(), "smooth": SMOOTH}
