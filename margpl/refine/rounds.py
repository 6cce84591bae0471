"""Alternating between the image and the regions' posteriors, until the regions settle."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.compiling import jit
from margpl.numerics import add_up
from margpl.pytrees import map_alike, repeat_while, stacked
from margpl.refine import posterior, registration
from margpl.refine.box import Box
from margpl.refine.image import AroundTemplate, improve, matter_and_first_image, relearned
from margpl.refine.observation import (
    Fitted,
    Information,
    Observation,
    Scan,
    Template,
    fitted,
    information_at,
    observe,
)
from margpl.refine.physics import RESPONSE_PASSES, TailFit, fit_tails, responses
from margpl.refine.plan import Plan
from margpl.refine.posterior import Fit, Posterior
from margpl.refine.registration import Message
from margpl.refine.shapes import MODES, Pose, Surface, box_around, surface_in
from margpl.refine.template import fractions_on_grid, template_of
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import START_PASSES, Start

ITERATIONS_PER_ROUND = 2
MOST_FIRST_STEPS, MOST_STEPS = 6, 3  # Of the regions' fits, in the first round and in each later one.
LEAST_ROUNDS, MOST_ROUNDS = 3, 15
SETTLED = 0.25  # The largest change of a total or a size in one round, in its standard deviations.


class Context(NamedTuple):
    """What stays the same in every round.

    Attributes:
        certainty, informations: κ, and each region's F̃.
    """

    plan: Plan
    start: Start
    likelihood: Likelihood
    tails: TailFit
    responses: tuple[Fitted, Fitted]
    matter: Float[Array, "*grid"]
    certainty: Float[Array, "*grid"]
    informations: list[Information]
    choose_beta: bool


class Regions(NamedTuple):
    """Each region's fit, and what it last found."""

    fits: list[Fit]
    posteriors: list[Posterior]
    messages: Message


class State(NamedTuple):
    """What one round hands to the next.

    Attributes:
        misregistered: Whether the regions are free to shift beyond their stated error.
        change: The largest in the last round, as for `SETTLED`.
    """

    result: Reconstruction
    penalty: AroundTemplate
    templates: list[Template]
    regions: Regions
    misregistered: Bool[Array, ""]
    change: Float[Array, ""]
    round: Int[Array, ""]


def prepare(
    likelihood: Likelihood, start: Start, plan: Plan, beta: Float[Array, ""], choose_beta: bool
) -> tuple[Context, Reconstruction, AroundTemplate]:
    """A first image with no regions in it, its penalty, and what that shows of the system model."""
    (matter, image), regions = matter_and_first_image(likelihood.projector, start), len(plan.outlines)
    likelihood, tails = fit_tails(likelihood, image, plan.priors)
    penalty = AroundTemplate(plan.uniform, jnp.zeros(start.image.shape), beta)
    first = Reconstruction(
        image, jnp.array(False), jnp.array(START_PASSES + 1.5 + regions, float), jnp.array(np.inf, float)
    )
    result = improve(likelihood, penalty, start, first, ITERATIONS_PER_ROUND)
    centres = [outline.shape.centre for outline in plan.outlines]
    certainty, informations = information_at(likelihood, result.image, start.sensitivity, centres, plan.frame)
    penalty = relearned(penalty, plan.uniform, result.image, start, certainty, informations, choose_beta)
    result = improve(likelihood, penalty, start, result, ITERATIONS_PER_ROUND)
    changes = responses(likelihood, start, result.image, penalty, tails, plan.priors)
    context = Context(plan, start, likelihood, tails, changes, matter, certainty, informations, choose_beta)
    return context, result._replace(passes=result.passes + RESPONSE_PASSES), penalty


def init(context: Context, result: Reconstruction, penalty: AroundTemplate) -> State:
    """Each region as it was drawn."""
    plan, regions, rigid = context.plan, len(context.plan.outlines), context.plan.motion_factors.shape[-1]
    poses = [Pose(jnp.zeros(MODES), jnp.zeros(rigid))] * regions
    boxes = _boxes(context, poses)
    none = [Template(inside, penalty.template, penalty.template) for inside in _fractions(context, poses)]
    surfaces = _surfaces(plan, poses, boxes)
    observations = _observations(context, result.image, penalty, boxes, surfaces, none)
    first_fit = functools.partial(posterior.first_fit, plan.frame, plan.priors)
    fits = map_alike(first_fit, boxes, observations, surfaces, plan.scales, poses)
    messages, yes = Message.none(regions, rigid), jnp.array(True)
    motions = registration.given_the_others(plan.motion_factors, yes, messages)
    of_first = (each[0] for each in (boxes, observations, surfaces, plan.scales, fits, motions))
    _, shapes = jax.eval_shape(posterior.step, plan.frame, plan.priors, yes, *of_first)
    found = [jax.device_put(jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes))] * regions
    # Until they are fitted, the regions know each other by the image inside them.
    templates = [Template(each.inside, *[each.inside * result.image] * 2) for each in none]
    penalty = dataclasses.replace(penalty, template=add_up(each.as_seen for each in templates))
    result = result._replace(passes=result.passes + 1)
    return State(
        result, penalty, templates, Regions(fits, found, messages), yes, result.error, jnp.array(0, int)
    )


def _boxes(context: Context, poses: list[Pose]) -> list[Box]:
    plan, blurs = context.plan, [near.blur for near in context.informations]
    return map_alike(functools.partial(box_around, plan.frame, plan.pivot), plan.outlines, poses, blurs)


