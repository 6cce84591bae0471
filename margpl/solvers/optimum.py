"""The objective, and how its maximum moves with everything in it, by implicit differentiation.

At the maximum λ g = 0, where g is the objective's gradient. So (H + diag(−g/λ)) dλ = dg, where H is the
negative Hessian. The diagonal term vanishes in a free voxel, and pins one that rests on the bound.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.sparse.linalg import bicgstab, cg
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.numerics import Scalar, divide
from margpl.penalties.quadratic import Penalty, Weights
from margpl.projectors.projector import Projector
from margpl.solvers.likelihood import Likelihood, poisson_likelihood

Voxels = Float[Array, "*grid"]
Bins = Float[Array, "view *bins"]
Linear = Callable[[Voxels], Voxels]

LINEAR_TOLERANCE, MOST_LINEAR_ITERATIONS = 1e-4, 1000
LEAST_LEVEL = 1e-6  # Of the image's largest value. It keeps the curvature finite on the bound.


def objective(
    image: ArrayLike,
    counts: ArrayLike,
    projector: Projector,
    penalty: Penalty,
    *,
    additive: ArrayLike | None = None,
) -> Float[Array, ""]:
    """What `reconstruct` maximizes: ln f(Y|λ) − penalty(λ), less the likelihood of a perfect fit.

    That constant keeps the sum small enough for single precision. The penalty needs a method `value(image)`,
    and its pairs count only where the scan sees both voxels.
    """
    if not hasattr(penalty, "value"):
        raise InputError(f"The penalty {type(penalty).__name__} has no value, only a gradient.")
    likelihood, image = poisson_likelihood(counts, projector, additive), jnp.asarray(image, float)
    field = projector.adjoint(jnp.ones(projector.data_shape)) > 0

    def is_weights(part: Any) -> bool:
        return isinstance(part, Weights)

    seen = jax.tree.map(
        lambda part: part.within(field) if is_weights(part) else part, penalty, is_leaf=is_weights
    )
    counts, expected = likelihood.counts, likelihood.expected(image)
    log_ratio = jnp.log(expected / jnp.where(counts > 0, counts, expected))
    return jnp.sum(counts * log_ratio + counts - expected) - seen.value(image)


def _both_ways(projector: Projector, image: Voxels, data: Bins) -> tuple[Voxels, Bins]:
    """(Aᵀ data, A image), which is its own transpose. Told so, JAX need not look inside a projector."""

    def apply(_: object, pair: tuple[Voxels, Bins]) -> tuple[Voxels, Bins]:
        return projector.adjoint(pair[1]), projector.forward(pair[0])

    return jax.lax.custom_linear_solve(lambda pair: pair, (image, data), apply, symmetric=True)


class Optimum(NamedTuple):
    """An objective, and the image that maximizes it over the voxels in `field`."""

    likelihood: Likelihood
    penalty: Penalty
    field: Bool[Array, "*grid"]
    image: Voxels

    def forward(self, image: Voxels) -> Bins:
        return _both_ways(self.likelihood.projector, image, jnp.zeros_like(self.likelihood.counts))[1]

    def adjoint(self, data: Bins) -> Voxels:
        return _both_ways(self.likelihood.projector, jnp.zeros_like(self.image), data)[0]

    def residual(self) -> Bins:
        return self.likelihood.counts / self.likelihood.expected(self.image) - 1

    def penalty_gradient(self, image: Voxels) -> Voxels:
        return self.penalty.quadratic_at(image, self.field).gradient(image)

    def data_curvature(self) -> Bins:
        """W, where the likelihood's part of H is Aᵀ W A."""
        return self.likelihood.counts / self.likelihood.expected(self.image) ** 2

    def pinning(self, softening: Scalar = 0.0) -> Voxels:
        """−g / (λ + softening)."""
        gradient = self.adjoint(self.residual()) - self.penalty_gradient(self.image)
        return jnp.maximum(-gradient, 0) / (self.image + softening + LEAST_LEVEL * self.image.max())

    def penalty_and_bound(self) -> Linear:
        """The product with all of H + diag(−g/λ) but the likelihood's part."""
        pinning, by_penalty = self.pinning(), jax.linearize(self.penalty_gradient, self.image)[1]
        return lambda change: by_penalty(change) + pinning * change

    def response(
        self, push: Voxels, near_inverse: Linear | None = None, tolerance: float = LINEAR_TOLERANCE
    ) -> Voxels:
        """How far the image moves if its gradient changes by `push`. `near_inverse` may ignore the bound."""
        weights, pinning, others = self.data_curvature(), self.pinning(), self.penalty_and_bound()
        # The row sums of Aᵀ W A are about as many times its diagonal as the image has voxels across.
        of_data = self.adjoint(weights * self.forward(1.0 * self.field)) / max(self.image.shape)
        diagonal = of_data + self.penalty.quadratic_at(self.image, self.field).quadratic.diagonal()
        is_free = self.field & (pinning < diagonal)

        def hessian(change: Voxels) -> Voxels:
            return self.field * (self.adjoint(weights * self.forward(change)) + others(change))

        def precondition(residual: Voxels) -> Voxels:
            plain = residual * divide(1.0 * self.field, diagonal + pinning)
            return jnp.where(is_free, near_inverse(residual * is_free), plain) if near_inverse else plain

        # A penalty with no value, such as the asymmetric Bowsher's, may have no symmetric Hessian.
        solve = cg if hasattr(self.penalty, "value") else bicgstab
        push, first = self.field * push, precondition(push) if near_inverse else None
        return solve(hessian, push, first, tol=tolerance, maxiter=MOST_LINEAR_ITERATIONS, M=precondition)[0]

    def counting_variance(
        self, weights: Voxels, near_inverse: Linear | None = None, tolerance: float = LINEAR_TOLERANCE
    ) -> Float[Array, ""]:
        """Of Σ weights × image, if the counts are the expected ones and H is symmetric (Fessler, 1996)."""
        return jnp.sum(
            self.data_curvature() * self.forward(self.response(weights, near_inverse, tolerance)) ** 2
        )


@jax.custom_jvp
def differentiable_image(optimum: Optimum) -> Voxels:
    """Its image, with the derivatives of the maximum. Those of the solver's iterations play no part."""
    return optimum.image


def _with_tangent(primals: tuple[Optimum], tangents: tuple[Optimum]) -> tuple[Voxels, Voxels]:
    (optimum,), (tangent,) = primals, tangents
    changes = jax.tree.leaves((tangent.likelihood, tangent.penalty))  # They are its first leaves.
    moving = {index: each for index, each in enumerate(changes) if not isinstance(each, SymbolicZero)}
    return optimum.image, _image_tangent(optimum, moving)


@jit
def _image_tangent(optimum: Optimum, changes: dict[int, Array]) -> Voxels:
    """`changes` are those of some of its arrays, by their places among the leaves."""
    (leaves, structure), residual = jax.tree.flatten(optimum), optimum.residual()

    def parts_of_gradient(moving: dict[int, Array]) -> tuple[Bins, Voxels]:
        moved = cast(
            Optimum,
            jax.tree.unflatten(structure, [moving.get(index, leaf) for index, leaf in enumerate(leaves)]),
        )
        return moved.residual(), moved.likelihood.projector.adjoint(residual) - moved.penalty_gradient(
            optimum.image
        )

    in_data, in_image = jax.jvp(
        parts_of_gradient, ({index: leaves[index] for index in changes},), (changes,)
    )[1]
    return optimum.response(optimum.adjoint(in_data) + in_image)


differentiable_image.defjvp(_with_tangent, symbolic_zeros=True)
