"""Time PyTomography's projector on the job in a folder."""

import json
import time
from importlib.metadata import version

import numpy as np
import torch
from pytomography_model import folder, job, system_matrix

began = time.perf_counter()
matrix = system_matrix()
setup, seconds = time.perf_counter() - began, []
for _ in range(int(job["repeats"])):
    began = time.perf_counter()
    projections = matrix.forward(torch.from_numpy(job["activity"]))
    matrix.backward(projections)
    seconds.append(time.perf_counter() - began)
np.save(folder / "peer.npy", projections.numpy())
print(json.dumps({"setup_s": setup, "pair_s": min(seconds), "version": version("pytomography")}))
