"""Drawn regions on a scan's grid, and the volumes around them in which a physicist measures."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import fractions_and_distances
from margpl.geometry.grid import Grid
from margpl.geometry.neighbours import smoothed
from margpl.numerics import divide, einsum

LEAST_BODY_SHARE = 0.8  # Background is not measured in lung, or across the skin.
HOT_NEIGHBOUR_OVER_BACKGROUND = 3.0
NEIGHBOUR_FROM_VOXELS = 0.5


class Compartments(NamedTuple):
    """Each region's share of each voxel, the voxel's distance beyond it in voxels, and the body's share."""

    fractions: Float[Array, "region *grid"]
    beyond: Float[Array, "region *grid"]
    body: Float[Array, "*grid"]

    @staticmethod
    def of(boundary: Boundary, grid: Grid, body: Float[Array, "*grid"]) -> Compartments:
        fractions, distances = fractions_and_distances(boundary.shapes, grid.lattice)
        return Compartments(fractions, -distances / grid.voxel_size, body)

    @property
    def voxels(self) -> Float[Array, " region"]:
        return self.fractions.sum(axis=range(1, self.fractions.ndim))

    @property
    def is_nearest(self) -> Bool[Array, "region *grid"]:
        return self.beyond == self.beyond.min(axis=0)

    def within(self, voxels: float) -> Float[Array, "region *grid"]:
        """Each region, widened by this many voxels, but not into what is nearer another."""
        others = self.fractions.sum(axis=0) - self.fractions
        widened = jnp.clip(voxels + 0.5 - self.beyond, 0, 1) * self.is_nearest * (1 - others).clip(0)
        return jnp.maximum(widened, self.fractions)

    def shells(self, inner: float, outer: float) -> Float[Array, "region *grid"]:
        """The soft tissue from `inner` to `outer` voxels beyond each region."""
        return (self.within(outer) - self.within(inner)) * (self.body > LEAST_BODY_SHARE)

    def spread(self, values: Float[Array, " region"]) -> Float[Array, "*grid"]:
        """In each voxel, the value of the nearest region."""
        return values[self.beyond.argmin(axis=0)]

    def hot_neighbours(self, image: Float[Array, "*grid"], shells: Array) -> Bool[Array, "region *grid"]:
        """What one would cut out by eye: hot voxels beyond a valley, or as far out as the shells."""
        smooth = smoothed(image, jnp.ones(image.shape, bool))
        axes = tuple(range(1, shells.ndim))
        typical = jnp.nanmedian(jnp.where(shells > 0.5, smooth, jnp.nan), axes, keepdims=True)
        rise = sum(
            a * b for a, b in zip(jnp.gradient(smooth), jnp.gradient(self.beyond, axis=axes), strict=True)
        )
        apart = ((rise > 0) & (self.beyond > NEIGHBOUR_FROM_VOXELS)) | (shells > 0.5)
        return apart & (smooth > HOT_NEIGHBOUR_OVER_BACKGROUND * typical)


def sums(weights: Float[Array, "region *grid"], image: Float[Array, "*grid"]) -> Float[Array, " region"]:
    return einsum("r...,...->r", weights, image)


def normalized(weights: Float[Array, "region *grid"]) -> Float[Array, "region *grid"]:
    """Weights that give a mean. An empty volume has a mean of 0."""
    return divide(weights, weights.sum(axis=range(1, weights.ndim), keepdims=True))
