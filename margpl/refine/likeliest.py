"""What is taken from a posterior's likeliest component alone, since it would cost too much for all."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

from margpl.numerics import einsum, matmul
from margpl.refine.mixture import cholesky_with_prior
from margpl.refine.nuisance import Nuisance
from margpl.refine.priors import Priors
from margpl.refine.sizes import Node

TRACE_VECTORS = 16  # For Hutchinson's estimate of a trace.


def gains_and_background_sd(
    nodes: Node,
    weights: Float[Array, "node texture pattern"],
    nuisance: Nuisance,
    background_sd: Float[Array, "2"],
    priors: Priors,
) -> tuple[Float[Array, "quantity probe"], Float[Array, "2"]]:
    """The estimates' derivatives by the probes, and the surroundings' scales by MacKay's iteration."""
    best, texture, pattern = jnp.unravel_index(weights.argmax(), weights.shape)
    node = jax.tree.map(lambda each: each[best], nodes)
    sds, factor = node.sds[texture], node.factors[pattern]

    def standardized(by_parameter: Array) -> Array:
        many, few = jnp.split(by_parameter, [len(sds)])
        return jnp.concatenate([sds[:, None] * many, matmul(factor.T, few)])

    design = standardized(node.columns)
    root = cholesky_with_prior(matmul(design, design.T))

    def fitted(pulls: Array) -> Array:
        return matmul(cho_solve((root, True), pulls).T, design)

    gains = nuisance.weights(nuisance.cross.T + fitted(standardized(node.quantities.T)))

    by_node = einsum("ntp,ntpa->na", weights, nodes.found.parameters)
    residual = matmul(weights.sum(axis=(1, 2)), nodes.residual) - einsum("na,nak->k", by_node, nodes.columns)
    signs = jnp.asarray(np.random.default_rng(0).choice([-1.0, 1.0], (TRACE_VECTORS, len(residual))))
    pull, left, right = map(
        nuisance.weights, (residual[None], signs - fitted(matmul(design, signs.T)), signs)
    )
    power = einsum("ap,gpq,aq->g", pull, nuisance.backgrounds, pull).clip(0)
    determined = einsum("ap,gpq,aq->g", left, nuisance.backgrounds, right).clip(0) / TRACE_VECTORS
    typical = priors.background_weight * jnp.stack(priors.background_sd) ** 2
    return gains, jnp.sqrt((power * background_sd**2 + typical) / (determined + priors.background_weight))
