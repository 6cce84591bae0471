"""The Poisson model of the counts: Y ~ Poisson(A λ + additive)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.numerics import Scalar, divide
from margpl.projectors.projector import Projector, Views, anywhere, innermost, is_list_mode, own_scatter
from margpl.pytrees import is_concrete, pytree, static

# Each subset also costs a step for the penalty, so beyond 15 subsets it pays to make them larger.
VIEWS_PER_SUBSET, ENOUGH_SUBSETS = (4, 8), 15
MOST_SUBSETS = 32
MOST_COSTLY_SUBSETS = 8  # For a model that computes all the views whichever it is asked for.


@pytree
class Likelihood:
    """Counts and their model. Build it with `poisson_likelihood`."""

    counts: Float[Array, "view *bins"]
    projector: Projector
    additive: Float[Array, "view *bins"]
    subsets: int = static()

    @property
    def subset_table(self) -> Int[Array, "subset member"]:
        """Interleaved subsets, in an order that keeps successive ones far apart.

        Where they do not divide evenly, the last members run past the number of views.
        """
        golden = (np.sqrt(5) - 1) / 2
        order = np.argsort(np.argsort(np.arange(self.subsets) * golden % 1))
        return jnp.asarray(order[:, None] + self.subsets * np.arange(-(-len(self.counts) // self.subsets)))

    def expected(
        self, image: Float[Array, "*grid"], views: Views | None = None
    ) -> Float[Array, "view *bins"]:
        return self.projector.forward(image, views) + (
            self.additive if views is None else self.additive[views]
        )

    def from_subset(self, data: Float[Array, "member *bins"], members: Views) -> Float[Array, "*grid"]:
        """The back projection from a row of `subset_table`, without the members that run past the views."""
        views = len(self.counts)
        return self.projector.adjoint(
            data * (members < views).reshape(-1, *[1] * (data.ndim - 1)), members % views
        )

    def subset_sensitivities(self) -> Float[Array, "subset *grid"]:
        ones = jnp.ones((self.subset_table.shape[1], *self.counts.shape[1:]))
        return jax.lax.map(lambda members: self.from_subset(ones, members), self.subset_table)

    def back_project(
        self, data: Float[Array, "view *bins"]
    ) -> tuple[Float[Array, "*grid"], Float[Array, "*grid"]]:
        """Aᵀ data, and the most that it would be if any one subset stood in for all the views."""

        def add(totals: tuple[Array, Array], members: Array) -> tuple[tuple[Array, Array], None]:
            part, scale = (
                self.from_subset(data[members % len(data)], members),
                len(data) / jnp.sum(members < len(data)),
            )
            return (totals[0] + part, jnp.maximum(totals[1], part * scale)), None

        empty = jnp.zeros(self.projector.grid.shape)
        return jax.lax.scan(add, (empty, empty), self.subset_table)[0]

    def information(self, expected: Float[Array, "view *bins"], least: Scalar) -> Float[Array, "view *bins"]:
        """Each bin's Fisher information about its expected counts, of which it has at least `least`."""
        if is_list_mode(self.projector):  # Lines with no event are missing, so it is observed.
            return divide(self.counts, expected) ** 2
        return 1 / (expected + least)

    def weighted_residual(
        self, expected: Float[Array, "view *bins"], least: Scalar
    ) -> Float[Array, "view *bins"]:
        """The likelihood's derivative by the expected counts, with each bin weighed as in `information`."""
        return (self.counts - expected) / (expected + (0 if is_list_mode(self.projector) else least))

    def gain(
        self, expected: Float[Array, "view *bins"], change: Float[Array, "view *bins"]
    ) -> Float[Array, ""]:
        """The rise in ln f(Y|λ) when the expected counts change. Unlike its value, this survives float32."""
        relative = jnp.maximum(change / expected, -1 + 1e-7)
        return jnp.sum(self.counts * jnp.log1p(relative) - change)


def _default_subsets(projector: Projector) -> int:
    views = projector.data_shape[0]
    members = int(np.clip(views // ENOUGH_SUBSETS, *VIEWS_PER_SUBSET))
    has_subsets = getattr(innermost(projector), "has_subsets", True)
    return min(-(-views // members), MOST_SUBSETS if has_subsets else MOST_COSTLY_SUBSETS)


def additive_or_own(additive: ArrayLike | None, projector: Projector) -> ArrayLike:
    """By default the scatter that `scan_projector` took from its scan, and failing that nothing."""
    if additive is not None:
        return additive
    return own.scatter if (own := own_scatter(projector)) else 0.0


def poisson_likelihood(
    counts: ArrayLike, projector: Projector, additive: ArrayLike | None = None, subsets: int | None = None
) -> Likelihood:
    """Check the data, and keep the expected counts above zero, where the logarithm is finite."""
    counts, additive = jnp.asarray(counts, float), jnp.asarray(additive_or_own(additive, projector), float)
    for name, values, shapes in [("counts", counts, []), ("additive term", additive, [()])]:
        if values.shape not in [projector.data_shape, *shapes]:
            raise InputError(f"The {name} must have shape {projector.data_shape}, not {values.shape}.")
        if is_concrete(values) and not 0 <= np.min(np.asarray(values)) <= np.max(np.asarray(values)) < np.inf:
            raise InputError(f"The {name} must be finite and not negative.")
    views = len(counts)
    subsets = _default_subsets(projector) if subsets is None else subsets
    if not 1 <= subsets <= views:
        raise InputError(f"The number of subsets must be from 1 to the {views} views, not {subsets}.")
    return Likelihood(counts, anywhere(projector), _above_zero(additive, counts), subsets)


@jit
def _above_zero(additive: Array, counts: Float[Array, "view *bins"]) -> Float[Array, "view *bins"]:
    return jnp.broadcast_to(additive + 1e-7 * jnp.mean(counts) + 1e-15, counts.shape)
