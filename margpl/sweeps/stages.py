"""The experiment's steps, each compiled apart for a batch of runs, so that any of them can be run alone."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from margpl.boundary.level_set import RIGID_PARAMETERS, Boundary
from margpl.methods.method import Method, Prepared, measured
from margpl.methods.prediction import is_predictable, matched_nodes, optimum_of
from margpl.methods.problem import Estimate, Options, Problem
from margpl.methods.solving import penalized_estimate
from margpl.penalties.quadratic import with_beta
from margpl.refine.priors import Priors
from margpl.simulation.experiment import Conditions, outlined, prepared_for, simulate_problem
from margpl.simulation.metrics import Metrics, Truth, standard_metrics, with_diagnostics
from margpl.simulation.noise_free import boundary_at_node, expected_problem, mri_information
from margpl.simulation.scene import Scene
from margpl.simulation.variant import Outlining, Variant, method_of
from margpl.solvers.likelihood import poisson_likelihood
from margpl.solvers.shared_hessian import SharedHessian, solve_shared
from margpl.sweeps.config import PRIOR, Sweep
from margpl.sweeps.devices import gathered, on_every_device, replicated, shared_out
from margpl.sweeps.hessians import SharedHessians

PREDICTION_TOLERANCE = 0.01  # Of the linear solve, which gives a standard deviation about as well.
Columns = dict[str, np.ndarray]


class Task(NamedTuple):
    """A β of None is the method's own choice, or it has none."""

    variant: Variant
    beta: float | None


class Common(NamedTuple):
    scene: Scene
    seed: Int[Array | np.ndarray, ""]
    priors: Priors


class Place(NamedTuple):
    """A run's number, and the values of its cell."""

    number: Int[Array | np.ndarray, ""]
    cell: dict[str, Any]

    def keys(self, common: Common) -> PRNGKeyArray:
        """Of the scan and of the boundary, as in `experiment`."""
        return jax.random.split(jax.random.fold_in(jax.random.key(common.seed), self.number))

    def conditions(self, common: Common) -> Conditions:
        swept: dict[str, Any] = {
            name.removeprefix(PRIOR): x for name, x in self.cell.items() if name.startswith(PRIOR)
        }
        others = {name: value for name, value in self.cell.items() if not name.startswith(PRIOR)}
        return Conditions(priors=dataclasses.replace(common.priors, **swept), **others)


def _with_model(problem: Problem, common: Common) -> Problem:
    """Between the steps a batch's problems go without their projector, or each would have a copy."""
    return problem._replace(projector=common.scene.projector)


