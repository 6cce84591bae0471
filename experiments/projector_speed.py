"""Forward plus back projection, with attenuation and blur, beside PyTomography on the same job."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

import margpl as mp
from experiments.common import Run
from margpl.simulation.scene import LOW_ENERGY_COLLIMATOR as COLLIMATOR

PEER = Path(__file__).parent / "peers" / "pytomography_projector.py"
FIELD_MM, RADIUS_MM, REPEATS = 565.76, 300.0, 2


def main(run: Run) -> None:
    if run.peer_python is None:
        sys.exit("Give --peer-python: the Python of an environment with pytomography.")
    run.table("projector_speed", [compare(run, *job) for job in run.size([(64, 60), (128, 120)], [(32, 8)])])


def compare(run: Run, size: int, views: int) -> dict:
    geometry = mp.SpectGeometry.circular(views, size, size, FIELD_MM / size, RADIUS_MM)
    coarse = mp.Lesion(seed=run.seed).render(mp.Grid.centred((32,) * 3, FIELD_MM / 32, axes=geometry.axes))
    activity, mu = (mp.resample(image, geometry.grid()) for image in (coarse.activity, coarse.mu))

    began = time.perf_counter()
    projector = mp.spect_projector(geometry, mu=mp.Image(mu, geometry.grid()), collimator=COLLIMATOR)
    jax.block_until_ready(projector)
    setup, seconds = time.perf_counter() - began, []
    for _ in range(REPEATS + 1):
        began = time.perf_counter()
        projections = projector.forward(activity)
        projector.adjoint(projections).block_until_ready()
        seconds.append(time.perf_counter() - began)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)

    with tempfile.TemporaryDirectory() as folder:
        scan = {"angles": geometry.angles, "radii": geometry.radii, "voxel_mm": geometry.bin_size}
        psf = (COLLIMATOR.slope, COLLIMATOR.sigma0)
        np.savez(Path(folder, "job.npz"), activity=activity, mu=mu, psf=psf, repeats=REPEATS, **scan)
        output = subprocess.run([run.peer_python, PEER, folder], check=True, stdout=subprocess.PIPE).stdout
        peer, theirs = json.loads(output.splitlines()[-1]), np.load(Path(folder, "peer.npy"))
    return {
        "size": size,
        "views": views,
        "setup_s": setup,
        "first_pair_s": seconds[0],
        "pair_s": min(seconds[1:]),
        "peak_gb": peak_gb,
        "peer": f"PyTomography {peer['version']}",
        "peer_setup_s": peer["setup_s"],
        "peer_pair_s": peer["pair_s"],
        "ratio": peer["pair_s"] / min(seconds[1:]),
        "relative_difference": float(np.linalg.norm(projections - theirs) / np.linalg.norm(theirs)),
    }
