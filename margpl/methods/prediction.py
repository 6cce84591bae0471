"""A quadratic method's bias and variance without simulation (Fessler, 1996).

The mean is the reconstruction of noise-free counts, and counting noise passes through the maximum's
derivative. The weights are far from linear in the boundary, so its error is integrated over fixed nodes.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.methods.method import Method, Prepared
from margpl.methods.problem import Estimate, Options, Problem
from margpl.methods.solving import solve_penalized
from margpl.methods.table import DEFAULT_OPTIONS, as_method, prepare
from margpl.numerics import Scalar, matmul
from margpl.penalties.averages import normal_nodes
from margpl.penalties.quadratic import is_quadratic, with_beta
from margpl.pytrees import stacked
from margpl.solvers.likelihood import poisson_likelihood
from margpl.solvers.optimum import Optimum, Voxels

FEWEST_NODES = 32
MOST_EXACT_VOXELS = 2**13
PROBES = 200


class Spread(NamedTuple):
    """A mean over the counting noise and the boundary's error, and the variance that each of them adds."""

    mean: Float[Array, "*shape"]
    counting_variance: Float[Array, "*shape"]
    boundary_variance: Float[Array, "*shape"]

    @property
    def sd(self) -> Float[Array, "*shape"]:
        return jnp.sqrt(self.counting_variance + self.boundary_variance)


def node_count(dimensions: int) -> int:
    return max(FEWEST_NODES, 2 ** math.ceil(math.log2(2 * dimensions)))


def matched_nodes(dimensions: int) -> Float[np.ndarray, "node z"]:
    """Equally likely points with the very mean and covariance of N(0, I), so linear terms are exact."""
    half = normal_nodes(dimensions, node_count(dimensions) // 2)
    nodes = np.concatenate([half, -half])  # Or even terms would leak into the linear ones.
    return np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / len(nodes)), nodes.T).T


def at_node(boundary: Boundary, node: Float[Array, " parameter"]) -> Boundary:
    """With the error of a node of `matched_nodes(len(boundary.factor))`. It is stated to be as uncertain."""
    leading = boundary.principal_components(min(boundary.factor.shape))[0]
    return dataclasses.replace(leading.moved(node[: leading.factor.shape[1]]), factor=boundary.factor)


def is_predictable(method: Method, prepared: Prepared) -> bool:
    return method.solver is solve_penalized and is_quadratic(prepared.model)


def optimum_of(problem: Problem, prepared: Prepared, found: Estimate) -> Optimum:
    likelihood = poisson_likelihood(problem.counts, problem.projector, problem.additive)
    penalty = with_beta(prepared.model, found.diagnostics["beta_absolute"])
    return Optimum(likelihood, penalty, problem.start.sensitivity > 0, found.reconstruction.image)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What `predict` gives. Subtract the truth from a mean for its bias.

    Attributes:
        converged: Whether all the noise-free reconstructions did.
    """

    converged: Bool[Array, ""]
    _optima: Sequence[Optimum]
    _prepared: Sequence[Prepared]

    def uptake(self) -> Spread:
        """Of each region's mean, as it is read in the estimated region."""
        if self._prepared[0].gauge is None:
            raise InputError("Give `predict` a boundary, or `weighted_sum` the weights of your region.")
        return _over_nodes(
            [
                _sums(optimum, each.gauge.mean)
                for optimum, each in zip(self._optima, self._prepared, strict=True)
                if each.gauge
            ]
        )

    def weighted_sum(self, weights: Float[Array, "*grid"]) -> Spread:
        """Of Σ weights × image, such as the mean in a fixed region."""
        sums = _over_nodes([_sums(optimum, jnp.asarray(weights, float)[None]) for optimum in self._optima])
        return Spread(*(each[0] for each in sums))

    def image(self) -> Spread:
        """Of each voxel. The counting variance is that at the first node of the boundary's error.

        Over 8,192 voxels it is estimated from 200 probes, which gives each voxel's σ to 5%.
        """
        images, first = jnp.stack([optimum.image for optimum in self._optima]), self._optima[0]
        variance = _exact_variance if first.image.size <= MOST_EXACT_VOXELS else _probed_variance
        return Spread(images.mean(axis=0), variance(first), images.var(axis=0))

    def impulse_response(self, voxel: Sequence[int]) -> Spread:
        """Of the image's derivative by the true activity in the voxel of this index. Noise adds nothing."""
        shape = self._optima[0].image.shape
        if len(voxel) != len(shape) or not all(0 <= i < n for i, n in zip(voxel, shape, strict=True)):
            raise InputError(f"There is no voxel {tuple(voxel)} in an image of shape {shape}.")
        point = jnp.zeros(shape).at[tuple(voxel)].set(1)
        responses = jnp.stack([_impulse_response(optimum, point) for optimum in self._optima])
        return Spread(responses.mean(axis=0), 0 * point, responses.var(axis=0))


