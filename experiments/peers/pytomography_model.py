"""PyTomography's system matrix for the job in the folder that the command line names."""

import sys
from pathlib import Path

import numpy as np
import torch
from pytomography.metadata.SPECT import SPECTObjectMeta, SPECTProjMeta, SPECTPSFMeta
from pytomography.projectors.SPECT import SPECTSystemMatrix
from pytomography.transforms.SPECT import SPECTAttenuationTransform, SPECTPSFTransform

torch.set_grad_enabled(False)
folder = Path(sys.argv[1])
job = dict(np.load(folder / "job.npz"))


def system_matrix() -> SPECTSystemMatrix:
    shape, voxel_cm, (slope, sigma0_mm) = job["mu"].shape, float(job["voxel_mm"]) / 10, job["psf"].tolist()
    blur = SPECTPSFMeta((slope, sigma0_mm / 10))
    return SPECTSystemMatrix(
        [SPECTAttenuationTransform(torch.from_numpy(job["mu"])), SPECTPSFTransform(blur)],
        [],
        SPECTObjectMeta((voxel_cm,) * 3, shape),
        SPECTProjMeta(shape[1:], (voxel_cm,) * 2, np.degrees(job["angles"]), job["radii"] / 10),
    )
