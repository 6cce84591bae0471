"""The time and memory of a whole PET reconstruction at a clinical size, from files."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax
import numpy as np

import margpl as mp
from experiments.common import Run
from margpl.io.interfile_header import read_header
from margpl.io.sinograms import read_sinogram, write_sinogram
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.simulation.phantoms import WATER_PER_CM, Phantom
from margpl.sweeps.config import PET_WATER_PER_CM

FIELD_MM, BLUR_MM, TRUES_PER_BIN, RANDOMS_PER_BIN = 358.8, 1.9, 1.0, 0.3


def main(run: Run) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for stage in (simulate, reconstruct):  # A process for each, so that the peak memory is its own.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                rows.append(process.submit(stage, run, Path(folder)).result())
    run.table("pet_clinical", rows[1:])


def head(run: Run, geometry: PetGeometry) -> Phantom:
    width = run.size(172, 24)
    phantom = mp.Lesion(seed=run.seed, size=0.06).render(geometry.grid(width, FIELD_MM / width))
    return phantom._replace(mu=mp.Image(phantom.mu.values * PET_WATER_PER_CM / WATER_PER_CM, phantom.mu.grid))


def simulate(run: Run, folder: Path) -> None:
    """The data come from the model itself: this measures cost, not accuracy."""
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


def reconstruct(run: Run, folder: Path) -> dict:
    began = time.perf_counter()
    (counts, geometry), (randoms, _), (norm, _) = (
        read_sinogram(read_header(folder / f"{name}.hs")) for name in ("prompts", "randoms", "efficiencies")
    )
    mu = mp.read_image(folder / "mu.nii")
    projector = jax.block_until_ready(pet_projector(geometry, mu=mu, norm=norm, blur=BLUR_MM, grid=mu.grid))
    del norm
    setup = time.perf_counter() - began
    found = jax.block_until_ready(mp.estimate(mp.Problem.of(counts, projector, randoms)))
    seconds = time.perf_counter() - began
    return {
        "sinogram": " x ".join(map(str, geometry.data_shape)),
        "image": " x ".join(map(str, projector.grid.shape)),
        "setup_s": setup,
        "total_s": seconds,
        "beta": float(found.beta),
        "passes": float(found.reconstruction.passes),
        "converged": bool(found.reconstruction.converged),
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (1e9 if sys.platform == "darwin" else 1e6),
    }
