"""The closed form for the averaged weights, beside Monte Carlo at an error of 0.01."""

import functools

import jax
import numpy as np

import margpl as mp
from experiments.benchmarks.timing import best_time
from experiments.common import Run

ERROR = 0.01


def main(run: Run) -> None:
    grid, radius = mp.Grid.centred((run.size(64, 16),) * 3, 4.4), mp.Lesion(seed=run.seed).radius(3)
    spline = mp.Spline.through([3.0, -5, 2], lambda u: run.size(170, 60) * radius(u), 42)
    boundary = mp.Boundary.gaussian(spline, 4 * np.eye(42)).with_registration_error(2.0)
    exact = np.asarray(mp.average_weights(boundary, grid).values)
    closed_form = best_time(lambda: mp.average_weights(boundary, grid), 5)
    near = (exact > 0) & (exact < 1 - ERROR)
    measures = {
        "largest": lambda e: np.abs(e).max(),
        "RMS at the boundary": lambda e: np.sqrt(np.mean(e[near] ** 2)),
    }
    rows, keys = [], jax.random.split(jax.random.key(run.seed), 64)
    draw = functools.partial(mp.paper.monte_carlo_weights, boundary=boundary, grid=grid)
    for name, measure in measures.items():
        total = np.zeros_like(exact, float)
        for batches, key in enumerate(keys, 1):
            total += draw(key, samples=512).values
            if (error := measure(total / batches - exact)) <= ERROR:
                break
        seconds = best_time(functools.partial(draw, keys[0], samples=512 * batches))
        times = {"monte_carlo_s": seconds, "closed_form_s": closed_form, "ratio": seconds / closed_form}
        rows.append({"error_measure": name, "error": error, "samples": 512 * batches} | times)
    run.table("weights_speed", rows)
