"""Anderson acceleration of a fixed-point iteration x ← T(x) (Walker and Ni, 2011)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.numerics import matmul

DEPTH = 6


class History(NamedTuple):
    """The last few values of T(x) and of the weighted T(x) − x, in a ring."""

    images: Float[Array, "depth voxel"]
    residuals: Float[Array, "depth voxel"]
    length: Int[Array, ""]


def init(voxels: int) -> History:
    return History(jnp.zeros((DEPTH, voxels)), jnp.zeros((DEPTH, voxels)), jnp.zeros((), int))


def step(
    history: History, image: Float[Array, "*grid"], residual: Float[Array, "*grid"]
) -> tuple[History, Float[Array, "*grid"]]:
    """Add T(x) and its residual. Return the combination of all the images whose residual is least."""
    newest = jnp.arange(DEPTH) == history.length % DEPTH
    images = jnp.where(newest[:, None], image.ravel(), history.images)
    residuals = jnp.where(newest[:, None], residual.ravel(), history.residuals)
    earlier = (jnp.arange(DEPTH) < history.length) & ~newest
    differences = (residual.ravel() - residuals) * earlier[:, None]
    gram = matmul(differences, differences.T)
    gram += jnp.diag(1e-4 * jnp.diag(gram) + 1e-20)
    shares = jnp.linalg.solve(gram, matmul(differences, residual.ravel()))
    mixed = image + jnp.sum(shares[:, None] * (images - image.ravel()), axis=0).reshape(image.shape)
    return History(images, residuals, history.length + 1), mixed
