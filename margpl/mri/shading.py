"""Grey levels that vary along the boundary, as they do in real images but not in the paper's model."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.numerics import divide, matmul

NEGLIGIBLE = 0.05  # As a share of the contrast.


def shading(
    values: Float[Array, " voxel"], sides: Bool[Array, "2 voxel"], basis: Float[Array, "voxel knot"]
) -> Float[Array, "2 voxel"]:
    """How the grey level inside, and outside, departs from its mean in each voxel's direction.

    A departure that noise explains is shrunk to exactly zero, which leaves the paper's model.
    """
    knots = basis.shape[1]
    means = divide(matmul(sides.astype(float), values), sides.sum(axis=1))

    def departure(side: Array, mean: Array) -> Array:
        gram = matmul(basis.T * side, basis)
        ridge = (0.02 * jnp.trace(gram) / knots + 1e-6) * jnp.eye(knots)
        fitted = matmul(basis, jnp.linalg.solve(gram + ridge, matmul(side * (values - mean), basis)))
        noise = divide(jnp.sum(side * (values - mean - fitted) ** 2), side.sum() - knots)
        harmless = 3 * knots * noise + side.sum() * (NEGLIGIBLE * (means[0] - means[1])) ** 2
        found = jnp.sum(side * fitted**2)
        return fitted * divide(jnp.maximum(found - harmless, 0), found)

    return jax.vmap(departure)(sides, means)
