"""DICOM NM files of a point source, as margpl and PyTomography read them."""

import tempfile
from pathlib import Path

import numpy as np

import margpl as mp
from experiments.benchmarks.timing import run_peer
from experiments.common import Run
from tests.dicom_files import TC_PEAK, decimals, nm_dataset, rightwards, save

SIZE, PIXEL = 24, 4.0
CENTRE, OFFSET = np.array([6.0, -20, 300]), np.array([18.0, -10, 14])  # LPS
SCANS = [
    ((40,), 15, 24, "HFS"),
    ((0, 180), -15, 12, "FFS"),
    ((45, 135), 7.5, 12, "HFP"),
    ((200, 320, 80), -15, 8, "HFS"),
]


def main(run: Run) -> None:
    rng, rows, along = np.random.default_rng(run.seed), [], (np.arange(SIZE) - (SIZE - 1) / 2) * PIXEL
    for starts, step, views, position in SCANS:
        degrees = np.array(starts)[:, None] + step * np.arange(views)
        across = np.reshape([OFFSET @ rightwards(each) for each in degrees.ravel()], (*degrees.shape, 1, 1))
        frames = np.exp(-((along - across) ** 2 + (along[:, None] + OFFSET[2]) ** 2) / 72)
        windows = {(154, 161): 5000, TC_PEAK: 30000, (112, 126): 9000}
        counts, radii = (
            np.round([peak * frames for peak in windows.values()]),
            rng.integers(120, 200, degrees.shape),
        )
        dataset = nm_dataset(counts, starts, step, radii=radii, windows=list(windows), nuclide="Tc-99m")
        dataset.PatientPosition = position
        dataset.RotationInformationSequence[0].TableHeight = -CENTRE[1]
        for head in dataset.DetectorInformationSequence:
            head.ImagePositionPatient = decimals(CENTRE + along[0] * np.array([1, 1, -1]))
        with tempfile.TemporaryDirectory() as folder:
            scan = mp.read_projections(save(Path(folder, "scan.dcm"), dataset))
            peer = run_peer(run.peer_python, "--peer-python", "pytomography_dicom.py", folder)
        geometry = scan.geometry.placed_on(mp.Grid.centred((2, 2, 2), 1.0, CENTRE * [-1, -1, 1]))
        projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0, 0))
        image = np.asarray(mp.osem(scan.counts, projector, 10, 2).image)
        source = projector.grid.to_world(
            [np.average(index, weights=image) for index in np.indices(image.shape)]
        )
        angles = np.degrees(geometry.angles).round(6) % 360
        own = {"degrees": angles, "radii_mm": geometry.radii, "counts": scan.counts, "scatter": scan.scatter}
        rows.append(
            {"heads": len(starts), "step": step, "position": position}
            | {
                name: np.abs(np.asarray(values)[angles.argsort()] - peer[name]).max()
                for name, values in own.items()
            }
            | {"source_mm": np.linalg.norm(source * [-1, -1, 1] - peer["source_lps"])}
        )
    run.table("dicom_reader", rows)
