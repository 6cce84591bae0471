"""Errors in the additive term and in the attenuation map: what the counts say, and what they do to the image.

The image takes up nearly all of either error, so the counts can correct only the additive term, from the bins
that no activity reaches.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.numerics import divide
from margpl.projectors.projector import innermost, is_list_mode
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


@jit
def fit_tails(
    likelihood: Likelihood, image: Float[Array, "*grid"], priors: Priors
) -> tuple[Likelihood, TailFit]:
    """A list of events has no tails, since it leaves out the lines that had none."""
    primaries = likelihood.projector.forward(image)
    is_binned = not is_list_mode(likelihood.projector)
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

    def response(counts: Array, scale: Array) -> Fitted:
        trial = dataclasses.replace(likelihood, counts=counts)
        return _difference(fitted(trial, improve(trial, centred, start, unchanged, 1).image), image, scale)

    additive, mu = _trials(likelihood, image, depths, tails, priors)
    return response(*additive), response(*mu)


@jit
def _difference(found: Fitted, image: Float[Array, "*grid"], scale: Float[Array, ""]) -> Fitted:
    return Fitted(scale * (found.image - image), scale * found.gradient)


@jit
def _trials(
    likelihood: Likelihood, image: Array, depths: Array, tails: TailFit, priors: Priors
) -> list[tuple[Float[Array, "view *bins"], Float[Array, ""]]]:
    """For each error, the expected counts with a trial amount of it, and its σ over that amount."""
    primaries, additive = likelihood.projector.forward(image), likelihood.additive
    assert priors.narrow_scatter is not None
    narrow = priors.narrow_scatter * priors.additive_sd / (tails.sd + 1e-9)
    error = additive + narrow * primaries * divide(additive.sum(), primaries.sum())
    return [
        (primaries + additive + TRIAL_ADDITIVE * error, tails.sd / TRIAL_ADDITIVE),
        ((1 - TRIAL_MU * depths) * primaries + additive, jnp.asarray(priors.mu_sd / TRIAL_MU)),
    ]
