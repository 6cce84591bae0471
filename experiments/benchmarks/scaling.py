"""How the SPECT projector's time and memory grow with the job, up to where attenuation is not stored."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import margpl as mp
from experiments.benchmarks.timing import SpectJob, peak_gb, time_pair, timed
from experiments.common import Run
from margpl.sweeps.table import Row

JOBS = [
    (64, 64, 60, None),
    (128, 128, 120, None),
    (256, 128, 120, None),
    (256, 128, 120, 0),
    (256, 256, 150, 0),
]


def main(run: Run) -> None:
    rows = []
    for job in run.size(JOBS, [(16, 8, 8, 0)]):  # A process for each, so that the peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows.append(process.submit(measure, *job, run.seed).result())
    run.table("scaling", rows)


def measure(size: int, rows: int, views: int, memory: float | None, seed: int) -> Row:
    small = SpectJob.of(64, views, seed, 64 * rows // size).phantom
    job = SpectJob.of(size, views, seed, rows, phantom=small)
    projector, setup = timed(lambda: job.projector(memory=memory))
    activity, samples = mp.resample(small.activity, projector.grid), size**2 * rows * views
    pair = time_pair(projector, activity)["pair_s"]
    return {
        "job": f"{size} x {size} x {rows}, {views} views",
        "attenuation": "computed" if memory == 0 else "stored",
        "setup_s": setup,
        "pair_s": pair,
        "ns_per_voxel_and_view": 1e9 * pair / samples,
        "peak_gb": peak_gb(),
    }
