"""Converged reconstructions per second in a sweep, beside SciPy on all cores at the same accuracy."""

import concurrent.futures
import csv
import functools
import json
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import margpl as mp
from experiments.benchmarks.timing import time_command
from experiments.common import Run
from experiments.peers.petric import petric_error
from experiments.peers.scipy_solver import Job, Solver
from margpl.simulation.experiment import simulate_boundary
from margpl.simulation.noise import noisy_counts
from margpl.sweeps.table import Row

BETAS, NOISES = np.geomspace(0.003, 3, 8).tolist(), [0.1, 0.25, 0.5, 1.0]
AXES = {"methods": ["ideal", "plugin", "averaged"], "beta": BETAS, "mri_noise": NOISES}
TOLERANCES = np.geomspace(1e-4, 1e-9, 11)
SCIPY_DEFAULT_FTOL, PSF_CUT = 2.2e-9, 1e-3
solvers: list[Solver] = []


def time_sweep(name: str, settings: dict, cache: Path) -> Row:
    """The whole of `margpl sweep`: starting, compiling, simulating, fitting, solving and drawing."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "sweep.toml")
        config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
        cost = time_command(["sweep", config, "--out", folder], cache)
        with Path(folder, "results.csv").open() as file:
            converged = sum(
                int(row["realisations"]) - int(row["not_converged"]) for row in csv.DictReader(file)
            )
    return {"run": name, "converged": converged, "per_second": converged / cost["seconds"]} | cost


def sample_jobs(run: Run) -> tuple[list[Job], list[np.ndarray]]:
    """Some of the sweep's problems, with their weights and starting images given free, and our solutions."""
    scene, grid = run.scene, run.scene.projector.grid
    jobs, ours = [], []
    boundary_of = jax.jit(simulate_boundary)
    for key, noise in zip(run.keys(8), NOISES * 2, strict=False):
        scan_key, boundary_key = jax.random.split(key)
        problem = mp.Problem.of(noisy_counts(scan_key, 1e5 * scene.projections), scene.projector)
        found, true = (
            boundary_of(boundary_key, scene, mp.Conditions(mri_noise=noise)),
            mp.Boundary.exact(scene.outline),
        )
        for weights in (
            mp.plugin_weights(true, grid),
            mp.plugin_weights(found, grid),
            mp.average_weights(found, grid),
        ):
            for beta in map(problem.start.absolute_beta, BETAS):
                penalty, pairs = (
                    mp.Quadratic(weights, beta),
                    weights.within(problem.start.sensitivity > 0).values,
                )
                ours.append(
                    np.asarray(
                        mp.reconstruct(problem.counts, scene.projector, penalty, start=problem.start).image
                    )
                )
                jobs.append(
                    Job(
                        np.asarray(problem.counts),
                        np.asarray(pairs, float),
                        float(beta),
                        np.asarray(problem.start.image),
                    )
                )
    return jobs, ours


def build_solvers(matrix: np.ndarray, width: int) -> None:
    solvers.extend(Solver(matrix, width, cut) for cut in (0.0, PSF_CUT))


def solve(job: Job, ftol: float, is_cut: bool) -> np.ndarray:
    return solvers[is_cut](job, ftol)


def scipy_rows(run: Run) -> tuple[list[Row], float]:
    """SciPy's steady rate with its default tolerance, and with the loosest that converges. Also our error."""
    (jobs, ours), scene = sample_jobs(run), run.scene
    in_object, region = np.asarray(scene.activity) > 0, np.asarray(scene.region) > 0.5

    def worst_error(images: list[np.ndarray], references: list[np.ndarray]) -> float:
        return max(petric_error(*two, in_object, region) for two in zip(images, references, strict=True))

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # For the workers, of which there is one on each core.
    width, context = scene.projector.grid.shape[0], multiprocessing.get_context("spawn")
    matrix = np.asarray(scene.projector.matrix).reshape(-1, width**2)
    with concurrent.futures.ProcessPoolExecutor(None, context, build_solvers, (matrix, width)) as pool:

        def solve_all(ftol: float, is_cut: bool) -> list[np.ndarray]:
            return list(pool.map(functools.partial(solve, ftol=ftol, is_cut=is_cut), jobs, chunksize=4))

        # Each solver is held to the optimum of its own model, so the cut costs SciPy nothing.
        exact, cut = solve_all(1e-13, False), solve_all(1e-13, True)

        def timed(name: str, ftol: float) -> Row:
            began = time.perf_counter()
            images = solve_all(ftol, True)
            seconds = time.perf_counter() - began
            row = {"run": name, "converged": len(jobs), "seconds": seconds, "per_second": len(jobs) / seconds}
            return row | {"ftol": ftol, "worst_error": worst_error(images, cut)}

        tuned = next(
            row
            for row in (timed("SciPy, tuned tolerance", ftol) for ftol in TOLERANCES)
            if row["worst_error"] <= 1
        )
        return [tuned, timed("SciPy, default tolerance", SCIPY_DEFAULT_FTOL)], worst_error(ours, exact)


def main(run: Run) -> None:
    full = AXES | {"realisations": run.size(100, 2), "seed": run.seed}
    slim = full | {"methods": ["averaged"], "beta": [0.1]}
    with tempfile.TemporaryDirectory() as cache:
        rows = [time_sweep("margpl", full, Path(cache))]
        for times in (1, 10):
            settings = slim | {"realisations": times * full["realisations"]}
            rows.append(
                time_sweep(
                    f"margpl, one method and β, realisations × {times}", settings, Path(cache, str(times))
                )
            )
    theirs, our_error = scipy_rows(run)
    over_tuned, over_default = (rows[0]["per_second"] / row["per_second"] for row in theirs)
    rows[0] |= {"worst_error": our_error, "over_tuned_scipy": over_tuned, "over_default_scipy": over_default}
    run.table("sweep_speed", rows + theirs)
