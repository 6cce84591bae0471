"""One region's posterior, averaged over its size, its texture and its pattern of uptake.

They are averaged by their evidence, as in INLA (Rue, Martino and Chopin, 2009). Nothing is maximized over, so
a flexible interior gains nothing by swelling.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.numerics import divide, einsum, matmul, norm
from margpl.refine.box import Box, Frame
from margpl.refine.fields import TERMS, Probes
from margpl.refine.likeliest import Likeliest
from margpl.refine.mixture import Components, Marginals, moments
from margpl.refine.model import (
    Activity,
    Levels,
    Parameters,
    Quantities,
    Region,
    blur_of,
    texture_terms,
)
from margpl.refine.nuisance import nuisance_of
from margpl.refine.observation import Observation
from margpl.refine.patterns import Evidence
from margpl.refine.priors import DEPTHS, HALO_LENGTHS, Priors
from margpl.refine.shapes import Pose, Scales, Surface
from margpl.refine.sizes import Readouts, at_each_size
from margpl.refine.surroundings import surroundings_of

FIRST_CLEARANCE, CLEARANCE = 3.0, 1.5  # In the scanner's σ, before and after a template takes up the blur.
LONGEST_MOVE = 0.8  # Of the surface in one step, in the scanner's σ.
QUANTITIES = len(Quantities._fields)


class Fit(NamedTuple):
    """The point about which a region's model is linearized: its posterior mean so far.

    Attributes:
        background_sd: The scales of the surroundings' fields, over their level.
    """

    pose: Pose
    activity: Activity
    background_sd: Float[Array, "2"]


class Errors(NamedTuple):
    """The errors of the `Quantities` that one standard deviation of each cause would leave."""

    boundary: Float[Array, "mode quantity"]
    registration: Float[Array, "rigid quantity"]
    psf: Float[Array, " quantity"]
    additive: Float[Array, " quantity"]
    mu: Float[Array, " quantity"]


class Posterior(NamedTuple):
    """What a step finds.

    Attributes:
        mean, covariance: Of the `Quantities`.
        marginals: Of the mean activity, the total and the size.
        counting: The covariance that counting noise causes.
        motion: The rigid motion's mean, of which the next `Fit` may take only a part.
        contrast, halo: The template's, on the lattice.
    """

    mean: Float[Array, " quantity"]
    covariance: Float[Array, "quantity quantity"]
    marginals: Marginals
    evidence: Evidence
    counting: Float[Array, "quantity quantity"]
    errors: Errors
    score_covariance: Float[Array, "mode mode"]
    motion: Float[Array, " rigid"]
    motion_covariance: Float[Array, "rigid rigid"]
    contrast: Float[Array, "*cells"]
    halo: Float[Array, "*cells"]


def _clearance(box: Box, scales: Scales, is_first_round: Bool[Array, ""] | bool) -> Float[Array, ""]:
    """How far outside the region the image may still hold activity of its own, from blur and shape error."""
    return jnp.where(is_first_round, FIRST_CLEARANCE, CLEARANCE) * jnp.hypot(box.blur, scales.plausible_sd)


@jit
def first_fit(
    frame: Frame,
    priors: Priors,
    box: Box,
    observation: Observation,
    surface: Surface,
    scales: Scales,
    pose: Pose,
) -> Fit:
    """An even region with the image's contrast, divided by what the blur would leave of it."""
    inside = surface.inside() * observation.field
    around = surroundings_of(box, frame, observation, surface.distance, _clearance(box, scales, True), priors)
    recovery = jnp.sum(inside * box.smoothed(inside, box.blur))
    contrast = divide(jnp.sum(inside * (observation.smooth_image - around.level)), recovery)
    activity = Activity(
        profile=jnp.full(len(DEPTHS), jnp.maximum(around.level + contrast, 0)),
        halo=jnp.zeros(len(HALO_LENGTHS)),
        texture=jnp.zeros(TERMS[box.ndim] ** box.ndim),
        blur=-priors.interpolation[0] * frame.excess_blur,
    )
    return Fit(pose, activity, jnp.array(priors.background_sd, float))


