"""From the last round's state to what a user wants: an image, a boundary and intervals."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.geometry.neighbours import eroded
from margpl.intervals import Uncertainty
from margpl.numerics import add_up, divide, einsum, norm
from margpl.pytrees import map_alike, stacked
from margpl.refine import registration, rounds
from margpl.refine.box import Frame
from margpl.refine.budget import uncertainty_of
from margpl.refine.missed import missed_shift
from margpl.refine.observation import Template
from margpl.refine.plan import Plan
from margpl.refine.posterior import Posterior
from margpl.refine.shapes import posterior_boundary
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import Start

SKIN_VOXELS = 2  # How far the blur carries the object beyond its skin.


class Refinement(NamedTuple):
    """The result of `refine`.

    Attributes:
        boundary: The regions' posterior, given both the anatomy and the scan.
        counts: What each region would give at its own activity or, if that is higher, at its background's.
        beta: The paper's β.
        additive_factor: What the counts made of the additive term.
        shift_mm: How far the data moved all the regions together.
        disagrees: Whether they needed a larger shift than the stated error allows, which was then let free.
        missed_shifts_mm: Not zero for a region that seems to have missed its activity, which lies this way.
    """

    reconstruction: Reconstruction
    boundary: Boundary
    uncertainty: Uncertainty
    plain_means: Float[Array, " region"]
    ml_in_field: Float[Array, " region"]
    counts: Float[Array, " region"]
    beta: Float[Array, ""]
    additive_factor: Float[Array, ""]
    shift_mm: Float[Array, " dim"]
    disagrees: Bool[Array, ""]
    missed_shifts_mm: Float[Array, "region dim"]
    posteriors: list[Posterior]


def refine(
    likelihood: Likelihood,
    start: Start,
    plan: Plan,
    beta: Float[Array, ""],
    *,
    choose_beta: bool,
    max_iterations: int,
    progress: Callable[[Reconstruction], object] | None,
) -> Refinement:
    """The regions' posterior, and an image around them. With `choose_beta`, `beta` is only a first guess."""
    context, result, penalty = rounds.prepare(likelihood, start, plan, beta, choose_beta)
    state = rounds.settle(context, rounds.init(context, result, penalty), max_iterations, progress)
    return finish(context, state)


def finish(context: rounds.Context, state: rounds.State) -> Refinement:
    plan, start, (fits, posteriors, messages) = context.plan, context.start, state.regions
    uncertainty = uncertainty_of(posteriors, plan.ml_per_size)
    motion, spread = registration.shared(plan.motion_factors, state.misregistered, messages)
    spreads = [(fit.pose.scores, found.score_covariance) for fit, found in zip(fits, posteriors, strict=True)]
    image, smooth = _images(state.result.image, state.penalty.template, state.templates, start)
    measure = functools.partial(_measure, plan.frame, plan.motion_factors, start, image, smooth)
    plain_means, size_in_field, counts, missed = _columns(map_alike(measure, state.templates, posteriors))
    return Refinement(
        reconstruction=state.result._replace(image=image),
        boundary=posterior_boundary(plan.outlines, spreads, motion, spread),
        uncertainty=uncertainty,
        plain_means=plain_means,
        ml_in_field=size_in_field * plan.ml_per_size,
        counts=counts,
        beta=jnp.asarray(state.penalty.beta),
        additive_factor=context.tails.factor,
        shift_mm=motion[: image.ndim],
        disagrees=state.misregistered,
        missed_shifts_mm=missed,
        posteriors=posteriors,
    )


_columns = jit(stacked)


@jit
def _images(seen: Array, as_seen: Array, templates: list[Template], start: Start) -> tuple[Array, Array]:
    """The activity, free of the blur that the system model lacks, and the part that is no region's."""
    smooth = seen - as_seen
    return (smooth + add_up(each.excess for each in templates)).clip(0) * (start.sensitivity > 0), smooth


@jit
def _measure(
    frame: Frame,
    motion_factors: Array,
    start: Start,
    image: Array,
    smooth: Array,
    template: Template,
    found: Posterior,
) -> tuple[Array, Array, Array, Array]:
    """A region's plain mean, its size in the field of view, its counts and its missed shift."""
    inside, (total, size, background) = template.inside, found.mean
    slopes = jnp.array([1 / size, -total / size**2, 0])
    levels = jnp.array(
        [total / size, jnp.sqrt(einsum("i,ij,j", slopes, found.covariance, slopes)), background]
    )
    stated_sd = norm(motion_factors[0, : image.ndim]).max()
    in_body = eroded(start.in_object, SKIN_VOXELS)
    return (
        divide(jnp.sum(inside * image), inside.sum()),
        jnp.sum(inside * (start.sensitivity > 0)) * frame.spacing.prod(),
        jnp.sum(inside * start.sensitivity) * jnp.maximum(total / size, background),
        missed_shift(frame, stated_sd, in_body, smooth + template.excess, inside, levels),
    )
