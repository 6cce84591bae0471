"""Gibbs weights from blurred labels (Fessler, Clinthorne and Rogers, 1992; Comtat and others, 2002)."""

import jax.numpy as jnp

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.geometry.neighbours import at_offset
from margpl.numerics import normal_cdf
from margpl.penalties.pairs import Pairs
from margpl.penalties.quadratic import Weights
from margpl.penalties.schemes import SMOOTH


def blurred_label_weights(boundary: Boundary, grid: Grid, *, diagonals: bool = False) -> Weights:
    """w = Σ l_i l_j over the labels inside and outside, each blurred by the boundary's standard deviation."""
    return _from_labels(Pairs.near(boundary, grid, SMOOTH, diagonals))


@jit
def _from_labels(pairs: Pairs) -> Weights:
    inside = normal_cdf(pairs.level_set.mean / pairs.level_set.sd)
    others = jnp.stack([at_offset(inside, (0, *offset)) for offset in pairs.offsets])
    return pairs.on_whole_grid(jnp.prod(inside * others + (1 - inside) * (1 - others), axis=1))
