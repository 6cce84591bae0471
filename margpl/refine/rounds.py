"""Alternating between the image, the template, the weights and β, until the regions' means settle."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.intervals import Uncertainty
from margpl.numerics import einsum, matmul, square_root
from margpl.pytrees import is_concrete
from margpl.refine import newton
from margpl.refine.check import CHECK_ROUND, missed_shifts, needs_slack, shift_mm
from margpl.refine.laplace import laplace_posterior
from margpl.refine.learning import first_weights, learn_penalty, surroundings
from margpl.refine.model import AroundTemplate, RegionModel
from margpl.refine.newton import Template
from margpl.refine.prior import first_guess, parameter_prior
from margpl.refine.state import State, covariance_of, curvatures_of, near_boundary
from margpl.solvers import accelerated
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.result import Reconstruction
from margpl.solvers.spectrum import data_spectrum
from margpl.solvers.start import START_PASSES, Start

ITERATIONS_PER_ROUND = 2
MOST_ROUNDS = 40
LEARNING_ROUNDS = 6  # After these, the weights and β stay as they are, and the objective is fixed.
ALONE = 0.06  # A region whose surroundings are fainter than this share of it stands as if in air.
SETTLED = 0.1  # The largest change in a round, in standard deviations of the mean.


class Refinement(NamedTuple):
    """The result of `refine`.

    Attributes:
        boundary: The regions' posterior, given both the anatomy and the scan.
        beta: The paper's β.
        counts: What each region would give at its own activity or, if that is higher, at its background's.
        shift_mm: How far the data moved all the regions together.
        disagrees: Whether they needed a larger shift than the posterior allows, which was then let free.
        missed_shifts_mm: Not zero for a region that seems to have missed its activity, which lies this way.
    """

    reconstruction: Reconstruction
    boundary: Boundary
    uncertainty: Uncertainty
    plain_means: Float[Array, " region"]
    ml_in_field: Float[Array, " region"]
    counts: Float[Array, " region"]
    beta: Float[Array, ""]
    shift_mm: Float[Array, " dim"]
    disagrees: Bool[Array, ""]
    missed_shifts_mm: Float[Array, "region dim"]


@jax.jit
def init(likelihood: Likelihood, start: Start, model: RegionModel, beta: Float[Array, ""]) -> State:
    grid, regions = likelihood.projector.grid, len(model.boundary.shapes)
    parameters, expected = first_guess(model.boundary), likelihood.expected(start.image)
    parts = model.linearize(parameters, jnp.zeros(grid.ndim))  # With no contrast yet, blur does not matter.
    around = surroundings(start, model, parts)
    certainty = likelihood.projector.adjoint(likelihood.information(expected, 0.1 * expected.mean()))
    spectra = []
    for (members, window), part in zip(model.groups, parts, strict=True):
        centre = model.boundary.regions(*members).pivot
        voxel = jnp.round(grid.locate(centre)).astype(int).clip(0, np.array(grid.shape) - 1)
        # What matters is the information at the boundary, whose rays hold other counts than the centre's.
        at_boundary = jnp.average(window.cut(certainty), weights=near_boundary(part))
        spectra.append(
            data_spectrum(likelihood, expected, voxel, window.grid.shape) * at_boundary / certainty[*voxel]
        )
    no, passes = jnp.array(False), jnp.asarray(START_PASSES + 1 + len(parts), float)
    return State(
        result=Reconstruction(start.image, no, passes, jnp.asarray(jnp.inf, float)),
        template=Template.at(parameters, parts),
        penalty=AroundTemplate(
            first_weights(start, model, parts, around < ALONE, beta), jnp.zeros(grid.shape), beta
        ),
        data_spectra=tuple(spectra),
        # Sharpening digs a trench around a region, and the activity there must not fall below zero.
        sharpenable=jnp.clip(around.min() / ALONE - 0.5, 0, 1),
        uncertainty=Uncertainty(jnp.zeros(3 * regions), jnp.zeros((4, 3 * regions, 3 * regions))),
        slack_is_open=~no,
        settled=no,
        finished=no,
        round=jnp.zeros((), int),
    )


def _move_template(likelihood: Likelihood, start: Start, model: RegionModel, state: State) -> State:
    """Fit the template, and let the image follow as the local model predicts."""
    image, curvatures = state.result.image, curvatures_of(model, state)
    local = state.penalty.quadratic_at(image, start.sensitivity > 0)
    resistance = local.gradient(image)
    unbalanced = likelihood.projector.adjoint(likelihood.counts / likelihood.expected(image) - 1) - resistance
    # A voxel cannot act on more of its gradient than would take it to zero.
    stiffness = start.sensitivity / start.background + local.quadratic.diagonal()
    unbalanced = jnp.maximum(unbalanced, -stiffness * image)
    forces = [
        jnp.fft.rfftn(window.cut(resistance))
        + (1 - curvature.resolved) * jnp.fft.rfftn(window.cut(unbalanced))
        for window, curvature in zip(model.windows, curvatures, strict=True)
    ]
    template = newton.fit_template(
        state.template,
        forces,
        curvatures,
        lambda parameters: parameter_prior(model.boundary, parameters, start.background, state.slack_is_open),
        functools.partial(
            model.linearize, excess_blur=state.sharpenable * jnp.array(likelihood.projector.excess_blur)
        ),
        model.largest_move,
        steps=jnp.where(state.round == 0, 5, jnp.where(state.round <= CHECK_ROUND, 2, 1)),
    )
    changes = zip(template.parts, state.template.parts, curvatures, strict=True)
    followed = image + model.from_spectra(
        [(1 - c.resolved) * (new.spectrum - old.spectrum) for new, old, c in changes]
    )
    penalty = AroundTemplate(
        state.penalty.weights, model.from_spectra([p.spectrum for p in template.parts]), state.penalty.beta
    )
    result = state.result._replace(image=jnp.maximum(followed, 0.1 * image) * (start.sensitivity > 0))
    return state._replace(result=result, template=template, penalty=penalty)


@functools.partial(jax.jit, static_argnames="choose_beta")
def step(
    likelihood: Likelihood,
    start: Start,
    model: RegionModel,
    state: State,
    choose_beta: bool,
    max_iterations: int,
) -> State:
    """One round. The one after the means settle is the last, and solves for the image in full."""
    is_last = state.settled | (state.round + 1 >= jnp.minimum(MOST_ROUNDS, max_iterations))
    slack_is_open = needs_slack(start, model, state)
    state = _move_template(likelihood, start, model, state._replace(slack_is_open=slack_is_open))
    is_learning = (state.round > 0) & (state.round <= LEARNING_ROUNDS)
    learn = functools.partial(learn_penalty, start, model, state, choose_beta)
    state = state._replace(penalty=jax.lax.cond(is_learning, learn, lambda: state.penalty))

    iterations = jnp.where(is_last, max_iterations, ITERATIONS_PER_ROUND)
    result = accelerated.solve(
        likelihood, state.penalty, start._replace(image=state.result.image), accelerated.TOLERANCE, iterations
    )
    passes = state.result.passes + 1 + result.passes - START_PASSES

    parameters, parts, *_ = state.template
    uncertainty = laplace_posterior(
        model.boundary.moved(parameters.z),
        model.groups,
        state.template,
        result.image - state.penalty.template,
        start.in_object * jnp.maximum(1 - 10 * model.assemble([p.fraction.sum(axis=0) for p in parts]), 0),
        curvatures_of(model, state),
        parameter_prior(model.boundary, parameters, start.background, slack_is_open),
        state.sharpenable,
    )
    sds = jnp.sqrt(jnp.diag(uncertainty.covariances.sum(axis=0)))
    changes = (jnp.abs(uncertainty.values - state.uncertainty.values) / sds)[: len(parameters.contrasts)]
    return state._replace(
        result=result._replace(converged=result.converged & state.settled, passes=passes),
        uncertainty=uncertainty,
        settled=(state.round > LEARNING_ROUNDS) & (changes.max() < SETTLED),
        finished=is_last,
        round=state.round + 1,
    )


def refine(
    likelihood: Likelihood,
    start: Start,
    model: RegionModel,
    beta: Float[Array, ""],
    *,
    choose_beta: bool,
    max_iterations: int = accelerated.MOST_ITERATIONS,
    progress: Callable[[Reconstruction], object] | None = None,
) -> Refinement:
    """Maximize ln f(Y|λ) − β R(λ − t(c, z)) + ln p(c, z) over λ ≥ 0, c and z.

    With `choose_beta`, `beta` is only where the search for one starts.
    """
    one_round = functools.partial(
        step, likelihood, start, model, choose_beta=choose_beta, max_iterations=max_iterations
    )
    state = init(likelihood, start, model, beta)
    if is_concrete(state):
        while not state.finished:
            state = one_round(state)
            if progress:
                progress(state.result)
    else:
        state = jax.lax.while_loop(lambda state: ~state.finished, one_round, state)
    return _finish(model, state, start)


@jax.jit
def _finish(model: RegionModel, state: State, start: Start) -> Refinement:
    parameters, parts, *_ = state.template
    # The sharpening only makes up for the projector, and is no part of the activity.
    image = (
        state.result.image - state.penalty.template + model.assemble([p.activity.sum(axis=0) for p in parts])
    )
    boundary = model.boundary.moved(parameters.z)
    spread = square_root(covariance_of(start, model, state))

    def sums(values: Array) -> Array:
        return model.by_region(lambda g, p: einsum("m...,...->m", p.fraction, g.window.cut(values)), parts)

    return Refinement(
        reconstruction=state.result._replace(image=jnp.maximum(image, 0) * (start.sensitivity > 0)),
        boundary=Boundary(boundary.shapes, matmul(boundary.factor, spread)),
        uncertainty=state.uncertainty,
        plain_means=sums(image) / sums(jnp.ones_like(image)),
        ml_in_field=sums(1.0 * (start.sensitivity > 0)) * model.windows[0].grid.voxel_ml,
        counts=sums(start.sensitivity) * state.uncertainty.values.reshape(3, -1)[:2].max(axis=0),
        beta=jnp.asarray(state.penalty.beta),
        shift_mm=shift_mm(model, state),
        missed_shifts_mm=missed_shifts(start, model, state),
        disagrees=state.slack_is_open & (state.round > CHECK_ROUND),
    )
