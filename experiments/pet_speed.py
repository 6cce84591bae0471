"""PET forward plus back projection, beside libparallelproj and STIR's ray tracing on the same lines."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import margpl as mp
from experiments.common import Run
from margpl.io.sinograms import write_sinogram
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry

PEERS = {"libparallelproj": "parallelproj_pet.py", "STIR": "stir_pet.py"}
RADIUS_MM, RING_SPACING_MM, REPEATS = 380.0, 6.75, 2


def main(run: Run) -> None:
    if run.stir_python is None:
        sys.exit("Give --stir-python: the Python of an environment with STIR and libparallelproj.")
    rings, detectors, bins, width = run.size((16, 384, 160, 128), (4, 192, 48, 32))
    geometry = PetGeometry.cylindrical(rings, detectors, RADIUS_MM, RING_SPACING_MM, bins=bins)
    geometry = geometry.centred_on(geometry.grid())
    # STIR's images have the axis at voxel n // 2.
    grid = geometry.grid(width + 1).window((0, 0, 0), (width, width, 2 * rings - 1))
    activity = jnp.asarray(mp.Lesion(seed=run.seed, unevenness=0.3).render(grid).activity.values, float)

    began = time.perf_counter()
    projector = jax.block_until_ready(pet_projector(geometry, mu=None, grid=grid))
    setup, seconds = time.perf_counter() - began, []
    for _ in range(REPEATS + 1):
        began = time.perf_counter()
        projections = projector.forward(activity)
        projector.adjoint(projections).block_until_ready()
        seconds.append(time.perf_counter() - began)
    own = {
        "lines": projections.size,
        "setup_s": setup,
        "first_pair_s": seconds[0],
        "pair_s": min(seconds[1:]),
    }

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        plane, heights = geometry.ring_pairs()
        scan = {"angles": geometry.angles, "offsets": geometry.offsets, "radius": RADIUS_MM}
        image = {"activity": activity, "origin": grid.origin @ geometry.axes, "spacing": grid.spacing}
        np.savez(
            Path(folder, "job.npz"), heights=heights[:, plane.argsort()], repeats=REPEATS, **scan, **image
        )
        write_sinogram(Path(folder, "like.hs"), projections, geometry)
        for name, script in PEERS.items():
            command = [run.stir_python, Path(__file__).parent / "peers" / script, folder]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            peer, theirs = json.loads(output.splitlines()[-1]), np.load(Path(folder, "peer.npy"))
            rows.append(
                own
                | {
                    "peer": f"{name} {peer['version']}",
                    "peer_setup_s": peer["setup_s"],
                    "peer_pair_s": peer["pair_s"],
                    "ratio": peer["pair_s"] / own["pair_s"],
                    "relative_difference": float(
                        np.linalg.norm(projections - theirs) / np.linalg.norm(theirs)
                    ),
                }
            )
    run.table("pet_speed", rows)
