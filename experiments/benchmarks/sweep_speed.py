"""Converged reconstructions per second in a sweep, beside SciPy on all cores at the same accuracy."""

import concurrent.futures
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
from margpl.simulation.noise import noisy_counts
from margpl.sweeps.table import Row

BETAS, NOISES = np.geomspace(0.003, 3, 8).tolist(), [0.1, 0.25, 0.5, 1.0]
AXES = {"methods": ["ideal", "plugin", "averaged"], "beta": BETAS, "mri_noise": NOISES}
TOLERANCES = np.geomspace(1e-4, 1e-9, 11)
SCIPY_DEFAULT_FTOL, PSF_CUT = 2.2e-9, 1e-3
SAMPLED = 8  # Realisations that SciPy solves.
solvers: list[Solver] = []


def time_sweep(name: str, settings: dict, cache: Path, out: Path) -> Row:
    """The whole of `margpl sweep`: starting, compiling, simulating, fitting, solving and drawing."""
    config = out.with_suffix(".toml")
    config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    cost = time_command(["sweep", config, "--out", out], cache)
    converged = sum(
        row["realisations"] - row.get("not_converged", 0) for row in mp.read_table(out / "results.csv")
    )
    return {"run": name, "converged": converged, "per_second": converged / cost["seconds"]} | cost


def sample_jobs(run: Run) -> tuple[list[Job], list[np.ndarray]]:
    """Some of the sweep's problems, with their weights and starting images given free, and its solutions."""
    scene, grid, jobs, ours = run.scene, run.scene.projector.grid, [], []
    sweep = run.sweep(realisations=SAMPLED, images=True, **AXES)
    boundary_of, ideal = (
        jax.jit(mp.simulate_boundary),
        mp.plugin_weights(mp.Boundary.exact(scene.outline), grid),
    )
    for number in range(sweep.config.realisations):
        scan_key, boundary_key = jax.random.split(jax.random.fold_in(jax.random.key(run.seed), number))
        counts, cell = noisy_counts(scan_key, 1e5 * scene.projections), number % len(NOISES)
        start, found = (
            mp.warm_start(counts, scene.projector),
            boundary_of(boundary_key, scene, mp.Conditions(mri_noise=NOISES[cell])),
        )
        for weights, metrics in zip(
            (ideal, mp.plugin_weights(found, grid), mp.average_weights(found, grid)),
            sweep.metrics,
            strict=True,
        ):
            pairs = np.asarray(weights.within(start.sensitivity > 0).values, float)
            jobs += [
                Job(np.asarray(counts), pairs, float(start.absolute_beta(beta)), np.asarray(start.image))
                for beta in BETAS
            ]
            ours += list(metrics["image"][cell, number])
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
    matrix = scene.projector.whole()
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
    with tempfile.TemporaryDirectory() as folder:
        rows, predictions = (
            [
                time_sweep(f"{name}, {state}", settings, Path(folder, name), Path(folder, f"{name}-{state}"))
                for state in ("cold", "compiled")
            ]
            for name, settings in [
                ("margpl", full),
                ("predicted", full | {"realisations": 0, "predict": True}),
            ]
        )
    theirs, our_error = scipy_rows(run)
    rows[0]["worst_error"], scipy_seconds = our_error, rows[0]["converged"] / theirs[0]["per_second"]
    for row in rows + predictions:
        row["over_tuned_scipy"] = scipy_seconds / row["seconds"]
    run.table("sweep_speed", rows + predictions + theirs)
