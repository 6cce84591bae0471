"""A method has two steps: what it makes of the side information, and how it solves."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax

from margpl.errors import InputError
from margpl.methods.problem import Estimate, Options, Problem, SideInformation
from margpl.methods.solving import Beta, solve_penalized
from margpl.uptake import UptakeGauge, require_measurable, uptake_gauge

FROM_OPTIONS = ("scheme", "diagonals", "iterations", "priors")


class Prepared(NamedTuple):
    """All that a method needs of the side information. It serves every β."""

    model: Any
    gauge: UptakeGauge | None


@dataclasses.dataclass(frozen=True)
class Method:
    """A way to reconstruct. It stands wherever a method's name does, and the built-in ones are made so too.

    Attributes:
        penalty: `penalty(boundary, problem)` gives a penalty with β = 1. Its further arguments are the
            method's parameters. Those named `scheme`, `diagonals`, `iterations` or `priors` get that option.
        needs: With "anatomy", its first argument is the MRI's values on the scan's grid. With None, None.
        solver: `solver(problem, model, beta, options)` gives an `Estimate` from what `penalty` returned,
            which may then be any pytree. Put its settings there: in experiments the options are the defaults.
            Default: the maximum of the penalized likelihood.
        has_beta: False for a solver that ignores β and stops early.
        measures_itself: Whether the solver also gives the uptake. Otherwise that is read from its image.
    """

    name: str
    penalty: Callable[..., Any]
    needs: Literal["boundary", "anatomy"] | None = "boundary"
    solver: Callable[[Problem, Any, Beta, Options], Estimate] = solve_penalized
    has_beta: bool = True
    measures_itself: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name and callable(self.penalty)):
            raise InputError("A method is a name and then a function: Method(name, penalty).")
        if self.needs not in ("boundary", "anatomy", None):
            raise InputError(f"A method needs 'boundary', 'anatomy' or None, not {self.needs!r}.")

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the further arguments of `penalty`."""
        return tuple(inspect.signature(self.penalty).parameters)[2:]

    def prepare(self, problem: Problem, side: SideInformation, options: Options) -> Prepared:
        """The work that serves every β."""
        if unknown := options.parameters.keys() - self.parameters:
            raise InputError(f"The method '{self.name}' has no parameter '{min(unknown)}'.")
        grid, gauge = problem.projector.grid, None
        if side.boundary is not None and self.measures_itself:
            require_measurable(side.boundary, grid)
        elif side.boundary is not None:
            gauge = uptake_gauge(side.boundary, grid)
        usual = {name: getattr(options, name) for name in FROM_OPTIONS if name in self.parameters}
        given = {name: value for name, value in usual.items() if value is not None} | {**options.parameters}
        model = self.penalty(self.needs and getattr(side, self.needs), problem, **given)
        if self.solver is solve_penalized and not _is_penalty(model):
            raise InputError(
                f"The method '{self.name}' gave a {type(model).__name__}, which is no penalty. That is a "
                "dataclass with `beta` and `quadratic_at`, registered with JAX, such as `Quadratic`."
            )
        return Prepared(model, gauge)

    def solve(self, problem: Problem, prepared: Prepared, beta: Beta, options: Options) -> Estimate:
        """At a relative β, or with None at one from the data."""
        return measured(self.solver(problem, prepared.model, beta, options), prepared)


def measured(found: Estimate, prepared: Prepared) -> Estimate:
    if prepared.gauge is None:
        return found
    return found._replace(uptake=prepared.gauge(found.reconstruction.image))


def _is_penalty(model: Any) -> bool:
    is_pytree = not jax.tree_util.treedef_is_leaf(jax.tree.structure(model))
    return (
        is_pytree
        and dataclasses.is_dataclass(model)
        and all(hasattr(model, n) for n in ("beta", "quadratic_at"))
    )
