"""Time a few epochs of PyTomography's OSEM on the job in a folder, without reading files or starting up."""

import json
import time

import torch
from pytomography.algorithms import OSEM
from pytomography.likelihoods import PoissonLogLikelihood
from pytomography_model import job, system_matrix

began = time.perf_counter()
OSEM(PoissonLogLikelihood(system_matrix(), torch.from_numpy(job["counts"])))(
    int(job["epochs"]), int(job["subsets"])
)
print(json.dumps({"epoch_s": (time.perf_counter() - began) / int(job["epochs"])}))
