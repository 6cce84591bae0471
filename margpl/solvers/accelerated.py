"""The default solver: epochs of subsets, extrapolated, and followed only as far as the objective rises."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.numerics import divide
from margpl.penalties.quadratic import LocalModel, Penalty, with_beta
from margpl.projectors.projector import Projector
from margpl.pytrees import is_concrete, repeat_while
from margpl.solvers import anderson
from margpl.solvers.convergence import (
    FEWEST_MOVES,
    FEWEST_UNEVEN_MOVES,
    REMEMBERED_MOVES,
    move_size,
    remaining_error,
)
from margpl.solvers.epoch import epoch
from margpl.solvers.likelihood import Likelihood, poisson_likelihood
from margpl.solvers.line_search import best_fraction
from margpl.solvers.optimum import Optimum, differentiable_image
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import START_PASSES, Start, warm_start

FIRST_STEP_SIZE = 1.6  # In EM steps. Two is the limit of stability.
PASSES_PER_ITERATION = 2
MOST_ITERATIONS = 200
TOLERANCE = 0.004
LEAST_EXTRAPOLATED = 1 / 3  # Of a voxel's value, which keeps it positive.


class State(NamedTuple):
    """`moves` are the sizes of the last ones, newest first. The error is judged after `fewest`."""

    image: Float[Array, "*grid"]
    expected: Float[Array, "view *bins"]
    step_size: Float[Array, ""]
    moves: Float[Array, " move"]
    iteration: Int[Array, ""]
    fewest: Int[Array, ""]


@jit
def init(likelihood: Likelihood, start: Start) -> tuple[State, anderson.History]:
    state = State(
        image=start.image,
        expected=likelihood.expected(start.image),
        step_size=jnp.asarray(FIRST_STEP_SIZE, float),
        moves=jnp.zeros(REMEMBERED_MOVES),
        iteration=jnp.zeros((), int),
        fewest=jnp.asarray(FEWEST_MOVES, int),
    )
    return state, anderson.init(start.image.size)


@jit
def _local_model(penalty: Penalty, image: Float[Array, "*grid"], start: Start) -> LocalModel:
    """In one form for all penalties whose models last, so that `step` compiles once for them."""
    quadratic, tilt, _ = penalty.quadratic_at(image, start.sensitivity > 0)
    renewed = None if getattr(penalty, "model_lasts", False) else penalty
    return LocalModel(with_beta(quadratic, quadratic.beta), tilt + jnp.zeros(image.shape), renewed)


@jit
def step(
    likelihood: Likelihood, model: LocalModel, start: Start, state: State, history: anderson.History
) -> tuple[State, anderson.History]:
    """One iteration. The objective, with the penalty's local model in it, never falls."""
    image, is_extrapolated = state.image, history.length > 0
    swept, shortfall = epoch(likelihood, model, start.sensitivity, image, state.expected, state.step_size)
    metric = jnp.sqrt(divide(start.sensitivity, start.image + start.mean_activity))
    history, mixed = anderson.step(history, swept, (swept - image) * metric)

    direction = jnp.maximum(mixed, LEAST_EXTRAPOLATED * swept) - image
    change = likelihood.projector.forward(direction)
    fraction = best_fraction(
        likelihood, model, start.sensitivity > 0, image, state.expected, direction, change
    )
    # A failure is first blamed on the extrapolation. Without one, the steps were too long.
    overshot = (fraction < 1) & ~is_extrapolated
    # Neither shorter steps nor a failed move may pass for convergence.
    move = move_size(direction, start) * shortfall * FIRST_STEP_SIZE / state.step_size
    move = jnp.where(fraction == 0, jnp.maximum(move, state.moves[0] / 2), move)
    state = State(
        image=image + fraction * direction,
        expected=jnp.maximum(state.expected + fraction * change, likelihood.additive),
        step_size=jnp.where(overshot, state.step_size / 2, state.step_size),
        moves=jnp.roll(state.moves, 1).at[0].set(move),
        iteration=state.iteration + 1,
        fewest=jnp.asarray(FEWEST_MOVES if model.renewed is None else FEWEST_UNEVEN_MOVES, int),
    )
    return state, history._replace(length=jnp.where(overshot | (fraction == 0), 0, history.length))


@jit
def _result(state: State, tolerance: float) -> Reconstruction:
    error = remaining_error(state.moves, state.iteration, state.fewest)
    passes = START_PASSES + 0.5 + PASSES_PER_ITERATION * state.iteration
    return Reconstruction(state.image, error <= tolerance, passes, error)


@jit
def _unfinished(state: State, tolerance: float, max_iterations: int) -> Bool[Array, ""]:
    return ~_result(state, tolerance).converged & (state.iteration < max_iterations)


def reconstruct(
    counts: ArrayLike,
    projector: Projector,
    penalty: Penalty,
    *,
    additive: ArrayLike | None = None,
    start: Start | None = None,
    tolerance: float = TOLERANCE,
    max_iterations: int = MOST_ITERATIONS,
    subsets: int | None = None,
    progress: Callable[[Reconstruction], object] | None = None,
) -> Reconstruction:
    """Maximize ln f(Y|λ) − penalty(λ) over λ ≥ 0, where Y ~ Poisson(A λ + additive) (the paper's eq. 1).

    The image can be differentiated, in either mode, by any array in the counts, the projector, the penalty
    or the additive term. Each derivative takes one linear solve at the maximum.

    Args:
        additive: Expected counts that do not come from λ, such as scatter. Default: the scan's own
            scatter, if the projector is from `scan_projector`.
        start: The result of `warm_start`, if it is at hand.
        tolerance: Stop when the estimated error is this fraction of the background activity.
        max_iterations: Give up after this many, with `converged` False. Each takes two passes.
        subsets: Default: one for every 4 to 8 views, up to 32.
        progress: Called with the result so far after each iteration. Not for use under `jit`.
    """
    likelihood = poisson_likelihood(counts, projector, additive, subsets)
    if start is None:
        fixed_counts, fixed_projector, fixed_additive = _held_fixed((counts, projector, additive))
        start = warm_start(fixed_counts, fixed_projector, additive=fixed_additive)
    result = solve(*_held_fixed((likelihood, penalty, start)), tolerance, max_iterations, progress)
    if is_concrete(likelihood, penalty):
        return result
    optimum = Optimum(likelihood, with_beta(penalty, penalty.beta), start.sensitivity > 0, result.image)
    return result._replace(image=differentiable_image(optimum))


def _held_fixed[T](tree: T) -> T:
    return jax.tree.map(lambda leaf: leaf if is_concrete(leaf) else jax.lax.stop_gradient(leaf), tree)


def solve(
    likelihood: Likelihood,
    penalty: Penalty,
    start: Start,
    tolerance: float,
    max_iterations: int,
    progress: Callable[[Reconstruction], object] | None = None,
) -> Reconstruction:
    penalty = with_beta(penalty, penalty.beta)

    def iterate(so_far: tuple[State, anderson.History]) -> tuple[State, anderson.History]:
        state, history = step(likelihood, _local_model(penalty, so_far[0].image, start), start, *so_far)
        if progress:
            progress(_result(state, tolerance))
        return state, history

    state, _ = repeat_while(
        lambda so_far: _unfinished(so_far[0], tolerance, max_iterations), iterate, init(likelihood, start)
    )
    return _result(state, tolerance)
