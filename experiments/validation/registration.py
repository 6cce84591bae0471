"""Registering each sarcoma's MRI to its CT, from far away."""

import numpy as np
from scipy.spatial.transform import Rotation

import margpl as mp
from experiments.common import Run
from margpl.geometry.registration import register

TURN_DEGREES, MOST_SHIFT_MM = 15, 400


def main(run: Run) -> None:
    rng, rows = np.random.default_rng(run.seed), []
    for subject in ("STS_002", "STS_003"):
        folder = run.public_data() / "ibsi-sarcoma" / "nifti" / subject
        mri, ct = (mp.read_image(folder / f"{name}_image.nii.gz") for name in ("MR_T1", "CT"))
        points = mri.grid.affine @ np.vstack([(rng.random((1000, 3)) * mri.grid.shape).T, np.ones(1000)])
        places = {"in_place_mm": register(mri, ct), "published_mm": np.eye(4)}
        for _ in range(run.size(5, 1)):
            axis, away = rng.normal(size=3), np.eye(4)
            away[:3, :3] = Rotation.from_rotvec(TURN_DEGREES * axis / np.linalg.norm(axis), True).as_matrix()
            away[:3, 3] = rng.uniform(-MOST_SHIFT_MM, MOST_SHIFT_MM, 3)
            found = register(mp.transformed(mri, away), ct) @ away
            distances = {
                name: np.linalg.norm((found - place) @ points) / 1000**0.5 for name, place in places.items()
            }
            rows.append({"subject": subject} | distances)
    run.table("registration", rows)
