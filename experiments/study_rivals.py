"""What the rivals make of one study. Each gives {method: {setting: record}}."""

import functools

import jax
import numpy as np

import margpl as mp
from experiments.cases import Record, scored
from margpl.methods import models, partial_volume
from margpl.methods.registering import SUBSETS, body_share
from margpl.methods.table import METHODS, Prepared
from margpl.rivals.compartments import Compartments
from margpl.rivals.transfer_matrix import transfer_matrix_levels, voxelwise_correction
from margpl.rivals.wide_volume import wide_volume_means
from margpl.uptake import uptake_gauge

Results = dict[str, dict[str, Record]]
DEFAULT, TRUE_IMAGE = "default", "true image"
# Relative β, falling, so that each solve can start from the last.
BETAS = {
    "plugin": (1.0, 0.03, 0.001),
    "averaged": (0.01, 0.001, 0.0001),
    "matched": (0.3, 0.03, 0.003),
    "blurred": (0.01, 0.001, 0.0001),
    "bowsher": (0.03, 0.003, 0.0003),
    "bowsher-asymmetric": (0.1, 0.01, 0.001),
    "rdp": (0.01, 0.001, 0.0001),
    "pls": (0.1, 0.01, 0.001),
}
EM_ITERATIONS = (2, 8, 24)
SOLVER = mp.Options(iterations=25)


def corrections(study: mp.SimulatedStudy) -> Results:
    """`physicist`, `gtm` and `rbv` as `mp.estimate` runs them, but sharing one reconstruction."""
    problem = study.problem()
    placed = partial_volume.Placed.of(problem, study.boundary())
    regions, volume = placed.regions, float(placed.volume_ml[0])
    result, spreads = partial_volume.osem_with_spreads(
        problem, regions.fractions, np.int32(partial_volume.ITERATIONS), SUBSETS
    )
    levels = transfer_matrix_levels(result.image, regions, spreads)
    found = {
        "physicist": (result.image, wide_volume_means(result.image, regions)),
        "gtm": (result.image, levels.inside),
        "rbv": voxelwise_correction(result.image, regions, spreads, levels),
    }
    means = {method: max(float(mean[0]), 0.0) for method, (_, mean) in found.items()}
    return {
        method: {DEFAULT: scored(study, means[method], means[method] * volume, image)}
        for method, (image, _) in found.items()
    }


# Under `jit` these work on the whole grid, and so do not compile again for each region's window.
_gauge = jax.jit(uptake_gauge, static_argnames="grid")


@functools.partial(jax.jit, static_argnames=("method", "grid"))
def _model(method: str, side: object, grid: mp.Grid, level: jax.Array, gauge: object) -> object:
    return METHODS[method].model(side, models.Scale(grid, level, gauge), SOLVER)[0]


def penalized(study: mp.SimulatedStudy) -> Results:
    """The rivals that only make an image, once the mask and the MRI are registered; and the true image.

    Each image is read both by the two-level fit and by the physicist's wide volume.
    """
    problem = study.problem()
    grid = problem.projector.grid
    boundary, anatomy, _ = mp.register_to_scan(problem, study.boundary(), study.anatomy)
    gauge, regions = _gauge(boundary, grid), Compartments.of(boundary, grid, body_share(problem))
    sides = {None: None, "boundary": boundary, "anatomy": mp.resample(anatomy, grid)}
    results: Results = {}

    def read(method: str, setting: str, image: jax.Array, **more: bool) -> None:
        for reading, means in [("fit", gauge(image).mean), ("wide", wide_volume_means(image, regions))]:
            mean = max(float(means[0]), 0.0)
            record = scored(study, mean, mean * gauge.volume_ml[0], image) | more
            results.setdefault(method, {})[f"{setting}{reading}"] = record

    read(TRUE_IMAGE, "", study.true_image.values)
    for name in ("osem", "kernel", *BETAS):
        method, warm = METHODS[name], problem
        model = _model(name, sides[method.needs], grid, problem.start.mean_activity, gauge)
        for beta in BETAS.get(name, ()):
            result = method.solve(warm, Prepared(model, None), jax.numpy.asarray(beta), SOLVER).reconstruction
            read(name, f"beta {beta:g}, ", result.image, converged=bool(result.converged))
            warm = problem._replace(start=problem.start._replace(image=result.image))
        for count in () if name in BETAS else EM_ITERATIONS:
            stopped = Prepared(model._replace(iterations=np.int32(count)), None)
            result = method.solve(problem, stopped, None, mp.Options(subsets=SUBSETS)).reconstruction
            read(name, f"{count} iterations, ", result.image)
    return results
