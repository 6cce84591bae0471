"""What is taken from a posterior's likeliest component alone, since it would cost too much for all."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int

from margpl.numerics import divide, einsum, matmul
from margpl.pytrees import stacked
from margpl.refine.mixture import cholesky_with_prior
from margpl.refine.nuisance import Nuisance
from margpl.refine.priors import Priors
from margpl.refine.sizes import Node

TRACE_VECTORS = 16  # For Hutchinson's estimate of a trace.


class Likeliest(NamedTuple):
    """The component's size, its texture's number and its priors; and the whole mixture's whitened residual."""

    node: Node
    texture_number: Int[Array, ""]
    factor: Float[Array, "few normal"]
    residual: Float[Array, " probe"]

    @staticmethod
    def of(nodes: Node, weights: Float[Array, "node texture pattern"]) -> "Likeliest":
        best, texture, pattern = jnp.unravel_index(weights.argmax(), weights.shape)
        node = jax.tree.map(lambda each: each[best], nodes)
        by_node = einsum("ntp,ntpa->na", weights, nodes.found.parameters)
        fitted = einsum("na,nak->k", by_node, nodes.columns)
        return Likeliest(
            node, texture, node.factors[pattern], matmul(weights.sum(axis=(1, 2)), nodes.residual) - fitted
        )

    def texture(
        self, coefficients: Float[Array, " term"], sd: Float[Array, ""], priors: Priors
    ) -> Float[Array, " term"]:
        """Fitted again at the scale that the data favour. A rougher one would show noise as texture."""
        factor = divide(sd, stacked(priors.textures).sd[self.texture_number])
        sds, columns = (
            factor * self.node.sds[self.texture_number, : len(coefficients)],
            self.node.columns[: len(coefficients)],
        )
        design, target = sds[:, None] * columns, self.residual + matmul(coefficients, columns)
        return sds * cho_solve((cholesky_with_prior(matmul(design, design.T)), True), matmul(design, target))

    def gains_and_background_sd(
        self, nuisance: Nuisance, background_sd: Float[Array, "2"], priors: Priors
    ) -> tuple[Float[Array, "quantity probe"], Float[Array, "2"]]:
        """The estimates' derivatives by the probes, and the surroundings' scales by MacKay's iteration."""
        sds = self.node.sds[self.texture_number]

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
        power = einsum("ap,gpq,aq->g", score, nuisance.backgrounds, score).clip(0)
        determined = einsum("ap,gpq,aq->g", left, nuisance.backgrounds, right).clip(0) / TRACE_VECTORS
        typical = priors.background_weight * jnp.stack(priors.background_sd) ** 2
        return gains, jnp.sqrt((power * background_sd**2 + typical) / (determined + priors.background_weight))
