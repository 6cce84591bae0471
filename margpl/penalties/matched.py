"""Weights that average each pair's prior variance over the boundary's posterior, not its precision."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.geometry.grid import Grid
from margpl.numerics import Scalar, einsum
from margpl.penalties.closed_form import straddle_probabilities
from margpl.penalties.pairs import Pairs
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, uniform_weights
from margpl.penalties.schemes import BINARY
from margpl.pytrees import pytree


@pytree
class Matched:
    """w = 1 / (1 + 2β Σ c² P), where a pair straddles a region of contrast c with probability P.

    A pair's difference has variance 1/2β within a tissue, and c² more across a boundary. The contrasts are
    read from the image as it is reconstructed, by the linear functions `contrast`.
    """

    straddling: Float[Array, "region offset *grid"]
    contrast: Float[Array, "region *grid"]
    uniform: Weights
    beta: Scalar
    model_lasts = True

    def weights(self, image: Float[Array, "*grid"]) -> Weights:
        contrasts = einsum("r...,...->r", self.contrast, image)
        added_variance = einsum("r,r...->...", contrasts**2, self.straddling) * self.uniform.values
        return self.uniform.scaled(1 / (1 + 2 * self.beta * added_variance))

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        return Quadratic(self.weights(image), self.beta).quadratic_at(image, field)


def matched_penalty(
    boundary: Boundary,
    grid: Grid,
    contrast: Float[Array, "region *grid"],
    beta: Scalar,
    *,
    diagonals: bool = False,
) -> Matched:
    pairs, uniform = Pairs.near(boundary, grid, BINARY, diagonals), uniform_weights(grid, diagonals)
    kept = jax.vmap(pairs.on_whole_grid)(1 - straddle_probabilities(pairs)).values
    return Matched(1 - kept / jnp.maximum(uniform.values, 1e-9), contrast, uniform, beta)
