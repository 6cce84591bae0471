"""SPECT forward plus back projection, with attenuation and blur, beside PyTomography and STIR."""

import tempfile

from experiments.benchmarks.timing import SpectJob, beside_peer, floors, run_peer, time_pair, timed
from experiments.common import Run
from margpl.sweeps.table import Row


def main(run: Run) -> None:
    peers = {
        "PyTomography": (run.peer_python, "--peer-python", "pytomography_projector.py"),
        "STIR": (run.stir_python, "--stir-python", "stir_spect.py"),
    }
    rows = []
    # STIR's matrix for the larger job does not fit in memory.
    for size, views, names in run.size([(64, 60, peers), (128, 120, ["PyTomography"])], [(24, 8, peers)]):
        job = SpectJob.of(size, views, run.seed)
        own, projections = time_own(job)
        with tempfile.TemporaryDirectory() as folder:
            job.save(folder)
            rows += [
                beside_peer(name, own, run_peer(*peers[name], folder), projections, folder) for name in names
            ]
    run.table("projector_speed", rows)


def time_own(job: SpectJob) -> tuple[Row, object]:
    (projector, setup), activity = timed(job.projector), job.phantom.activity.values
    (views, bins, rows), (planes, depths) = projector.data_shape, projector.plane_shares.shape[1:]
    # Each way: four taps and an attenuation factor for each sample, the sum into planes, and two blurs.
    operations = 2 * views * bins * rows * (depths * (8 + 2 * planes) + 2 * planes * (bins + rows))
    row = {"size": bins, "views": views, "setup_s": setup} | time_pair(projector, activity)
    return row | floors(operations, projector.transmission), projector.forward(activity)
