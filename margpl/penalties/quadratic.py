"""The quadratic Gibbs penalty."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.geometry.grid import Grid
from margpl.geometry.neighbours import Offset, at_offset, closeness, neighbour_offsets, opposite
from margpl.numerics import Scalar, add_up
from margpl.pytrees import pytree, static


@pytree
class Weights:
    """`values[k]` holds, at voxel i, the weight of the pair (i, i + offsets[k]), or 0 if there is none."""

    values: Float[Array, "offset *grid"]
    offsets: tuple[Offset, ...] = static()

    def __iter__(self) -> Iterator[tuple[Offset, Float[Array, "*grid"]]]:
        return zip(self.offsets, self.values, strict=True)

    @property
    def strides(self) -> Int[np.ndarray, " offset"]:
        """How far each offset leads in the flattened image."""
        return np.dot(self.offsets, np.cumprod((1, *self.values.shape[:1:-1]))[::-1])

    def within(self, field: Bool[Array, "*grid"]) -> Weights:
        """Without the pairs that have a voxel outside `field`."""
        kept = [weight * (field & at_offset(field, offset)) for offset, weight in self]
        return Weights(jnp.stack(kept), self.offsets)

    def scaled(self, factors: Float[Array, "offset *grid"]) -> Weights:
        return Weights(self.values * factors, self.offsets)


def uniform_weights(grid: Grid, diagonals: bool = False) -> Weights:
    """The weights with no side information: one over each pair's distance in voxels."""
    offsets = neighbour_offsets(grid.ndim, diagonals)
    return Weights(closeness(grid.shape, offsets), offsets)


def squared_differences(image: Float[Array, "*grid"], offsets: tuple[Offset, ...]) -> Float[Array, "k *grid"]:
    """(λ_i − λ_j)² for each pair, laid out as `Weights.values`."""
    return jnp.stack([(image - at_offset(image, offset)) ** 2 for offset in offsets])


@pytree
class Quadratic:
    """β R(λ) = β Σ w_ij (λ_i − λ_j)², with each pair once (the paper's eq. 1).

    >>> penalty = Quadratic(uniform_weights(Grid.centred((2, 1), 1.0)), beta=0.5)
    >>> float(penalty.value(jnp.array([[1.0], [4.0]])))
    4.5
    """

    weights: Weights
    beta: Scalar
    model_lasts = True

    def value(self, image: Float[Array, "*grid"]) -> Float[Array, ""]:
        return self.beta * jnp.sum(self.weights.values * squared_differences(image, self.weights.offsets))

    def gradient(self, image: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
        return self.hessian()(image)

    def hessian(self) -> Callable[[Float[Array, "*grid"]], Float[Array, "*grid"]]:
        """The product with the Hessian, set up once for use in a loop."""
        shape, size = self.weights.values.shape[1:], self.weights.values[0].size
        # Neighbours are slices of the flattened image. The pairs that then wrap around have no weight.
        strides = self.weights.strides.tolist()
        margin = max(map(abs, strides))

        def padded(values: Array) -> Array:
            # XLA would fuse `jnp.pad` into the sum, and test the bounds of every term: four times as slow.
            edge = jnp.zeros((*values.shape[:-1], margin))
            return jnp.concatenate([edge, values, edge], axis=-1)

        def at(values: Array, stride: int) -> Array:
            return values[margin + stride : margin + stride + size]

        weights = padded(2 * self.beta * self.weights.values.reshape(-1, size))

        def product(image: Array) -> Array:
            own, around = image.ravel(), padded(image.ravel())
            return add_up(
                at(weight, 0) * (own - at(around, stride)) + at(weight, -stride) * (own - at(around, -stride))
                for weight, stride in zip(weights, strides, strict=True)
            ).reshape(shape)

        return product

    def diagonal(self) -> Float[Array, "*grid"]:
        """The diagonal of the Hessian."""
        return 2 * self.beta * add_up(w + at_offset(w, opposite(o)) for o, w in self.weights)

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        return LocalModel(Quadratic(self.weights.within(field), self.beta))


class LocalModel(NamedTuple):
    """A penalty near some image: quadratic(λ) + Σ tilt × λ, up to a constant.

    Attributes:
        renewed: For the solver to set: the penalty, if its model is to be made anew at every step.
    """

    quadratic: Quadratic
    tilt: Float[Array, "*grid"] | float = 0.0
    renewed: Penalty | None = None

    @staticmethod
    def tangent(
        quadratic: Quadratic, image: Float[Array, "*grid"], gradient: Float[Array, "*grid"]
    ) -> LocalModel:
        """The model with the curvature of `quadratic`, and this gradient at `image`."""
        return LocalModel(quadratic, gradient - quadratic.gradient(image))

    def gradient(self, image: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
        return self.quadratic.gradient(image) + self.tilt

    def at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        """The model to use at another image."""
        return self if self.renewed is None else self.renewed.quadratic_at(image, field)


class Penalty(Protocol):
    """What solvers need from a penalty, which must be a frozen dataclass and a pytree.

    They ask for its model at every step. One whose model changes slowly, or costs more than a projection,
    may have `model_lasts = True`, and is then asked once an iteration.
    """

    @property
    def beta(self) -> Scalar: ...

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        """A model with the penalty's gradient at `image`. If it lies above the penalty, solvers are monotone.

        Only pairs within `field` count, so that voxels that no ray sees do not drag their neighbours to 0.
        """


def with_beta[P: Penalty](penalty: P, beta: Scalar) -> P:
    """As an array of one type, so that an int or a NumPy scalar compiles nothing."""
    return dataclasses.replace(cast(Any, penalty), beta=jnp.asarray(beta, float))


def is_quadratic(penalty: object) -> bool:
    """Whether its weights and β say all that there is of it."""
    return getattr(type(penalty), "quadratic_at", None) is Quadratic.quadratic_at
