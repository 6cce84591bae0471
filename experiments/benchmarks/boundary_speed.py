"""The fit to a real-looking 3D MRI, alone and beside a second one in another process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier

import numpy as np
from scipy import ndimage

import margpl as mp
from experiments.benchmarks.timing import timed
from experiments.common import Run
from experiments.validation.limbs import tumour_in_limb


def main(run: Run) -> None:
    image, mask = tumour_in_limb(run.seed, run.size(30.0, 12.0))
    seed = image.grid.to_world(ndimage.center_of_mass(mask))
    alone, together = (
        min(slowest_of(processes, image, seed) for _ in range(run.size(3, 1))) for processes in (1, 2)
    )
    times = {"alone_s": alone, "two_at_once_s": together, "ratio": together / alone}
    run.table("boundary_speed", [{"mri": " x ".join(map(str, image.grid.shape))} | times])


def slowest_of(processes: int, image: mp.Image, seed: np.ndarray) -> float:
    """The seconds that this many fits take, each in a new process, if they begin together."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(processes, context, Barrier.wait, (context.Barrier(processes),)) as pool:
        return max(pool.map(time_fit, [image] * processes, [seed] * processes))


def time_fit(image: mp.Image, seed: np.ndarray) -> float:
    boundary, seconds = timed(lambda: mp.fit_boundary(image, seed))
    assert boundary.sources == ("fit_edges",)
    return seconds
