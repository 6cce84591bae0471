"""Whole commands, cold and warm, at several sizes; and the default one beside PyTomography's OSEM."""

import dataclasses
import json
import tempfile
from pathlib import Path

import numpy as np
from scipy import ndimage

import margpl as mp
from experiments.benchmarks.timing import COLLIMATOR, SpectJob, run_peer, time_command
from experiments.common import Run
from margpl.sweeps.table import Row

COUNTS = 1e7


def main(run: Run) -> None:
    rows = [cold_and_warm("demo", ["demo"])]
    for size, views, slices, anatomy in run.size(
        [(67, 61, 45, 128), (128, 120, 128, 256)], [(32, 12, 24, 64)]
    ):
        job = SpectJob.of(size, views, run.seed, slices)
        if views % 2:  # Odd sizes come with a non-circular orbit.
            radii = 280 + 30 * np.cos(2 * np.array(job.geometry.angles))
            job = job._replace(geometry=dataclasses.replace(job.geometry, radii=radii))
        with tempfile.TemporaryDirectory() as folder:
            counts, arguments = write_study(job, anatomy, Path(folder), run.seed)
            name = f"reconstruct {size} x {size} x {slices}, {views} views, MRI {anatomy} cubed"
            rows.append(cold_and_warm(name, arguments))
            job.save(folder, counts=counts, subsets=min(10, views))
            peer = run_peer(run.peer_python, "--peer-python", "pytomography_osem.py", folder)["seconds"]
            rows[-1] |= {"peer_osem_s": peer, "ratio": peer / rows[-1]["cold_s"]}
    run.table("command_speed", rows)


def write_study(job: SpectJob, anatomy: int, folder: Path, seed: int) -> tuple[np.ndarray, list]:
    counts = job.counts(job.projector(), COUNTS / np.prod(job.geometry.data_shape), seed)
    region = job.phantom.region
    centre = region.grid.to_world(ndimage.center_of_mass(region.values))
    grid = mp.Grid.centred((anatomy,) * 3, 256 / anatomy, centre + 20)
    inside = ndimage.gaussian_filter(1.0 * (np.asarray(mp.resample(region, grid)) > 0.5), 1)
    mri = inside + 0.25 * np.random.default_rng(seed).standard_normal(grid.shape, "f4")
    mp.write_image(folder / "mri.nii", mp.Image(mri, grid))
    mp.write_image(folder / "mu.nii", job.phantom.mu)
    mp.write_projections(folder / "scan.hs", mp.Scan(counts, job.geometry))
    physics = ["--mu", folder / "mu.nii", "--psf", f"{COLLIMATOR.slope},{COLLIMATOR.sigma0}"]
    region_options = ["--anatomy", folder / "mri.nii", "--seed", ",".join(map(str, centre))]
    return counts, ["reconstruct", folder / "scan.hs", *physics, *region_options]


def cold_and_warm(name: str, arguments: list) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (
            time_command([*arguments, "--out", Path(folder, out)], Path(folder, "cache")) for out in "ab"
        )
        record = json.loads(Path(folder, "a", "run.json").read_text())
    times = {"cold_s": cold["seconds"], "warm_s": warm["seconds"], "peak_gb": cold["peak_gb"]}
    return {"command": name, "converged": record["converged"], "passes": record["passes"]} | times
