"""A first look at the data, which serves every penalty and every β."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.geometry.neighbours import smoothed
from margpl.numerics import Scalar, add_up, divide
from margpl.projectors.projector import Projector
from margpl.solvers.em import flat_image, osem_pass
from margpl.solvers.likelihood import Likelihood, poisson_likelihood

START_PASSES = 1.5
LEAST_FACTOR = 0.3  # With few counts a subset can miss a voxel altogether, and must not wipe it out.
LEAST_TRUES_SHARE = 0.05
OBJECT_THRESHOLD = 0.1


class Start(NamedTuple):
    """A rough image, and the scales of the problem.

    Attributes:
        sensitivity: Aᵀ1.
        in_object: The voxels above a tenth of the object's own mean activity.
        mean_activity, mean_sensitivity: λ̄ and s̄, the means over the object.
        background: The object's harmonic mean activity, which hot regions hardly raise.
    """

    image: Float[Array, "*grid"]
    sensitivity: Float[Array, "*grid"]
    in_object: Bool[Array, "*grid"]
    mean_activity: Float[Array, ""]
    mean_sensitivity: Float[Array, ""]
    background: Float[Array, ""]

    @property
    def local_level(self) -> Float[Array, "*grid"]:
        """What counts as a large change: the background or, where it is larger, a tenth of the activity."""
        return jnp.maximum(self.background, self.image / 10)

    def absolute_beta(self, relative_beta: Scalar) -> Float[Array, ""]:
        """The paper's β for a unit-free relative β = β λ̄ / s̄."""
        return _absolute(jnp.asarray(relative_beta, float), self.mean_sensitivity, self.mean_activity)


@jit
def _absolute(relative_beta: Array, sensitivity: Array, activity: Array) -> Array:
    return relative_beta * divide(sensitivity, activity)


def warm_start(counts: ArrayLike, projector: Projector, *, additive: ArrayLike | None = None) -> Start:
    """One smoothed OSEM pass, and the scales that `reconstruct` and the relative β need."""
    return _warm_start(poisson_likelihood(counts, projector, additive))


@jit
def _warm_start(likelihood: Likelihood) -> Start:
    sensitivity = add_up(sensitivities := likelihood.subset_sensitivities())
    field = sensitivity > 0
    from_image = jnp.maximum(
        1 - divide(likelihood.additive.sum(), likelihood.counts.sum()), LEAST_TRUES_SHARE
    )
    rough = osem_pass(
        likelihood, sensitivities, from_image * flat_image(likelihood, sensitivity), LEAST_FACTOR
    )
    image = smoothed(rough, field)

    def mean(values: Array, where: Array) -> Array:
        return divide(jnp.sum(values * where), jnp.sum(where))

    def shrink(_: int, where: Array) -> Array:
        # A bladder or an injection site must not lift the threshold above the body around it.
        typical = mean(image**0.125, where) ** 8
        return image > OBJECT_THRESHOLD * mean(jnp.minimum(image, 10 * typical), where)

    in_object = jax.lax.fori_loop(0, 8, shrink, field)
    # Blur spreads the object. Its true edge is where it falls to half of its typical activity.
    body = in_object
    for _ in range(2):
        body = image > jnp.exp(mean(jnp.log(image + 1e-30), body)) / 2
    activity = divide(jnp.sum(image * in_object), body.sum())
    background = divide(jnp.ones(()), mean(divide(jnp.ones_like(image), image), body))
    return Start(image, sensitivity, in_object, activity, mean(sensitivity, body), background)
