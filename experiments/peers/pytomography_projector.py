"""Time PyTomography's projector on the job in a folder. `projector_speed` runs this in the peer's Python."""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from pytomography.metadata.SPECT import SPECTObjectMeta, SPECTProjMeta, SPECTPSFMeta
from pytomography.projectors.SPECT import SPECTSystemMatrix
from pytomography.transforms.SPECT import SPECTAttenuationTransform, SPECTPSFTransform

folder = Path(sys.argv[1])
job = dict(np.load(folder / "job.npz"))
activity, mu = (torch.from_numpy(job[name]) for name in ("activity", "mu"))
voxel_cm, (slope, sigma0_mm) = float(job["voxel_mm"]) / 10, job["psf"].tolist()

began = time.perf_counter()
blur = SPECTPSFMeta((slope, sigma0_mm / 10))
matrix = SPECTSystemMatrix(
    [SPECTAttenuationTransform(mu), SPECTPSFTransform(blur)],
    [],
    SPECTObjectMeta((voxel_cm,) * 3, tuple(activity.shape)),
    SPECTProjMeta(tuple(activity.shape[1:]), (voxel_cm,) * 2, np.degrees(job["angles"]), job["radii"] / 10),
)
setup, seconds = time.perf_counter() - began, []
with torch.no_grad():
    for _ in range(int(job["repeats"])):
        began = time.perf_counter()
        projections = matrix.forward(activity)
        matrix.backward(projections)
        seconds.append(time.perf_counter() - began)
np.save(folder / "peer.npy", projections.numpy())
print(json.dumps({"setup_s": setup, "pair_s": min(seconds), "version": version("pytomography")}))