def _surfaces(plan: Plan, poses: list[Pose], boxes: list[Box]) -> list[Surface]:
    return map_alike(functools.partial(surface_in, plan.frame, plan.pivot), plan.outlines, poses, boxes)


def _fractions(context: Context, poses: list[Pose]) -> list[Float[Array, "*grid"]]:
    plan, shape = context.plan, context.start.image.shape
    on_grid = functools.partial(fractions_on_grid, plan.frame, plan.pivot, shape)
    return map_alike(on_grid, plan.outlines, poses)


def _observations(
    context: Context,
    image: Float[Array, "*grid"],
    penalty: AroundTemplate,
    boxes: list[Box],
    surfaces: list[Surface],
    templates: list[Template],
) -> list[Observation]:
    scan = Scan(
        fitted(context.likelihood, image),
        *context.responses,
        context.certainty,
        context.matter,
        penalty.template,
    )
    each = functools.partial(observe, scan, context.plan.frame)
    return map_alike(each, context.informations, boxes, surfaces, templates)


def _fit_regions(context: Context, state: State, boxes: list[Box]) -> Regions:
    """Steps that need no projections. Each region sees the others as they were in the last round."""
    plan, is_first = context.plan, state.round == 0

    def surfaces_of(regions: Regions) -> list[Surface]:
        return _surfaces(plan, [fit.pose for fit in regions.fits], boxes)

    observations = _observations(
        context, state.result.image, state.penalty, boxes, surfaces_of(state.regions), state.templates
    )
    fit_one = functools.partial(posterior.step, plan.frame, plan.priors, is_first)

    def one_step(so_far: tuple[Array, Array, Regions]) -> tuple[Array, Array, Regions]:
        steps, _, regions = so_far
        motions = registration.given_the_others(plan.motion_factors, state.misregistered, regions.messages)
        stepped = map_alike(
            fit_one, boxes, observations, surfaces_of(regions), plan.scales, regions.fits, motions
        )
        fits, found = map(list, zip(*stepped, strict=True))
        messages = registration.messages_of(
            motions, [(each.motion, each.motion_covariance) for each in found]
        )
        fits = map_alike(functools.partial(_damped, state.round), regions.fits, fits)
        return steps + 1, _largest_change(regions.posteriors, found), Regions(fits, found, messages)

    def goes_on(so_far: tuple[Array, Array, Regions]) -> Array:
        steps, change, _ = so_far
        return (steps < jnp.where(is_first, MOST_FIRST_STEPS, MOST_STEPS)) & (change > SETTLED)

    return repeat_while(goes_on, one_step, (jnp.array(0, int), jnp.array(np.inf, float), state.regions))[2]


def step(context: Context, state: State) -> State:
    """One round: fit the regions to the image, and then the image to the counts, around their templates."""
    plan, start = context.plan, context.start
    boxes = _boxes(context, [fit.pose for fit in state.regions.fits])
    regions, smooth = _fit_regions(context, state, boxes), state.result.image - state.penalty.template
    fractions = _fractions(context, [fit.pose for fit in regions.fits])
    each = functools.partial(template_of, plan.frame, smooth, add_up(fractions))
    templates = map_alike(each, fractions, boxes, regions.fits, regions.posteriors)
    templates = map_alike(functools.partial(_damped, state.round), state.templates, templates)
    penalty = dataclasses.replace(state.penalty, template=add_up(each.as_seen for each in templates))
    result = improve(context.likelihood, penalty, start, state.result, ITERATIONS_PER_ROUND)
    is_misregistered = registration.is_misregistered(plan.motion_factors, regions.messages, plan.priors)
    return State(
        result=result._replace(passes=result.passes + 1),
        penalty=relearned(
            penalty,
            plan.uniform,
            result.image,
            start,
            context.certainty,
            context.informations,
            context.choose_beta,
        ),
        templates=templates,
        regions=regions,
        misregistered=is_misregistered,
        change=_largest_change(state.regions.posteriors, regions.posteriors),
        round=state.round + 1,
    )


@jit
def _damped[T](round_: Int[Array, ""], old: T, new: T) -> T:
    """Later rounds are averaged, or regions that touch could trade their activity back and forth for ever."""
    share = 1 / jnp.maximum(round_ + 2 - LEAST_ROUNDS, 1)
    return jax.tree.map(lambda a, b: a + share * (b - a), old, new)


@jit
def _largest_change(before: list[Posterior], after: list[Posterior]) -> Float[Array, ""]:
    old, new, covariances = stacked(before).mean, stacked(after).mean, stacked(after).covariance
    total_and_size = slice(2)
    sds = jnp.sqrt(jnp.diagonal(covariances, axis1=1, axis2=2)) + 1e-3 * jnp.abs(new)
    return jnp.max((jnp.abs(new - old) / sds)[:, total_and_size])


def is_settled(state: State) -> Bool[Array, ""]:
    return (state.round >= LEAST_ROUNDS) & (state.change < SETTLED)


def settle(
    context: Context, state: State, max_iterations: int, progress: Callable[[Reconstruction], object] | None
) -> State:
    """Rounds until the regions settle, and then the image in full."""

    def reported(state: State) -> State:
        if progress:
            progress(state.result)
        return state

    state = repeat_while(
        lambda state: ~is_settled(state) & (state.round < min(MOST_ROUNDS, max_iterations)),
        lambda state: reported(step(context, state)),
        state,
    )
    result = improve(context.likelihood, state.penalty, context.start, state.result, max_iterations)
    return reported(state._replace(result=result._replace(converged=result.converged & is_settled(state))))