def predict(
    problem: Problem,
    boundary: Boundary | None = None,
    method: str | Method = "averaged",
    beta: Scalar | None = None,
    options: Options = DEFAULT_OPTIONS,
    *,
    anatomy: Image | None = None,
) -> Prediction:
    """The mean and variance of what `estimate` gives with these arguments, for a quadratic penalty.

    Args:
        problem: With the expected counts, free of noise.
        boundary: Its mean is the true one, and its covariance that of the error with which it is found.
        beta: The relative β, which must be given.
    """
    chosen = as_method(method)
    if beta is None:
        raise InputError("Give β. One that is chosen from the data adds a spread that is not predicted.")
    drawn = [boundary]
    if boundary is not None and np.any(np.asarray(boundary.factor)):
        drawn = [jit(at_node)(boundary, node) for node in matched_nodes(len(boundary.factor))]
    prepared = [prepare(chosen, problem, each, anatomy, beta, options) for each in drawn]
    if not is_predictable(chosen, prepared[0]):
        raise InputError(f"The method '{chosen.name}' is not quadratic, so its variance is not predicted.")
    found = [chosen.solve(problem, each, jnp.asarray(beta, float), options) for each in prepared]
    optima = list(map(functools.partial(optimum_of, problem), prepared, found, strict=True))
    return Prediction(jnp.stack([each.reconstruction.converged for each in found]).all(), optima, prepared)


def _over_nodes(sums: list[tuple[Array, Array]]) -> Spread:
    means, variances = stacked(sums)
    return Spread(means.mean(axis=0), variances.mean(axis=0), means.var(axis=0))


@jit
def _sums(optimum: Optimum, weights: Float[Array, "sum *grid"]) -> tuple[Array, Array]:
    return jax.lax.map(lambda each: (jnp.sum(each * optimum.image), optimum.counting_variance(each)), weights)


def _by_counts(optimum: Optimum, change: Float[Array, "view *bins"]) -> Voxels:
    """The gradient's change for this change in the counts."""
    return optimum.adjoint(change / optimum.likelihood.expected(optimum.image))


@jit
def _impulse_response(optimum: Optimum, point: Voxels) -> Voxels:
    return optimum.response(_by_counts(optimum, optimum.forward(point)))


@jit
def _exact_variance(optimum: Optimum) -> Voxels:
    """The diagonal of H⁻¹ Aᵀ W A H⁻¹."""
    shape, field, weights = optimum.image.shape, optimum.field.ravel(), optimum.data_curvature()

    def tabulated(product: Callable[[Voxels], Voxels]) -> Array:
        return jax.lax.map(
            lambda unit: product(unit.reshape(shape)).ravel(), jnp.diag(1.0 * field), batch_size=shape[0]
        )

    of_data = tabulated(lambda image: optimum.field * optimum.adjoint(weights * optimum.forward(image)))
    hessian = of_data + tabulated(optimum.penalty_and_bound()) + jnp.diag(~field)
    scale = jnp.diag(hessian) ** -0.5
    inverse = jnp.linalg.inv(hessian * jnp.outer(scale, scale)) * jnp.outer(scale, scale)
    return jnp.sum(matmul(inverse, of_data) * inverse, axis=1).clip(0).reshape(shape)


@jit
def _probed_variance(optimum: Optimum) -> Voxels:
    counts = optimum.likelihood.counts

    def probe(key: Array) -> Voxels:
        return (
            optimum.response(_by_counts(optimum, jnp.sqrt(counts) * jax.random.rademacher(key, counts.shape)))
            ** 2
        )

    keys = jax.random.split(jax.random.key(0), PROBES)
    return jax.lax.scan(lambda total, key: (total + probe(key) / PROBES, None), 0 * optimum.image, keys)[0]