@jit
def step(
    frame: Frame,
    priors: Priors,
    is_first_round: Bool[Array, ""],
    box: Box,
    observation: Observation,
    surface: Surface,
    scales: Scales,
    fit: Fit,
    motion_prior: tuple[Float[Array, " rigid"], Float[Array, "rigid rigid"]],
) -> tuple[Fit, Posterior]:
    """The posterior of the model as linearized at `fit`, and the next point at which to linearize it."""
    clearance = _clearance(box, scales, is_first_round)
    around = surroundings_of(box, frame, observation, surface.distance, clearance, priors)
    probes = Probes(box, observation, box.probe_sd_on_cells(frame, fit.activity.blur))
    region = Region(probes, frame, scales, surface, around, texture_terms(box), *fit[:2], *motion_prior)
    levels = Levels.of(region)
    nuisances, backgrounds = nuisance_of(region, levels, fit.background_sd, priors)

    nodes, evidence, log_scales = at_each_size(region, levels, nuisances, priors, is_first_round)
    # A misplaced edge passes for a soft one, and a fit to that loses sight of the edge for good.
    evidence = evidence.of_first_profile_if(is_first_round, priors)
    log_weights, weights = evidence.log_weights(priors), evidence.image_weights(priors)
    mean, covariance = moments(nodes.found, jnp.exp(log_weights))
    parameters = Parameters.of(einsum("ntp,ntpa->a", weights, nodes.found.parameters), region)
    own, scores, rigid, psf = Readouts.rows(region)

    likeliest = Likeliest.of(nodes, nuisances, weights, log_scales)
    gains, background_sd = likeliest.gains_and_background_sd(backgrounds, fit.background_sd, priors)
    # These responses are made from the image itself, so the fit must not be free to explain it by them.
    physics = matmul(jnp.stack([observation.additive, observation.attenuation]), gains.T)
    common = matmul(physics.T, physics)
    motion = region.motion_mean + matmul(region.motion_factor, mean[rigid])
    blur = blur_of(parameters, box, frame, priors)
    activity = Activity(parameters.profile, parameters.halo, likeliest.texture(len(parameters.texture)), blur)
    interior, halo = region.activities(activity, surface.distance)
    with_own = covariance[:, own]
    posterior = Posterior(
        mean=mean[own],
        covariance=with_own[own] + common,
        marginals=_marginals(nodes.found._replace(log_weight=log_weights), common),
        evidence=evidence,
        counting=matmul(gains, matmul(observation.noise, gains.T)),
        errors=Errors(with_own[scores], with_own[rigid], with_own[psf][0], *physics),
        score_covariance=covariance[scores][:, scores],
        motion=motion,
        motion_covariance=einsum(
            "ai,ij,bj->ab", region.motion_factor, covariance[rigid][:, rigid], region.motion_factor
        ),
        contrast=jnp.maximum(interior, 0) - around.smooth,
        halo=halo,
    )
    return Fit(_limited(region, Pose(mean[scores], motion)), activity, background_sd), posterior


def _limited(region: Region, wanted: Pose) -> Pose:
    """No farther than the linear model can be trusted."""
    changes = Pose(*(new - old for new, old in zip(wanted, region.pose, strict=True)))
    density = region.surface.density()
    moves = einsum("p,p...->...", jnp.concatenate(changes), region.surface.loadings)
    length = jnp.sqrt(divide(jnp.sum(density * moves**2), density.sum()))
    share = 1 / jnp.maximum(length / jnp.minimum(LONGEST_MOVE * region.box.blur, region.scales.radius / 3), 1)
    return Pose(*(old + share * change for old, change in zip(region.pose, changes, strict=True)))


def _marginals(found: Components, common: Float[Array, "quantity quantity"]) -> Marginals:
    """Of the mean activity, the total and the size. Within a component, the size hardly varies."""
    total, size, _ = jnp.moveaxis(found.readouts[..., :QUANTITIES], -1, 0)
    none, one, per_size = 0 * size, 1 + 0 * size, divide(jnp.ones(()), size)
    slopes = jnp.array([[per_size, -total * per_size**2, none], [one, none, none], [none, one, none]])
    shared = found.shared[..., :QUANTITIES, :QUANTITIES] + common
    variances = einsum("ointp,ntij,ojntp->ontp", slopes, shared, slopes)
    variances += norm(einsum("ointp,ntpiz->ontpz", slopes, found.own[..., :QUANTITIES, :])) ** 2
    return Marginals(
        found.log_weight, jnp.stack([total * per_size, total, size]), jnp.sqrt(variances.clip(1e-30))
    )
