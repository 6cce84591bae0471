"""What is taken from a posterior's likeliest component alone, since it would cost too much for all."""

from typing import NamedTuple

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


class Likeliest(NamedTuple):
    """The component's node and its pattern's prior; and means over all the components of its texture.

    Attributes:
        scale: The texture's, over that of its prior.
    """

    node: Node
    nuisance: Nuisance
    factor: Float[Array, "few normal"]
    residual: Float[Array, " probe"]
    coefficients: Float[Array, " parameter"]
    scale: Float[Array, ""]

    @staticmethod
    def of(
        nodes: Node,
        nuisances: Nuisance,
        weights: Float[Array, "size texture pattern"],
        log_scales: Float[Array, "size texture pattern"],
    ) -> Likeliest:
        texture = weights.sum(axis=(0, 2)).argmax()
        nodes, weights = jax.tree.map(lambda each: each[:, texture], (nodes, weights))
        weights /= weights.sum()
        size, pattern = jnp.unravel_index(weights.argmax(), weights.shape)
        node, by_node = (
            jax.tree.map(lambda each: each[size], nodes),
            einsum("np,npa->na", weights, nodes.found.parameters),
        )
        return Likeliest(
            node,
            jax.tree.map(lambda each: each[texture], nuisances),
            node.factors[pattern],
            residual=matmul(weights.sum(axis=1), nodes.residual)
            - einsum("na,nak->k", by_node, nodes.columns),
            coefficients=by_node.sum(axis=0),
            scale=jnp.exp(jnp.sum(weights * log_scales[:, texture])),
        )

    def texture(self, terms: int) -> Float[Array, " term"]:
        """Fitted again at the scale that the data favour. A rougher one would show noise as texture."""
        sds, columns = self.scale * self.node.sds[:terms], self.node.columns[:terms]
        design, target = sds[:, None] * columns, self.residual + matmul(self.coefficients[:terms], columns)
        return sds * cho_solve((cholesky_with_prior(matmul(design, design.T)), True), matmul(design, target))

    def gains_and_background_sd(
        self, backgrounds: Float[Array, "2 probe probe"], background_sd: Float[Array, "2"], priors: Priors
    ) -> tuple[Float[Array, "quantity probe"], Float[Array, "2"]]:
        """The estimates' derivatives by the probes, and the surroundings' scales by MacKay's iteration."""
        sds, nuisance = self.node.sds, self.nuisance

        def standardized(by_parameter: Array) -> Array:
            many, few = jnp.split(by_parameter, [len(sds)])
            return jnp.concatenate([sds[:, None] * many, matmul(self.factor.T, few)])

        design = standardized(self.node.columns)
        root = cholesky_with_prior(matmul(design, design.T))

        def fitted(projections: Array) -> Array:
            return matmul(cho_solve((root, True), projections).T, design)

        gains = nuisance.weights(nuisance.cross.T + fitted(standardized(self.node.quantities.T)))
        signs = jnp.asarray(np.random.default_rng(0).choice([-1.0, 1.0], (TRACE_VECTORS, len(self.residual))))
        score, left, right = map(
            nuisance.weights, (self.residual[None], signs - fitted(matmul(design, signs.T)), signs)
        )
        power = einsum("ap,gpq,aq->g", score, backgrounds, score).clip(0)
        determined = einsum("ap,gpq,aq->g", left, backgrounds, right).clip(0) / TRACE_VECTORS
        typical = priors.background_weight * jnp.stack(priors.background_sd) ** 2
        return gains, jnp.sqrt((power * background_sd**2 + typical) / (determined + priors.background_weight))
