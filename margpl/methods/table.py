"""The methods by name. Each has two steps: what it makes of the side information, and how it solves."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.geometry.image import Image, resample
from margpl.methods import models, partial_volume
from margpl.methods.doubts import with_doubts
from margpl.methods.problem import Diagnostics, Estimate, Options, Problem, SideInformation
from margpl.methods.solving import Beta, solve_by_em, solve_penalized, solve_refined
from margpl.numerics import Scalar
from margpl.pytrees import is_concrete
from margpl.uptake import UptakeGauge, require_measurable, uptake_gauge

DEFAULT_OPTIONS = Options()


class Prepared(NamedTuple):
    """All that a method needs of the side information."""

    model: Any
    gauge: UptakeGauge | None


@dataclasses.dataclass(frozen=True)
class Method:
    """One that `measures_itself` also places the regions on the scan. Others' images are read by a gauge."""

    model: Callable[[Any, models.Scale, Options], models.Model]
    solver: Callable[[Problem, Any, Beta, Options], Estimate] = solve_penalized
    needs: Literal["boundary", "anatomy"] | None = None
    has_scheme: bool = False
    has_beta: bool = True
    measures_itself: bool = False

    def prepare(
        self, problem: Problem, side: SideInformation, options: Options
    ) -> tuple[Prepared, Diagnostics]:
        grid, gauge = problem.projector.grid, None
        if side.boundary is not None and self.measures_itself:
            require_measurable(side.boundary, grid)
        elif side.boundary is not None:
            gauge = uptake_gauge(side.boundary, grid)
        scale = models.Scale(problem.projector, problem.start.mean_activity, gauge)
        model, diagnostics = self.model(self.needs and getattr(side, self.needs), scale, options)
        return Prepared(model, gauge), diagnostics

    def solve(self, problem: Problem, prepared: Prepared, beta: Beta, options: Options) -> Estimate:
        found = self.solver(problem, prepared.model, beta, options)
        if prepared.gauge is not None:
            return found._replace(uptake=prepared.gauge(found.reconstruction.image))
        return found


_correction = functools.partial(
    Method, partial_volume.drawn, needs="boundary", has_beta=False, measures_itself=True
)
METHODS = {
    "osem": Method(models.osem, solve_by_em, has_beta=False),
    "uniform": Method(models.uniform),
    "plugin": Method(models.plugin, needs="boundary", has_scheme=True),
    "taylor": Method(models.taylor, needs="boundary", has_scheme=True),
    "averaged": Method(models.averaged, needs="boundary", has_scheme=True),
    "marginal": Method(models.marginal, needs="boundary", has_scheme=True),
    "matched": Method(models.matched, needs="boundary"),
    "refined": Method(models.refined, solve_refined, needs="boundary", measures_itself=True),
    "blurred": Method(models.blurred, needs="boundary"),
    "bowsher": Method(models.bowsher, needs="anatomy"),
    "bowsher-asymmetric": Method(models.asymmetric_bowsher, needs="anatomy"),
    "rdp": Method(models.rdp),
    "pls": Method(models.pls, needs="anatomy"),
    "kernel": Method(models.kernel, solve_by_em, needs="anatomy", has_beta=False),
    "physicist": _correction(partial_volume.solve_wide_volume),
    "gtm": _correction(partial_volume.solve_transfer_matrix),
    "rbv": _correction(partial_volume.solve_voxelwise),
}


def method_named(name: str) -> Method:
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. The methods are: {', '.join(METHODS)}.")
    return METHODS[name]


def default_method(has_boundary: bool) -> str:
    return "refined" if has_boundary else "uniform"


def estimate(
    problem: Problem,
    boundary: Boundary | None = None,
    method: str | None = None,
    beta: Scalar | None = None,
    options: Options = DEFAULT_OPTIONS,
    *,
    anatomy: Image | None = None,
) -> Estimate:
    """Reconstruct by a named method, and measure the regions' uptake.

    A region whose interval is in doubt has NaN for its limits. Outside `jit`, the model is checked against
    the counts too, and `diagnostics["doubts"]` has for each region the reason, or None.

    Args:
        method: Default: `refined` if there is a boundary, and otherwise `uniform`.
        beta: The relative β. Default: chosen from the data.
        anatomy: The MRI itself, which `bowsher`, `pls` and `kernel` need.
    """
    name = method or default_method(boundary is not None)
    chosen = method_named(name)
    on_grid = resample(anatomy, problem.projector.grid) if anatomy and chosen.needs == "anatomy" else None
    side = SideInformation(boundary, on_grid)
    if chosen.needs and getattr(side, chosen.needs) is None:
        raise InputError(f"The method '{name}' needs the {chosen.needs}.")
    if options.scheme is not None and not chosen.has_scheme:
        raise InputError(f"The method '{name}' has no weight scheme to choose.")
    if beta is not None and options.resolution_mm is not None:
        raise InputError("Give β or a resolution, but not both.")
    if beta is not None and is_concrete(beta) and not 0 <= float(beta) < np.inf:
        raise InputError(f"β must be finite and not negative, not {beta:g}.")
    prepared, diagnostics = chosen.prepare(problem, side, options)
    result = chosen.solve(problem, prepared, None if beta is None else jnp.asarray(beta, float), options)
    if is_concrete(result) and not np.isfinite(result.reconstruction.image).all():
        raise InputError(f"The method '{name}' found no finite image. Check that the scan sees the regions.")
    result = result._replace(diagnostics=result.diagnostics | diagnostics)
    if boundary is None or not is_concrete(result):
        return result
    return with_doubts(result, problem, boundary, options.priors)
