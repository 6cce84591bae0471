"""The exact posterior of a linear model whose prior is a mixture of Gaussians.

The data are whitened: residual = A a + B b + N(0, I). There are many a, which are independent.
There are few b, with one of many priors. Integrating a out first makes each of those cheap.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float

from margpl.intervals import STANDARD_DEVIATIONS
from margpl.numerics import einsum, matmul, normal_cdf

BISECTIONS = 18


class Gaussian(NamedTuple):
    """mean + factor @ N(0, I)."""

    mean: Float[Array, "*component parameter"]
    factor: Float[Array, "*component parameter normal"]


class Components(NamedTuple):
    """Each component's weight, and its posterior of the readouts.

    Attributes:
        parameters: The mean of a and then b.
        shared, own: The readouts' covariance is shared + own ownᵀ.
        determined: For each a, the share of its prior variance that the data remove.
    """

    log_weight: Float[Array, "*batch pattern"]
    parameters: Float[Array, "*batch pattern parameter"]
    readouts: Float[Array, "*batch pattern readout"]
    shared: Float[Array, "*batch readout readout"]
    own: Float[Array, "*batch pattern readout normal"]
    determined: Float[Array, "*batch a"]


class Marginals(NamedTuple):
    """A mixture of Gaussians for each of a few quantities. The weights need not sum to one."""

    log_weight: Float[Array, "*component"]
    means: Float[Array, "quantity *component"]
    sds: Float[Array, "quantity *component"]


def cholesky_with_prior(gram: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Of I + gram. The diagonal is raised by its rounding error, which could otherwise leave no factor."""
    return jnp.linalg.cholesky(gram + jnp.diag(1 + 20 * jnp.finfo(gram.dtype).eps * jnp.diag(gram)))


def components(
    columns: Float[Array, "parameter datum"],
    residual: Float[Array, " datum"],
    readouts: Float[Array, "readout parameter"],
    mean: Float[Array, " a"],
    sd: Float[Array, " a"],
    patterns: Gaussian,
) -> Components:
    """The posterior with this `mean` and `sd` for a, and each of the `patterns` for b."""
    count = len(mean)
    many, few = sd[:, None] * columns[:count], columns[count:]
    targets = jnp.concatenate([few, (residual - matmul(mean, columns[:count]))[None]]).T
    root = cholesky_with_prior(matmul(many, many.T))
    scores = cho_solve((root, True), matmul(many, targets))
    fits, inverse = sd[:, None] * scores, solve_triangular(root, jnp.eye(count), lower=True)
    # What a leaves of each target, and what that cost. A difference of Gram matrices would cancel.
    left = jnp.concatenate([targets - matmul(many.T, scores), scores])
    spread = matmul(inverse, (readouts[:, :count] * sd).T)
    by_few = readouts[:, count:] - matmul(readouts[:, :count], fits[:, :-1])

    def with_pattern(prior: Gaussian) -> tuple[Array, Array, Array]:
        design, target = matmul(left[:, :-1], prior.factor), left[:, -1] - matmul(left[:, :-1], prior.mean)
        own_root = cholesky_with_prior(matmul(design.T, design))
        normals = cho_solve((own_root, True), matmul(target, design))
        misfit = jnp.sum((target - matmul(design, normals)) ** 2) + jnp.sum(normals**2)
        log_evidence = -misfit / 2 - jnp.log(jnp.diag(root)).sum() - jnp.log(jnp.diag(own_root)).sum()
        b = prior.mean + matmul(prior.factor, normals)
        a = mean + fits[:, -1] - matmul(fits[:, :-1], b)
        own = solve_triangular(own_root, matmul(by_few, prior.factor).T, lower=True).T
        return log_evidence, jnp.concatenate([a, b]), own

    log_weights, parameters, own = jax.vmap(with_pattern)(patterns)
    means, determined = matmul(parameters, readouts.T), 1 - jnp.sum(inverse**2, axis=0)
    return Components(log_weights, parameters, means, matmul(spread.T, spread), own, determined)


def moments(
    found: Components, weights: Float[Array, "node texture pattern"]
) -> tuple[Float[Array, " readout"], Float[Array, "readout readout"]]:
    """The mixture's mean and covariance of the readouts."""
    mean = einsum("nsp,nspr->r", weights, found.readouts)
    spread = jnp.concatenate([found.own, (found.readouts - mean)[..., None]], axis=-1)
    spread = jnp.moveaxis(spread * jnp.sqrt(weights)[..., None, None], -2, 0).reshape(len(mean), -1)
    return mean, einsum("nsp,nsab->ab", weights, found.shared) + matmul(spread, spread.T)


def limits(marginals: Marginals) -> Float[Array, "quantity 2"]:
    """Each quantity's central 95%, by bisection."""
    weights = jax.nn.softmax(marginals.log_weight, axis=None)
    levels = normal_cdf(jnp.array([-STANDARD_DEVIATIONS, STANDARD_DEVIATIONS]))

    def quantile(means: Array, sds: Array, level: Array) -> Array:
        centre = jnp.sum(weights * means)
        # By Chebyshev's inequality, both limits are within this.
        reach = jnp.sqrt(jnp.sum(weights * ((means - centre) ** 2 + sds**2)) / levels[0])

        def halve(count: int, at: Array) -> Array:
            below = jnp.sum(weights * normal_cdf((at - means) / sds))
            return at + jnp.sign(level - below) * reach * 0.5 ** (count + 1)

        return jax.lax.fori_loop(0, BISECTIONS, halve, centre)

    return jax.vmap(jax.vmap(quantile, (None, None, 0)), (0, 0, None))(marginals.means, marginals.sds, levels)
