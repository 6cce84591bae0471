"""The exact marginal penalty (eq. 4 and 5), over sampled boundaries."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.geometry.neighbours import closeness
from margpl.numerics import Scalar
from margpl.penalties.averages import normal_nodes
from margpl.penalties.pairs import DRAWS_AT_ONCE, Pairs
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, squared_differences, uniform_weights
from margpl.penalties.schemes import BINARY, Scheme
from margpl.pytrees import pytree


class MarginalDiagnostics(NamedTuple):
    """How the marginal penalty differs from the averaged one, at some image.

    Attributes:
        jensen_gap: β E[R] + ln E[exp(−βR)]. It is never negative: averaging the weights over-penalizes.
        effective_samples: 1 / Σp², with p_l ∝ exp(−βR_l). Near 1, a single sampled boundary decides.
    """

    jensen_gap: Float[Array, ""]
    effective_samples: Float[Array, ""]


@pytree
class Marginal:
    """−ln mean_l exp(−β R(λ; θ_l)): a soft minimum of quadratics, which is not convex.

    As in the paper, the Gibbs prior's normalizing constant α is taken not to depend on θ.
    """

    pairs: Pairs
    nodes: Float[Array, "sample z"]
    uniform: Weights
    beta: Scalar
    model_lasts = True

    def _savings(self, image: Float[Array, "*grid"], uniform: Weights) -> Float[Array, " sample"]:
        """What each boundary takes off the uniform penalty. Unlike βR itself, this is small and precise."""
        window, offsets = self.pairs.window, self.pairs.offsets
        costs = window.cut(uniform.values * squared_differences(image, offsets))
        costs *= closeness(window.shape, offsets) > 0

        def saving(node: Array) -> Array:
            return jnp.sum((1 - self.pairs.gibbs(node)) * costs)

        return self.beta * jax.lax.map(saving, self.nodes, batch_size=DRAWS_AT_ONCE)

    @jit
    def value(self, image: Float[Array, "*grid"]) -> Float[Array, ""]:
        saved = jax.nn.logmeanexp(self._savings(image, self.uniform))
        return Quadratic(self.uniform, self.beta).value(image) - saved

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        """The weights averaged with p_l ∝ exp(−β R(λ; θ_l)): Jensen's bound, made tight at `image`."""
        posterior = jax.nn.softmax(self._savings(image, self.uniform.within(field)))
        return LocalModel(Quadratic(self.pairs.average(self.nodes, posterior).within(field), self.beta))

    @jit
    def diagnostics(self, image: Float[Array, "*grid"]) -> MarginalDiagnostics:
        savings = self._savings(image, self.uniform)
        gap = jnp.maximum(jax.nn.logmeanexp(savings - savings.mean()), 0)
        return MarginalDiagnostics(gap, 1 / jnp.sum(jax.nn.softmax(savings) ** 2))


def marginal_penalty(
    boundary: Boundary,
    grid: Grid,
    beta: Scalar,
    scheme: Scheme = BINARY,
    *,
    samples: int = 256,
    diagonals: bool = False,
) -> Marginal:
    """The penalty of eq. 5, over at most `samples` quasi-random boundaries from the posterior."""
    ordered, _ = boundary.principal_components()
    nodes = jnp.asarray(normal_nodes(ordered.factor.shape[1], samples))
    return Marginal(
        Pairs.near(ordered, grid, scheme, diagonals), nodes, uniform_weights(grid, diagonals), beta
    )
