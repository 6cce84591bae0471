"""The methods by name, and the function that runs one."""

import functools

import jax.numpy as jnp
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.errors import InputError
from margpl.geometry.image import Image, resample
from margpl.methods import models, partial_volume
from margpl.methods.doubts import with_doubts
from margpl.methods.method import Method, Prepared
from margpl.methods.problem import Estimate, Options, Problem, SideInformation
from margpl.methods.solving import solve_by_em, solve_refined
from margpl.numerics import Scalar
from margpl.pytrees import is_concrete

DEFAULT_OPTIONS = Options()

_correction = functools.partial(Method, penalty=partial_volume.drawn, has_beta=False, measures_itself=True)
METHODS = {
    method.name: method
    for method in [
        Method("osem", models.osem, None, solve_by_em, has_beta=False),
        Method("uniform", models.uniform, None),
        Method("plugin", models.plugin),
        Method("taylor", models.taylor),
        Method("averaged", models.averaged),
        Method("huber", models.huber),
        Method("tv", models.total_variation),
        Method("marginal", models.marginal),
        Method("matched", models.matched),
        Method("refined", models.refined, solver=solve_refined, measures_itself=True),
        Method("blurred", models.blurred),
        Method("bowsher", models.bowsher, "anatomy"),
        Method("bowsher-asymmetric", models.asymmetric_bowsher, "anatomy"),
        Method("rdp", models.rdp, None),
        Method("pls", models.pls, "anatomy"),
        Method("kernel", models.kernel, "anatomy", solve_by_em, has_beta=False),
        _correction("physicist", solver=partial_volume.solve_wide_volume),
        _correction("gtm", solver=partial_volume.solve_transfer_matrix),
        _correction("rbv", solver=partial_volume.solve_voxelwise),
    ]
}


def as_method(given: str | Method) -> Method:
    if isinstance(given, Method):
        return given
    if given not in METHODS:
        raise InputError(f"There is no method '{given}'. The methods are: {', '.join(METHODS)}.")
    return METHODS[given]


def default_method(has_boundary: bool) -> str:
    return "refined" if has_boundary else "uniform"


def prepare(
    method: Method,
    problem: Problem,
    boundary: Boundary | None,
    anatomy: Image | None,
    beta: Scalar | None,
    options: Options,
) -> Prepared:
    """`Method.prepare`, for a user's arguments, which must suit the method."""
    on_grid = resample(anatomy, problem.projector.grid) if anatomy and method.needs == "anatomy" else None
    side = SideInformation(boundary, on_grid)
    if method.needs and getattr(side, method.needs) is None:
        raise InputError(f"The method '{method.name}' needs the {method.needs}.")
    if options.scheme is not None and "scheme" not in method.parameters:
        raise InputError(f"The method '{method.name}' has no weight scheme to choose.")
    if beta is not None and options.resolution_mm is not None:
        raise InputError("Give β or a resolution, but not both.")
    if beta is not None and is_concrete(beta) and not 0 <= float(beta) < np.inf:
        raise InputError(f"β must be finite and not negative, not {beta:g}.")
    return method.prepare(problem, side, options)


def estimate(
    problem: Problem,
    boundary: Boundary | None = None,
    method: str | Method | None = None,
    beta: Scalar | None = None,
    options: Options = DEFAULT_OPTIONS,
    *,
    anatomy: Image | None = None,
) -> Estimate:
    """Reconstruct by a named method or your own, and measure the regions' uptake.

    A region whose interval is in doubt has NaN for its limits. Outside `jit`, the model is checked against
    the counts too, and `diagnostics["doubts"]` has for each region the reason, or None.

    Args:
        method: Default: `refined` if there is a boundary, and otherwise `uniform`.
        beta: The relative β. Default: chosen from the data.
        anatomy: The MRI itself, which `bowsher`, `pls` and `kernel` need.
    """
    chosen = as_method(method or default_method(boundary is not None))
    prepared = prepare(chosen, problem, boundary, anatomy, beta, options)
    result = chosen.solve(problem, prepared, None if beta is None else jnp.asarray(beta, float), options)
    if is_concrete(result) and not np.isfinite(np.asarray(result.reconstruction.image)).all():
        raise InputError(
            f"The method '{chosen.name}' found no finite image. Check that the scan sees the regions."
        )
    if boundary is None or not is_concrete(result):
        return result
    return with_doubts(result, problem, boundary, options.priors)
