"""Passes to convergence at each β, and the time to convergence beside PyTomography's BSREM."""

import tempfile

import jax
import numpy as np

import margpl as mp
from experiments.benchmarks.timing import SpectJob, best_time, run_peer, time_pair, timed
from experiments.common import Run
from experiments.peers.petric import petric_error
from margpl.sweeps.table import Row

COUNTS_PER_BIN = 12.0
REFERENCE_ITERATIONS = {0.001: 120, 0.01: 50, 0.1: 30, 1.0: 30}
RELAXATIONS = (0.06, 0.09, 0.04, 0.12, 0.025)  # Around the best. Larger ones diverge at this β.


def main(run: Run) -> None:
    job = SpectJob.of(*run.size((64, 60), (32, 30)), run.seed)
    projector = job.projector()
    counts = job.counts(projector, COUNTS_PER_BIN, run.seed)
    masks = {"in_object": job.phantom.activity.values > 0.5, "region": job.phantom.region.values > 0.5}
    run.table("bsrem_speed", beside_bsrem(run, job, projector, counts, masks))

    start, rows = mp.warm_start(counts, projector), []
    boundary = mp.mask_boundary(job.phantom.region).with_registration_error(2.0)
    weights = {
        "uniform": mp.uniform_weights(projector.grid),
        "averaged": mp.average_weights(boundary, projector.grid),
    }
    for name, values in weights.items():
        for beta, iterations in REFERENCE_ITERATIONS.items():
            penalty = mp.Quadratic(values, start.absolute_beta(beta))
            row, _ = convergence(counts, projector, penalty, run.size(iterations, 12), masks)
            rows.append({"weights": name, "beta": beta} | row)
    run.table("solver_passes", rows)


def convergence(
    counts: np.ndarray, projector: object, penalty: mp.Quadratic, iterations: int, masks: dict
) -> tuple:
    """Against a long run: when the criteria are met for good, and when the solver knows it. Also that run."""
    steps = []
    mp.reconstruct(
        counts, projector, penalty, tolerance=0.0, max_iterations=iterations, progress=steps.append
    )
    reference = np.asarray(steps[-1].image)
    errors = np.array([petric_error(step.image, reference, **masks) for step in steps])
    met = np.flatnonzero(errors > 1).max(initial=-1) + 1
    stopped = mp.reconstruct(counts, projector, penalty, progress=lambda _: None)
    row = {
        "iterations": met + 1,
        "passes": float(steps[met].passes),
        "passes_to_stop": float(stopped.passes),
        "error_at_stop": petric_error(stopped.image, reference, **masks),
        "error_at_half_of_reference": errors[len(errors) // 2],
    }
    return row, reference


def beside_bsrem(run: Run, job: SpectJob, projector: object, counts: np.ndarray, masks: dict) -> list[Row]:
    """On PyTomography's own quadratic prior, of 26 neighbours. Both times include the starting image."""
    beta = float(mp.warm_start(counts, projector).absolute_beta(0.1))
    penalty = mp.Quadratic(mp.uniform_weights(projector.grid, diagonals=True), beta)
    found, reference = convergence(counts, projector, penalty, run.size(30, 12), masks)

    def solve() -> mp.Reconstruction:
        return mp.reconstruct(counts, projector, penalty, max_iterations=int(found["iterations"]))

    jax.clear_caches()
    cold, warm = timed(solve)[1], best_time(solve)
    own = {
        "solver": "margpl",
        "passes": found["passes"],
        "seconds": warm,
        "error": petric_error(solve().image, reference, **masks),
        "cold_seconds": cold,
        "seconds_to_stop": best_time(lambda: mp.reconstruct(counts, projector, penalty)),
        "floor_s": found["passes"] * time_pair(projector, reference)["pair_s"],
    }
    with tempfile.TemporaryDirectory() as folder:
        settings = {"beta": beta, "relaxations": RELAXATIONS, "most_epochs": run.size(60, 2)}
        job.save(folder, counts=counts, reference=reference, **masks, **settings)
        theirs = run_peer(run.peer_python, "--peer-python", "pytomography_bsrem.py", folder)
    best = min((each["seconds"] for each in theirs if each["error"] <= 1), default=np.nan)
    return [own | {"ratio": best / warm}, *({"solver": "PyTomography's BSREM"} | each for each in theirs)]
