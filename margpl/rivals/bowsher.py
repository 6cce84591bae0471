"""Smoothing each voxel with the neighbours most like it in the anatomy (Bowsher and others, 2004)."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.geometry.neighbours import at_offset, closeness, neighbour_offsets, opposite
from margpl.numerics import Scalar, add_up
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights
from margpl.pytrees import pytree

CHOSEN = {2: 3, 3: 9}  # Of 8 and of 26.


@pytree
class Bowsher:
    """`chosen` holds, over all 8 or 26 offsets, each voxel's own choice, weighted by distance.

    This is the asymmetric form (Vunckx and Nuyts, 2010): a voxel is pulled only by the neighbours that it
    chose. That is the gradient of no objective, so solvers find its fixed point.
    """

    chosen: Weights
    beta: Scalar
    model_lasts = True

    def symmetric_weights(self) -> Weights:
        """Those of the original penalty, in which a pair counts half for each voxel that chose it."""
        choices, offsets = dict(iter(self.chosen)), neighbour_offsets(len(self.chosen.offsets[0]), True)
        return Weights(
            jnp.stack([choices[o] + at_offset(choices[opposite(o)], o) for o in offsets]) / 2, offsets
        )

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        terms = [weight * (image - at_offset(image, offset)) for offset, weight in self.chosen.within(field)]
        curvature = Quadratic(self.symmetric_weights().within(field), self.beta)
        return LocalModel.tangent(curvature, image, 2 * self.beta * add_up(terms))


@functools.partial(jit, static_argnames="neighbours")
def bowsher_penalty(anatomy: Float[Array, "*grid"], beta: Scalar, neighbours: int | None = None) -> Bowsher:
    """Each voxel chooses its `neighbours` most similar ones (default: a third), and the nearer of equals."""
    forward = sorted(neighbour_offsets(anatomy.ndim, diagonals=True), key=lambda o: sum(map(abs, o)))
    offsets = tuple(offset for each in forward for offset in (each, opposite(each)))
    near = closeness(anatomy.shape, offsets)
    unlike = jnp.where(
        near > 0, jnp.stack([jnp.abs(anatomy - at_offset(anatomy, o)) for o in offsets]), jnp.inf
    )
    order = jnp.arange(len(offsets)).reshape(-1, *[1] * anatomy.ndim)

    def rank(index: Array) -> Array:
        return jnp.sum((unlike < unlike[index]) | ((unlike == unlike[index]) & (order < index)), axis=0)

    ranks = jax.lax.map(rank, jnp.arange(len(offsets)))
    return Bowsher(Weights(near * (ranks < (neighbours or CHOSEN[anatomy.ndim])), offsets), beta)
