"""An unpenalized fit, so that the checks judge the model and not a method's smoothing."""

import math
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.numerics import divide
from margpl.projectors.projector import Projector
from margpl.solvers.em import osem_pass
from margpl.solvers.likelihood import Likelihood, poisson_likelihood
from margpl.solvers.start import LEAST_FACTOR, Start

SUBSET_UPDATES = 40  # At least; with those of the warm start, about what clinics use for dosimetry.
MLEM_STEPS = 2  # These remove OSEM's limit cycle, which would look like views of unequal sensitivity.


class Measurement(Protocol):
    """What the checks need of a `Problem`."""

    @property
    def counts(self) -> Float[Array, "view *bins"]: ...

    @property
    def projector(self) -> Projector: ...

    @property
    def additive(self) -> Float[Array, "*view_and_bins"]: ...

    @property
    def start(self) -> Start: ...


class Fit(NamedTuple):
    """An image, Aᵀ1, and the image's counts without the additive term."""

    image: Float[np.ndarray, "*grid"]
    sensitivity: Float[np.ndarray, "*grid"]
    trues: Float[np.ndarray, "view *bins"]


def refit(problem: Measurement) -> Fit:
    likelihood = poisson_likelihood(problem.counts, problem.projector, problem.additive)
    image, trues = _refit(likelihood, problem.start)
    return Fit(np.asarray(image), np.asarray(problem.start.sensitivity), np.asarray(trues))


@jit
def _refit(likelihood: Likelihood, start: Start) -> tuple[Float[Array, "*grid"], Float[Array, "view *bins"]]:
    sensitivities = likelihood.subset_sensitivities()

    def by_subsets(_: int, image: Array) -> Array:
        return osem_pass(likelihood, sensitivities, image, LEAST_FACTOR)

    def by_all_views(_: int, image: Array) -> Array:
        ratios = likelihood.projector.adjoint(likelihood.counts / likelihood.expected(image))
        return image * divide(ratios, start.sensitivity)

    image = jax.lax.fori_loop(0, math.ceil(SUBSET_UPDATES / likelihood.subsets), by_subsets, start.image)
    image = jax.lax.fori_loop(0, MLEM_STEPS, by_all_views, image)
    return image, likelihood.projector.forward(image)
