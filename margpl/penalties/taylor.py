"""The earlier "variance-corrected" weights, which the paper sets out to improve on (§1)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.neighbours import closeness
from margpl.numerics import divide
from margpl.penalties.pairs import DRAWS_AT_ONCE, Pairs
from margpl.penalties.quadratic import Quadratic, Weights
from margpl.penalties.schemes import SMOOTH, Binary, Dilated, Scheme
from margpl.pytrees import pytree

NOTICEABLE = 0.01


class TaylorDiagnostics(NamedTuple):
    share_clipped: Float[Array, ""]


@pytree
class Taylor(Quadratic):
    """The penalty with `taylor_weights`, which reports how many of them were clipped."""

    share_clipped: Float[Array, ""]

    def diagnostics(self, image: Float[Array, "*grid"]) -> TaylorDiagnostics:
        return TaylorDiagnostics(self.share_clipped)


def taylor_weights(
    boundary: Boundary, grid: Grid, scheme: Scheme = SMOOTH, *, diagonals: bool = False
) -> tuple[Weights, Float[Array, ""]]:
    """w(θ̂) + ½ tr(F⁻¹ ∇²w), clipped to [0, 1], and the share of the boundary's pairs that were clipped.

    The boundary's pairs are those whose weight, before or after the correction, is not within 0.01 of 1.
    """
    if isinstance(scheme, Binary | Dilated):
        raise InputError("The method 'taylor' differentiates the weights, so it needs the 'smooth' scheme.")
    return _corrected(Pairs.near(boundary, grid, scheme, diagonals))


@jit
def _corrected(pairs: Pairs) -> tuple[Weights, Float[Array, ""]]:
    origin = jnp.zeros(pairs.level_set.loadings.shape[-1])

    def second_derivative(axis: Array) -> Array:
        return jax.jvp(lambda z: jax.jvp(pairs.gibbs, (z,), (axis,))[1], (origin,), (axis,))[1]

    # In z the covariance is the identity, so the trace is the Laplacian.
    laplacian = jax.lax.map(second_derivative, jnp.eye(len(origin)), batch_size=DRAWS_AT_ONCE).sum(axis=0)
    plugin = pairs.gibbs(origin)
    corrected = plugin + laplacian / 2
    near = (plugin < 1 - NOTICEABLE) | (jnp.abs(corrected - 1) > NOTICEABLE)
    near &= closeness(pairs.window.shape, pairs.offsets) > 0
    clipped = near & ((corrected < 0) | (corrected > 1))
    return pairs.on_whole_grid(corrected), divide(clipped.sum(), near.sum())
