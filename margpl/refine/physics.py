"""Errors in the additive term and in the attenuation map: what the counts say, and what they do to the image.

The image takes up nearly all of either error, so the counts can correct only the additive term, from the bins
that no activity reaches.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.numerics import divide
from margpl.projectors.projector import innermost
from margpl.refine.image import AroundTemplate, improve
from margpl.refine.observation import Fitted, fitted
from margpl.refine.priors import Priors
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import Start

TAIL_SHARE = 0.05  # A bin is in the tails if the image gives it less than this share of its additive term.
# The relative errors at which responses are computed: far above rounding, and still nearly linear.
TRIAL_ADDITIVE, TRIAL_MU = -0.1, -0.02
RESPONSE_PASSES = 9.0


class TailFit(NamedTuple):
    """The factor on the additive term, and its relative error afterwards."""

    factor: Float[Array, ""]
    sd: Float[Array, ""]


@jax.jit
def fit_tails(
    likelihood: Likelihood, image: Float[Array, "*grid"], priors: Priors
) -> tuple[Likelihood, TailFit]:
    """A list of events has no tails, since it leaves out the lines that had none."""
    primaries = likelihood.projector.forward(image)
    is_binned = not getattr(likelihood.projector, "is_list_mode", False)
    is_tail, whole = is_binned & (primaries < TAIL_SHARE * likelihood.additive), likelihood.additive.sum()
    stated = jnp.sum(likelihood.additive, where=is_tail) + 1e-9 * whole
    measured = jnp.sum(likelihood.counts - primaries, where=is_tail)
    counting = jnp.minimum((jnp.maximum(measured, stated) + 1) / stated / stated, 1e20)
    variance = (
        counting + (priors.tail_error * priors.additive_sd) ** 2 + (priors.smeared * whole / stated) ** 2
    )
    gain = priors.additive_sd**2 / (priors.additive_sd**2 + variance)
    found = TailFit(1 + gain * (measured / stated - 1), priors.additive_sd * jnp.sqrt(1 - gain))
    return dataclasses.replace(likelihood, additive=found.factor * likelihood.additive), found


def responses(
    likelihood: Likelihood,
    start: Start,
    image: Float[Array, "*grid"],
    penalty: AroundTemplate,
    tails: TailFit,
    priors: Priors,
) -> tuple[Fitted, Fitted]:
    """How the image would change with one standard deviation of each error. A user's own model has no μ."""
    scanner = innermost(likelihood.projector)
    depths = scanner.optical_depths(image) if hasattr(scanner, "optical_depths") else jnp.zeros(())
    # The image is the exact optimum for its own expected counts, with the penalty centred on it.
    centred = dataclasses.replace(penalty, template=image)
    unchanged = Reconstruction(image, jnp.array(False), jnp.zeros(()), jnp.zeros(()))

    def response(counts: Array, scale: Array | float) -> Fitted:
        trial = dataclasses.replace(likelihood, counts=counts)
        found = fitted(trial, improve(trial, centred, start, unchanged, 1).image)
        return Fitted(scale * (found.image - image), scale * found.gradient)

    with_additive, with_mu = _trial_counts(
        likelihood, image, depths, priors.narrow_scatter * priors.additive_sd / (tails.sd + 1e-9)
    )
    return response(with_additive, tails.sd / TRIAL_ADDITIVE), response(with_mu, priors.mu_sd / TRIAL_MU)


@jax.jit
def _trial_counts(likelihood: Likelihood, image: Array, depths: Array, narrow: Array) -> tuple[Array, Array]:
    primaries, additive = likelihood.projector.forward(image), likelihood.additive
    error = additive + narrow * primaries * divide(additive.sum(), primaries.sum())
    with_additive = primaries + additive + TRIAL_ADDITIVE * error
    return with_additive, (1 - TRIAL_MU * depths) * primaries + additive
