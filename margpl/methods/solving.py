"""The three ways in which methods get from their model to an image. A β of None is chosen for the user."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.methods.doubts import Faults
from margpl.methods.problem import Estimate, Options, Problem
from margpl.penalties.quadratic import Penalty, Quadratic, with_beta
from margpl.pytrees import is_concrete
from margpl.refine.plan import Plan
from margpl.refine.result import Refinement, refine
from margpl.rivals.kernel import Kernel, KernelProjector
from margpl.solvers.accelerated import MOST_ITERATIONS, reconstruct
from margpl.solvers.em import osem
from margpl.solvers.evidence import FIRST_BETA, Choice, beta_for_resolution, beta_from_data
from margpl.solvers.likelihood import Likelihood, poisson_likelihood
from margpl.solvers.result import Reconstruction
from margpl.uptake import Uptake

MOST_COUNTS_PER_BIN = 1e4
MOST_REFINED_BETA = 100.0
Beta = Float[Array, ""] | None


class EarlyStop(NamedTuple):
    iterations: Int[Array, ""]
    kernel: Kernel | None = None


def solve_by_em(problem: Problem, model: EarlyStop, beta: Beta, options: Options) -> Estimate:
    projector = (
        problem.projector if model.kernel is None else KernelProjector(problem.projector, model.kernel)
    )
    subsets = options.subsets or min(10, len(problem.counts))
    result = osem(problem.counts, projector, model.iterations, subsets, additive=problem.additive)
    if model.kernel is not None:
        result = result._replace(image=model.kernel(result.image) * (problem.start.sensitivity > 0))
    return Estimate(result, {})


def _likelihood(problem: Problem, options: Options) -> Likelihood:
    return poisson_likelihood(problem.counts, problem.projector, problem.additive, options.subsets)


def _choice(problem: Problem, penalty: Penalty, beta: Beta, options: Options) -> Choice:
    if beta is not None:
        return Choice(problem.start.absolute_beta(beta), jnp.zeros(()), problem.start)
    if options.resolution_mm is None:
        return beta_from_data(_likelihood(problem, options), penalty, problem.start)
    choice = beta_for_resolution(_likelihood(problem, options), penalty, problem.start, options.resolution_mm)
    if is_concrete(choice) and jnp.isnan(choice.beta):
        raise InputError(f"No β gives this scan a resolution of {options.resolution_mm:g} mm.")
    return choice


def _relative(problem: Problem, given: Beta, used: Array) -> Array:
    return used / problem.start.absolute_beta(1.0) if given is None else given


def solve_penalized(problem: Problem, penalty: Penalty, beta: Beta, options: Options) -> Estimate:
    choice = _choice(problem, penalty, beta, options)
    penalty = with_beta(penalty, choice.beta)
    result = reconstruct(
        problem.counts,
        problem.projector,
        penalty,
        additive=problem.additive,
        start=choice.start,
        tolerance=options.tolerance,
        max_iterations=options.iterations or MOST_ITERATIONS,
        subsets=options.subsets,
        progress=options.progress,
    )
    result = result._replace(passes=result.passes + choice.passes)
    return penalized_estimate(result, penalty, _relative(problem, beta, choice.beta))


def penalized_estimate(result: Reconstruction, penalty: Penalty, relative_beta: Array) -> Estimate:
    own = penalty.diagnostics(result.image)._asdict() if hasattr(penalty, "diagnostics") else {}
    return Estimate(result, {"beta_absolute": penalty.beta} | own, relative_beta)


def require_refinable(beta: float) -> None:
    if not 0 < beta <= MOST_REFINED_BETA:
        raise InputError(
            f"The method 'refined' needs β above 0 and at most {MOST_REFINED_BETA:g}. Without smoothness a "
            "boundary explains nothing, and with too much it is made to explain everything."
        )


def solve_refined(problem: Problem, plan: Plan, beta: Beta, options: Options) -> Estimate:
    if beta is not None and is_concrete(beta):
        require_refinable(float(beta))
    # Beyond this many counts, the model's own error outweighs the noise, and must not be chased.
    share = jnp.minimum(MOST_COUNTS_PER_BIN / problem.counts.mean(), 1)
    problem = problem.scaled(share)
    from_data = beta is None and options.resolution_mm is None
    first = _choice(
        problem, Quadratic(plan.uniform, 1.0), jnp.array(FIRST_BETA) if from_data else beta, options
    )
    found = refine(
        _likelihood(problem, options),
        problem.start,
        plan,
        first.beta,
        choose_beta=from_data,
        max_iterations=options.iterations or MOST_ITERATIONS,
        progress=options.progress,
    )
    return _reported(found, plan.drawn_ml, _relative(problem, beta, found.beta), share)


@jit
def _reported(found: Refinement, drawn_ml: Float[Array, " region"], beta: Array, share: Array) -> Estimate:
    """In the units of all the counts, of which `refine` was given this `share`."""
    means, _, volumes = found.uncertainty.values.reshape(3, -1)
    diagnostics = {
        "beta_absolute": found.beta * share,
        "drawn_ml": drawn_ml,
        "additive_factor": found.additive_factor,
        "anatomy_shift_mm": found.shift_mm,
        "anatomy_disagrees": found.disagrees,
        "region_counts": found.counts / share,
        "missed_shifts_mm": found.missed_shifts_mm,
    }
    means = jnp.maximum(means, 0)
    uptake = Uptake(volumes, means, means * volumes, found.plain_means, found.ml_in_field / volumes)
    estimate = Estimate(found.reconstruction, diagnostics, beta, uptake, boundary=found.boundary)
    uncertainty = found.uncertainty._replace(withheld=Faults.of(estimate).any())
    return estimate._replace(uncertainty=uncertainty).scaled(1 / share)
