"""The prior of a region's profile, halo and motion: one Gaussian for each combination of their kinds."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float

from margpl.numerics import matmul
from margpl.pytrees import stacked
from margpl.refine.linear import Linear
from margpl.refine.mixture import Gaussian
from margpl.refine.model import Levels
from margpl.refine.priors import DEPTHS, HALO_LENGTHS, Halo, Motion, Priors, Profile, Texture

NEVER = -1e30  # The logarithm of no evidence.
RULED_OUT = -1e6  # That of no probability. No evidence outweighs it, but it outweighs `NEVER`.
VAGUE = 5.0  # The standard deviation of a level that is all but free, over the region's activity.
# Departures from a profile are a random walk in depth, with steps of equal size between its knots.
_WALK = np.tril(np.ones((len(DEPTHS), len(DEPTHS) - 1)), -1)


def log_probabilities(priors: Priors) -> Float[Array, "texture pattern"]:
    kinds: tuple[Any, ...] = (priors.textures, priors.profiles, priors.halos, priors.motions)
    textures, profiles, halos, motions = (jnp.array([kind.probability for kind in each]) for each in kinds)
    interiors = ((1 - priors.even) * jnp.outer(textures, profiles)).at[0, 0].add(priors.even)
    probabilities = jnp.kron(interiors, jnp.kron(halos, motions))
    return jnp.where(probabilities > 0, jnp.log(probabilities + 1e-30), RULED_OUT)


class Evidence(NamedTuple):
    """The logarithm of each component's evidence, and of each size's prior."""

    of_components: Float[Array, "size texture pattern"]
    of_sizes: Float[Array, " size"]

    def of_first_profile_if(self, condition: Bool[Array, ""], priors: Priors) -> Evidence:
        patterns = np.arange(self.of_components.shape[-1])
        is_ruled_out = condition & (patterns >= len(patterns) // len(priors.profiles))
        return self._replace(of_components=jnp.where(is_ruled_out, NEVER, self.of_components))

    def log_weights(self, priors: Priors) -> Float[Array, "size texture pattern"]:
        """The evidence chooses the texture. Within one, it is trusted only so far."""
        evidence, prior = self.of_components, self.of_sizes[:, None, None] + log_probabilities(priors)
        trust = jnp.maximum(stacked(priors.textures).trust, 1e-6)[:, None]
        of_texture = jax.nn.logsumexp(evidence + prior, axis=(0, 2), keepdims=True)
        return jax.nn.log_softmax(of_texture, axis=1) + jax.nn.log_softmax(
            trust * evidence + prior, axis=(0, 2)
        )

    def image_weights(self, priors: Priors) -> Float[Array, "size texture pattern"]:
        """At each size, the evidence alone chooses the profile, so the image has no rim that is not seen."""
        shape = (*self.of_components.shape[:2], len(priors.profiles), -1)
        others = jnp.exp(self.log_weights(priors)).reshape(shape).sum(axis=2, keepdims=True)
        return (others * jax.nn.softmax(self.of_components.reshape(shape), axis=2)).reshape(*shape[:2], -1)


def patterns(
    priors: Priors, texture: Texture, linear: Linear, levels: Levels, axial: Float[Array, " dim"]
) -> Gaussian:
    """The mean contrast is free. Its value so far sets the size of departures from each shape."""
    depth_shares, (_, background, amplitude) = linear.depth_shares, levels
    contrast = (levels.mean - background) * linear.dilution
    directions = axial + priors.transverse_motion * (1 - axial)
    flat = jnp.concatenate([jnp.ones(len(DEPTHS)), jnp.zeros(len(HALO_LENGTHS) + len(axial))])

    def one(profile: Profile, halo: Halo, motion: Motion) -> Gaussian:
        contrasts = jnp.stack(profile.contrasts)
        shape = jnp.concatenate(
            [contrasts / matmul(contrasts, depth_shares), jnp.stack(halo.heights), 0 * axial]
        )
        departures = block_diag(
            jnp.hypot(profile.sd * contrast, priors.layered_texture * texture.sd * amplitude)
            * (_WALK - matmul(depth_shares, _WALK)),
            halo.sd * jnp.abs(contrast) * jnp.diag(jnp.stack(halo.heights)),
            motion.sd * jnp.diag(directions),
        )
        mean = (background * flat + contrast * shape).at[-len(axial) :].set(motion.variance * directions)
        return Gaussian(mean, jnp.column_stack([VAGUE * amplitude * shape, departures]))

    combinations = itertools.product(priors.profiles, priors.halos, priors.motions)
    return jax.vmap(one)(*stacked(list(combinations)))
