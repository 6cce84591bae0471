"""PET forward plus back projection, beside libparallelproj and STIR's ray tracing on the same lines."""

import math
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import margpl as mp
from experiments.benchmarks.timing import REPEATS, beside_peer, floors, run_peer, time_pair, timed
from experiments.common import Run
from margpl.io.interfile.sinograms import write_sinogram
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry

PEERS = {"libparallelproj": "parallelproj_pet.py", "STIR": "stir_pet.py"}
RADIUS_MM, RING_SPACING_MM = 380.0, 6.75


def main(run: Run) -> None:
    rings, detectors, bins, width = run.size((16, 384, 160, 128), (4, 192, 48, 32))
    geometry = PetGeometry.cylindrical(rings, detectors, RADIUS_MM, RING_SPACING_MM, bins=bins)
    geometry = geometry.centred_on(geometry.grid())
    # STIR's images have the axis at voxel n // 2.
    grid = geometry.grid(width + 1).window((0, 0, 0), (width, width, 2 * rings - 1))
    activity = jnp.asarray(mp.Lesion(seed=run.seed, unevenness=0.3).render(grid).activity.values, float)

    projector, setup = timed(lambda: pet_projector(geometry, mu=None, grid=grid))
    own = {"lines": math.prod(geometry.data_shape), "setup_s": setup} | time_pair(projector, activity)
    projections, lines = projector.forward(activity), geometry.views * geometry.bins
    # Each way: two taps for each row of voxels that a line crosses, and the product that gives its planes.
    own |= floors(2 * lines * (4 * width * grid.shape[2] + 2 * projector.to_planes.size), projections)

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
            peer = run_peer(run.stir_python, "--stir-python", script, folder)
            rows.append(beside_peer(name, own, peer, projections, folder))
    run.table("pet_speed", rows)
