"""A level set as a weight scheme sees it: near the boundary, in voxels, pair by pair."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary, LevelSet
from margpl.boundary.window import Window, window_around
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.neighbours import Offset, at_offset, closeness, neighbour_offsets
from margpl.numerics import einsum
from margpl.penalties.quadratic import Weights
from margpl.penalties.schemes import Scheme
from margpl.pytrees import pytree, static

DRAWS_AT_ONCE = 16
MOST_LOADINGS = 2**29


@pytree
class Pairs:
    """The pairs of neighbours in a window, and the level set there in units of voxels."""

    level_set: LevelSet
    window: Window
    scheme: Scheme = static()
    offsets: tuple[Offset, ...] = static()

    @staticmethod
    def near(boundary: Boundary, grid: Grid, scheme: Scheme, diagonals: bool) -> Pairs:
        window = window_around(boundary, grid, getattr(scheme, "reach", math.inf) * grid.spacing.max())
        if (
            size := len(boundary.shapes) * math.prod(window.shape) * boundary.factor.shape[1]
        ) > MOST_LOADINGS:
            raise InputError(
                f"This method would need {4 * size / 1e9:.0f} GB for these regions. Use fewer, or 'refined'."
            )
        return Pairs.of(boundary.on(window.lattice), window, scheme, diagonals)

    @staticmethod
    def of(level_set: LevelSet, window: Window, scheme: Scheme, diagonals: bool) -> Pairs:
        in_voxels = jax.tree.map(lambda mm: mm / window.lattice.voxel_size, level_set)
        return Pairs(in_voxels, window, scheme, neighbour_offsets(len(window.shape), diagonals))

    def gibbs(self, z: Float[Array, " z"]) -> Float[Array, "offset *window"]:
        """w(θ) for one boundary. With several regions, a pair's weight is the product of theirs."""
        distances = self.level_set.draw(z)
        pairs = (self.scheme(distances, at_offset(distances, (0, *offset))) for offset in self.offsets)
        return jnp.stack([jnp.prod(weights, axis=0) for weights in pairs]).astype(float)

    @jit
    def average(self, nodes: Float[Array, "node z"], masses: Float[Array, " node"]) -> Weights:
        """Σ mass × w(node), with the masses scaled to sum to one."""
        spare = -len(nodes) % DRAWS_AT_ONCE
        node_batches = jnp.pad(nodes, ((0, spare), (0, 0))).reshape(-1, DRAWS_AT_ONCE, nodes.shape[1])
        mass_batches = jnp.pad(masses / masses.sum(), (0, spare)).reshape(-1, DRAWS_AT_ONCE)

        def add(cut: Array, batch: tuple[Array, Array]) -> tuple[Array, None]:
            return cut + einsum("n,n...->...", batch[1], 1 - jax.vmap(self.gibbs)(batch[0])), None

        # Summing 1 − w leaves the weights far from the boundary at exactly 1.
        nothing = jnp.zeros((len(self.offsets), *self.window.shape))
        return self.on_whole_grid(1 - jax.lax.scan(add, nothing, (node_batches, mass_batches))[0])

    @jit
    def on_whole_grid(self, values: Float[Array, "offset *window"]) -> Weights:
        values = jnp.where(closeness(self.window.shape, self.offsets) > 0, jnp.clip(values, 0, 1), 1)
        whole = self.window.embed(values, outside=1)
        return Weights(whole * closeness(self.window.whole, self.offsets), self.offsets)
