"""The time and memory of a whole PET reconstruction at a clinical size, from files."""

import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import margpl as mp
from experiments.benchmarks.timing import time_command
from experiments.common import Run
from margpl.io.interfile.sinograms import write_sinogram
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.simulation.phantoms import WATER_PER_CM, Phantom
from margpl.sweeps.scenes import PET_WATER_PER_CM

FIELD_MM, BLUR_MM, TRUES_PER_BIN, RANDOMS_PER_BIN = 358.8, 1.9, 1.0, 0.3


def main(run: Run) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:  # It frees its memory.
            true_mean = process.submit(simulate, run, folder).result()
        files = {"--mu": "mu.nii", "--additive": "randoms.hs", "--norm": "efficiencies.hs", "--out": "result"}
        width = run.size(172, 24)
        arguments = ["reconstruct", folder / "prompts.hs", "--width", width, "--voxel", FIELD_MM / width]
        arguments += [part for option, file in files.items() for part in (option, folder / file)]
        row = time_command(
            [*arguments, "--psf", f"0,{BLUR_MM}", "--mask", folder / "region.nii"], folder / "cache"
        )
        record = json.loads((folder / "result/run.json").read_text())
        uptake = np.genfromtxt(folder / "result/uptake.csv", delimiter=",", names=True)
    found = {key: record[key] for key in ("method", "beta", "passes", "converged")}
    run.table("pet_clinical", [row | found | {"mean_over_truth": float(uptake["mean"]) / true_mean}])


def head(run: Run, geometry: PetGeometry) -> Phantom:
    width = run.size(172, 24)
    phantom = mp.Lesion(seed=run.seed, size=0.06).render(geometry.grid(width, FIELD_MM / width))
    return phantom._replace(mu=mp.Image(phantom.mu.values * PET_WATER_PER_CM / WATER_PER_CM, phantom.mu.grid))


def simulate(run: Run, folder: Path) -> float:
    """Write the files, and give the true mean. The data come from the model itself: this measures cost."""
    rings, detectors, bins, span, most = run.size((64, 504, 344, 11, 60), (6, 64, 32, 3, 4))
    geometry = PetGeometry.cylindrical(
        rings, detectors, 335.0, 260 / rings, span=span, max_ring_difference=most, bins=bins
    )
    phantom, rng = head(run, geometry), np.random.default_rng(run.seed)
    norm = rng.uniform(0.7, 1.3, geometry.data_shape).astype("f4")
    projector = pet_projector(geometry, mu=phantom.mu, norm=norm, blur=BLUR_MM, grid=phantom.activity.grid)
    trues, randoms = np.asarray(projector.forward(phantom.activity.values)), RANDOMS_PER_BIN * norm
    prompts = rng.poisson(trues * (TRUES_PER_BIN / trues.mean()) + randoms).astype("f4")
    for name, values in [("prompts", prompts), ("randoms", randoms), ("efficiencies", norm)]:
        write_sinogram(folder / f"{name}.hs", values, geometry)
    mp.write_image(folder / "mu.nii", phantom.mu)
    mp.write_image(folder / "region.nii", phantom.region)
    return phantom.mean_in_region() * TRUES_PER_BIN / float(trues.mean())