class Stages:
    """For runs with random noise."""

    def __init__(self, config: Sweep, scene: Scene, hessians: SharedHessians) -> None:
        priors = Priors() if config.kind else Priors().exact_physics()
        self.config, self.scene, self.hessians = config, scene, hessians
        self.common = replicated(Common(scene, np.array(config.seed), jax.tree.map(np.array, priors)))
        self.program = functools.cache(lambda step, *fixed: on_every_device(functools.partial(step, *fixed)))

    def run(self, place: Place, tasks: Sequence[Task]) -> dict[Task, Columns]:
        """`place` has arrays, with an entry for each run. The result lacks the tasks that do not apply."""
        place, results = shared_out(place), {}
        problem = self.program(self.scan)(self.common, place)

        @functools.cache
        def boundary_for(how: Outlining) -> tuple[Boundary, Metrics]:
            return self.program(self.outline, how)((self.common, self.for_outlining(how)), (place, problem))

        for variant in dict.fromkeys(task.variant for task in tasks):
            boundary, of_boundary = boundary_for(Outlining.of(variant))
            prepared = self.program(self.prepare, variant)(self.common, (place, problem, boundary))
            method, of_boundary = method_of(variant.method), gathered(of_boundary)
            for task in (
                task for task in tasks if task.variant == variant and self.applies(method, prepared)
            ):
                results[task] = of_boundary | self.solved(method, task.beta, (place, problem, prepared))
        return results

    def solved(self, method: Method, beta: float | None, runs: tuple[Place, Problem, Prepared]) -> Columns:
        """Those that the shared Hessian leaves unfinished go to the method's own solver."""
        relative, prepared = replicated(None if beta is None else np.array(beta)), runs[2]

        def by_own_solver() -> Columns:
            return gathered(self.program(self.solve, method.solver)((self.common, relative), runs))

        shared = (
            self.hessians.get(prepared.model.weights.offsets, beta)
            if is_predictable(method, prepared)
            else None
        )
        if shared is None:
            return by_own_solver()
        found = gathered(self.program(self.solve_shared)((self.common, relative, shared), runs))
        if not (is_done := found["converged"]).all():
            for name, values in by_own_solver().items():
                found[name] = np.where(is_done.reshape(-1, *[1] * (values.ndim - 1)), found[name], values)
        return found

    def applies(self, method: Method, prepared: Prepared) -> bool:
        return True

    def scan(self, common: Common, place: Place) -> Problem:
        problem: Any = simulate_problem(place.keys(common)[0], common.scene, place.conditions(common))
        return problem._replace(projector=None)

    def for_outlining(self, how: Outlining) -> Any:
        return None

    def outline(
        self, how: Outlining, shared: tuple[Common, Any], run: tuple[Place, Problem]
    ) -> tuple[Boundary, Metrics]:
        (common, _), (place, problem) = shared, run
        return outlined(
            place.keys(common)[1], common.scene, place.conditions(common), _with_model(problem, common), how
        )

    def prepare(self, variant: Variant, common: Common, run: tuple[Place, Problem, Boundary]) -> Prepared:
        place, problem, boundary = run
        key, conditions = place.keys(common)[1], place.conditions(common)
        return prepared_for(key, common.scene, conditions, _with_model(problem, common), boundary, variant)

    def solve(
        self,
        solver: Callable[..., Estimate],
        shared: tuple[Common, Array | None],
        run: tuple[Place, Problem, Prepared],
    ) -> Metrics:
        (common, beta), (place, problem, prepared) = shared, run
        problem = _with_model(problem, common)
        found = measured(
            solver(problem, prepared.model, beta, Options(tolerance=self.config.tolerance)), prepared
        )
        return self.measure(found, Truth.of(common.scene, place.cell["counts"]), problem, prepared, None)

    def solve_shared(
        self, shared: tuple[Common, Array, SharedHessian], run: tuple[Place, Problem, Prepared]
    ) -> Metrics:
        (common, beta, hessian), (place, problem, prepared) = shared, run
        problem, counts = _with_model(problem, common), place.cell["counts"]
        penalty = with_beta(prepared.model, problem.start.absolute_beta(beta))
        likelihood = poisson_likelihood(problem.counts, problem.projector, problem.additive)
        first_guess = hessian.preconditioner(penalty.weights.within(problem.start.sensitivity > 0), counts)
        result = solve_shared(
            hessian, first_guess, likelihood, penalty, problem.start, counts, self.config.tolerance
        )
        found = measured(penalized_estimate(result, penalty, beta), prepared)
        return self.measure(found, Truth.of(common.scene, counts), problem, prepared, first_guess)

    def measure(
        self, found: Estimate, truth: Truth, problem: Problem, prepared: Prepared, precondition: Any
    ) -> Metrics:
        return with_diagnostics(self.config.measure, found, truth)


class NoiseFreeStages(Stages):
    """For predictions. A run's number picks a node of the boundary's error."""

    def applies(self, method: Method, prepared: Prepared) -> bool:
        return is_predictable(method, prepared)

    def scan(self, common: Common, place: Place) -> Problem:
        problem: Any = expected_problem(common.scene, place.cell["counts"])
        return problem._replace(projector=None)

    def for_outlining(self, how: Outlining) -> Any:
        return how.knots and replicated(mri_information(self.scene, how.knots))

    def outline(
        self, how: Outlining, shared: tuple[Common, Any], run: tuple[Place, Problem]
    ) -> tuple[Boundary, Metrics]:
        (common, information), (place, _) = shared, run
        if how.is_ideal:
            return Boundary.exact(common.scene.outline), {}
        nodes = jnp.asarray(
            matched_nodes(len(information) + RIGID_PARAMETERS[common.scene.outline.ndim]), float
        )
        return boundary_at_node(
            nodes[place.number % len(nodes)], common.scene, place.conditions(common), information
        ), {}

    def measure(
        self, found: Estimate, truth: Truth, problem: Problem, prepared: Prepared, precondition: Any
    ) -> Metrics:
        assert prepared.gauge is not None
        optimum, metrics = optimum_of(problem, prepared, found), standard_metrics(found, truth)
        variance = optimum.counting_variance(
            prepared.gauge.mean[0] / truth.mean, precondition, PREDICTION_TOLERANCE
        )
        return {
            "uptake_error": metrics["uptake_error"],
            "converged": metrics["converged"],
            "counting_variance": variance,
        }
