"""What each method makes of the side information. That serves every β, so penalties are built with β = 1."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.methods.problem import Problem
from margpl.methods.solving import EarlyStop
from margpl.penalties.averages import average_weights, plugin_weights
from margpl.penalties.edge_preserving import Huber, TotalVariation
from margpl.penalties.marginal import Marginal, marginal_penalty
from margpl.penalties.matched import Matched, matched_penalty
from margpl.penalties.quadratic import Quadratic, uniform_weights
from margpl.penalties.schemes import BINARY, SMOOTH, Scheme
from margpl.penalties.taylor import Taylor, taylor_weights
from margpl.projectors.projector import own_scatter
from margpl.refine.plan import Plan
from margpl.refine.priors import Priors
from margpl.rivals.blurred import blurred_label_weights
from margpl.rivals.bowsher import Bowsher, bowsher_penalty
from margpl.rivals.kernel import anatomical_kernel
from margpl.rivals.parallel_level_sets import ParallelLevelSets, parallel_level_sets
from margpl.rivals.relative_difference import GAMMA, RelativeDifference
from margpl.uptake import uptake_gauge

EM_ITERATIONS = 4
HUBER_KNEE, TV_KNEE = 0.1, 0.01  # In units of the scan's mean activity.
Anatomy = Float[Array, "*grid"]


def osem(_: None, problem: Problem, iterations: int = EM_ITERATIONS) -> EarlyStop:
    return EarlyStop(jnp.asarray(iterations))


def uniform(_: None, problem: Problem, diagonals: bool = False) -> Quadratic:
    return Quadratic(uniform_weights(problem.projector.grid, diagonals), 1.0)


def plugin(
    boundary: Boundary, problem: Problem, scheme: Scheme = BINARY, diagonals: bool = False
) -> Quadratic:
    return Quadratic(plugin_weights(boundary, problem.projector.grid, scheme, diagonals=diagonals), 1.0)


def taylor(boundary: Boundary, problem: Problem, scheme: Scheme = SMOOTH, diagonals: bool = False) -> Taylor:
    weights, clipped = taylor_weights(boundary, problem.projector.grid, scheme, diagonals=diagonals)
    return Taylor(weights, 1.0, clipped)


def averaged(
    boundary: Boundary, problem: Problem, scheme: Scheme = BINARY, diagonals: bool = False
) -> Quadratic:
    return Quadratic(average_weights(boundary, problem.projector.grid, scheme, diagonals=diagonals), 1.0)


def _step(knee: float, problem: Problem) -> Float[Array, ""]:
    if not knee > 0:
        raise InputError(f"The knee must be above 0, not {knee}.")
    return knee * problem.start.mean_activity


def huber(
    boundary: Boundary,
    problem: Problem,
    scheme: Scheme = BINARY,
    diagonals: bool = False,
    knee: float = HUBER_KNEE,
) -> Huber:
    return Huber(averaged(boundary, problem, scheme, diagonals).weights, _step(knee, problem), 1.0)


def total_variation(
    boundary: Boundary,
    problem: Problem,
    scheme: Scheme = BINARY,
    diagonals: bool = False,
    knee: float = TV_KNEE,
) -> TotalVariation:
    weights = averaged(boundary, problem, scheme, diagonals).weights
    return TotalVariation(weights, _step(knee, problem), 1.0, problem.start.mean_activity)


def marginal(
    boundary: Boundary, problem: Problem, scheme: Scheme = BINARY, diagonals: bool = False
) -> Marginal:
    return marginal_penalty(boundary, problem.projector.grid, 1.0, scheme, diagonals=diagonals)


def matched(boundary: Boundary, problem: Problem, diagonals: bool = False) -> Matched:
    grid = problem.projector.grid
    return matched_penalty(boundary, grid, uptake_gauge(boundary, grid).contrast, 1.0, diagonals=diagonals)


def refined(boundary: Boundary, problem: Problem, priors: Priors, diagonals: bool = False) -> Plan:
    projector, scatter = problem.projector, own_scatter(problem.projector)
    priors = priors.for_scatter(scatter is not None and scatter.is_from_windows)
    return Plan.of(boundary, projector.grid, projector.excess_blur, priors, diagonals)


def blurred(boundary: Boundary, problem: Problem, diagonals: bool = False) -> Quadratic:
    return Quadratic(blurred_label_weights(boundary, problem.projector.grid, diagonals=diagonals), 1.0)


def bowsher(anatomy: Anatomy, problem: Problem) -> Quadratic:
    return Quadratic(bowsher_penalty(anatomy, 1.0).symmetric_weights(), 1.0)


def asymmetric_bowsher(anatomy: Anatomy, problem: Problem) -> Bowsher:
    return bowsher_penalty(anatomy, 1.0)


def rdp(_: None, problem: Problem, gamma: float = GAMMA) -> RelativeDifference:
    weights = uniform_weights(problem.projector.grid, diagonals=True)
    return RelativeDifference(weights, problem.start.mean_activity, 1.0, gamma)


def pls(anatomy: Anatomy, problem: Problem) -> ParallelLevelSets:
    return parallel_level_sets(anatomy, problem.start.mean_activity, 1.0)


def kernel(anatomy: Anatomy, problem: Problem, iterations: int = EM_ITERATIONS) -> EarlyStop:
    return EarlyStop(jnp.asarray(iterations), anatomical_kernel(anatomy))
