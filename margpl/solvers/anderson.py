"""Anderson acceleration of a fixed-point iteration x ← T(x) (Walker and Ni, 2011)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.numerics import add_up, matmul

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
    newest = history.length % DEPTH
    images, residuals = (
        history.images.at[newest].set(image.ravel()),
        history.residuals.at[newest].set(residual.ravel()),
    )
    earlier = (jnp.arange(DEPTH) < history.length) & (jnp.arange(DEPTH) != newest)
    differences = (residual.ravel() - residuals) * earlier[:, None]
    gram = matmul(differences, differences.T)
    gram += jnp.diag(1e-4 * jnp.diag(gram) + 1e-20)
    shares = jnp.linalg.solve(gram, matmul(differences, residual.ravel()))
    mixed = image + add_up(shares[k] * (images[k].reshape(image.shape) - image) for k in range(DEPTH))
    return History(images, residuals, history.length + 1), mixed
