"""Each method in two steps: what it makes of a boundary, which serves every β, and how it solves."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.methods.problem import Diagnostics, Estimate, Options, Problem
from margpl.numerics import Scalar
from margpl.penalties.averages import average_weights, plugin_weights
from margpl.penalties.marginal import Marginal, marginal_penalty
from margpl.penalties.quadratic import Quadratic, Weights, uniform_weights
from margpl.penalties.schemes import BINARY, SMOOTH
from margpl.penalties.taylor import taylor_weights
from margpl.pytrees import is_concrete
from margpl.solvers.accelerated import MOST_ITERATIONS, reconstruct
from margpl.solvers.em import osem
from margpl.solvers.result import Reconstruction
from margpl.uptake import UptakeGauge, uptake_gauge

BETA_AT_4_MM = 0.03
DEFAULT_OPTIONS = Options()


def default_beta(grid: Grid) -> float:
    """The relative β that gives about the same resolution in mm, whatever the counts and the voxel size."""
    return BETA_AT_4_MM * (4 / grid.voxel_size) ** 2


def _nothing(boundary: Boundary, grid: Grid, options: Options) -> tuple[None, Diagnostics]:
    return None, {}


def _uniform(boundary: Boundary, grid: Grid, options: Options) -> tuple[Weights, Diagnostics]:
    return uniform_weights(grid, options.diagonals), {}


def _plugin(boundary: Boundary, grid: Grid, options: Options) -> tuple[Weights, Diagnostics]:
    return plugin_weights(boundary, grid, options.scheme or BINARY, diagonals=options.diagonals), {}


def _taylor(boundary: Boundary, grid: Grid, options: Options) -> tuple[Weights, Diagnostics]:
    weights, clipped = taylor_weights(boundary, grid, options.scheme or SMOOTH, diagonals=options.diagonals)
    return weights, {"share_clipped": clipped}


def _averaged(boundary: Boundary, grid: Grid, options: Options) -> tuple[Weights, Diagnostics]:
    return average_weights(boundary, grid, options.scheme or BINARY, diagonals=options.diagonals), {}


def _marginal(boundary: Boundary, grid: Grid, options: Options) -> tuple[Marginal, Diagnostics]:
    return marginal_penalty(boundary, grid, 1.0, options.scheme or BINARY, diagonals=options.diagonals), {}


Solved = tuple[Reconstruction, Diagnostics]


def _solve_osem(problem: Problem, _: None, beta: Array, options: Options) -> Solved:
    subsets = options.subsets or min(10, len(problem.counts))
    return osem(
        problem.counts, problem.projector, options.iterations or 4, subsets, additive=problem.additive
    ), {}


def _maximize(problem: Problem, penalty: Quadratic | Marginal, options: Options) -> Solved:
    result = reconstruct(
        problem.counts,
        problem.projector,
        penalty,
        additive=problem.additive,
        start=problem.start,
        max_iterations=options.iterations or MOST_ITERATIONS,
        subsets=options.subsets,
        progress=options.progress,
    )
    return result, {"beta_absolute": penalty.beta}


def _solve_quadratic(problem: Problem, weights: Weights, beta: Array, options: Options) -> Solved:
    return _maximize(problem, Quadratic(weights, problem.start.absolute_beta(beta)), options)


def _solve_marginal(problem: Problem, penalty: Marginal, beta: Array, options: Options) -> Solved:
    penalty = dataclasses.replace(penalty, beta=problem.start.absolute_beta(beta))
    result, diagnostics = _maximize(problem, penalty, options)
    return result, diagnostics | penalty.diagnostics(result.image)._asdict()


class Prepared(NamedTuple):
    """All that a method needs of a boundary."""

    model: Any
    gauge: UptakeGauge | None


@dataclasses.dataclass(frozen=True)
class Method:
    model: Callable[[Any, Grid, Options], tuple[Any, Diagnostics]]
    solver: Callable[[Problem, Any, Array, Options], Solved]
    needs_boundary: bool = True
    has_beta: bool = True

    def prepare(
        self, boundary: Boundary | None, grid: Grid, options: Options
    ) -> tuple[Prepared, Diagnostics]:
        gauge = None if boundary is None else uptake_gauge(boundary, grid)
        model, diagnostics = self.model(boundary, grid, options)
        return Prepared(model, gauge), diagnostics

    def solve(
        self, problem: Problem, prepared: Prepared, beta: Float[Array, ""], options: Options
    ) -> Estimate:
        result, diagnostics = self.solver(problem, prepared.model, beta, options)
        uptake = None if prepared.gauge is None else prepared.gauge(result.image)
        return Estimate(result, uptake, beta if self.has_beta else None, diagnostics)


METHODS = {
    "osem": Method(_nothing, _solve_osem, needs_boundary=False, has_beta=False),
    "uniform": Method(_uniform, _solve_quadratic, needs_boundary=False),
    "plugin": Method(_plugin, _solve_quadratic),
    "taylor": Method(_taylor, _solve_quadratic),
    "averaged": Method(_averaged, _solve_quadratic),
    "marginal": Method(_marginal, _solve_marginal),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. The methods are: {', '.join(METHODS)}.")
    return METHODS[name]


def default_method(has_boundary: bool) -> str:
    return "averaged" if has_boundary else "uniform"


def estimate(
    problem: Problem,
    boundary: Boundary | None = None,
    method: str | None = None,
    beta: Scalar | None = None,
    options: Options = DEFAULT_OPTIONS,
) -> Estimate:
    """Reconstruct by a named method, and measure the regions' uptake. `beta` is the relative β."""
    name = method or default_method(boundary is not None)
    chosen, grid = method_named(name), problem.projector.grid
    if chosen.needs_boundary and boundary is None:
        raise InputError(f"The method '{name}' needs a region's boundary.")
    beta = jnp.asarray(default_beta(grid) if beta is None else beta, float)
    if is_concrete(beta) and not 0 <= beta < jnp.inf:
        raise InputError(f"β must be finite and not negative, not {beta:g}.")
    prepared, diagnostics = chosen.prepare(boundary, grid, options)
    result = chosen.solve(problem, prepared, beta, options)
    return result._replace(diagnostics=result.diagnostics | diagnostics)
