"""The rivals that only make an image, once the mask and the MRI are registered to the scan."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import margpl as mp
from experiments.validation.study.cases import scored
from margpl.methods.method import Prepared
from margpl.methods.registering import SUBSETS, body_share
from margpl.methods.table import METHODS
from margpl.rivals.compartments import Compartments
from margpl.rivals.wide_volume import wide_volume_means
from margpl.sweeps.table import Row
from margpl.uptake import uptake_gauge

# Iterations for the first two, and relative β for the others. They lie around the best of a wider grid.
SETTINGS_TRIED = {
    "osem": (4, 8, 16),
    "kernel": (2, 4, 12),
    "plugin": (0.02, 0.005, 0.001),
    "averaged": (0.003, 0.001, 0.0003),
    "matched": (0.1, 0.03, 0.01),
    "blurred": (0.003, 0.001, 0.0003),
    "bowsher": (0.01, 0.003, 0.001),
    "bowsher-asymmetric": (0.01, 0.003, 0.001),
    "rdp": (0.003, 0.001, 0.0003),
    "pls": (0.3, 0.1, 0.03),
}
SOLVER = mp.Options(iterations=25)


def _solve(method: str, problem: mp.Problem, model: Any, setting: float) -> mp.Reconstruction:
    if METHODS[method].has_beta:
        beta, options = jax.numpy.asarray(float(setting)), SOLVER
    else:
        model, beta, options = model._replace(iterations=np.int32(setting)), None, mp.Options(subsets=SUBSETS)
    return METHODS[method].solve(problem, Prepared(model, None), beta, options).reconstruction


def penalized(study: mp.SimulatedStudy, settings: Mapping[str, Sequence[float]]) -> list[Row]:
    """Each image is read both by the two-level fit and by the physicist's wide volume."""
    problem = study.problem()
    grid = problem.projector.grid
    boundary, anatomy, _ = mp.register_to_scan(problem, study.boundary(), study.anatomy)
    gauge, regions = uptake_gauge(boundary, grid), Compartments.of(boundary, grid, body_share(problem))
    sides = {None: None, "boundary": boundary, "anatomy": mp.resample(anatomy, grid)}
    rows = []
    for method, own_settings in settings.items():
        model = METHODS[method].penalty(sides[METHODS[method].needs], problem)
        for setting in own_settings:
            result = _solve(method, problem, model, setting)
            converged = bool(result.converged) if METHODS[method].has_beta else None
            labels = {"method": method, "setting": setting, "converged": converged}
            readings = {"fit": gauge(result.image).mean, "wide": wide_volume_means(result.image, regions)}
            rows += [
                scored(study, means[0], gauge.volume_ml[0], result.image, reading=reading, **labels)
                for reading, means in readings.items()
            ]
    return rows
