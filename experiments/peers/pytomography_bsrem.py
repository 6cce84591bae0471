"""Time PyTomography's BSREM until it meets the PETRIC criteria, at each of several relaxations."""

import json
import time

import torch
from petric import petric_error
from pytomography.algorithms import BSREM, OSEM
from pytomography.likelihoods import PoissonLogLikelihood
from pytomography.priors import QuadraticPrior
from pytomography_model import job, system_matrix

SUBSETS, DECAY, POLISHING_EPOCHS = 15, 0.02, 12
likelihood = PoissonLogLikelihood(system_matrix(), torch.from_numpy(job["counts"]))
prior = QuadraticPrior(2 * float(job["beta"]))  # Its value is half of ours.
began = time.perf_counter()
start = OSEM(likelihood)(1, SUBSETS).clone()  # This also computes the subsets' sensitivities, once for all.
start_seconds = time.perf_counter() - began


def epoch(image: torch.Tensor, relaxation: float) -> torch.Tensor:
    return BSREM(likelihood, image.clone(), prior, lambda _: relaxation)(1, SUBSETS)


# Its model differs from ours by about 1%, so it may converge either to our optimum or to its own.
own = torch.from_numpy(job["reference"])
for step in range(POLISHING_EPOCHS):
    own = epoch(own, 0.04 * 0.85**step)
references, runs, most = [job["reference"], own.numpy()], [], int(job["most_epochs"])
for first in job["relaxations"].tolist():
    image, seconds, error, epochs = start, start_seconds, float("inf"), 0
    while epochs < most and not error <= 1 and image.isfinite().all():
        began = time.perf_counter()
        image, epochs = epoch(image, first / (1 + DECAY * epochs)), epochs + 1
        seconds += time.perf_counter() - began
        error = min(petric_error(image.numpy(), each, job["in_object"], job["region"]) for each in references)
    runs.append({"relaxation": first, "epochs": epochs, "seconds": seconds, "error": error})
    most = epochs if error <= 1 else most  # A run that is already slower than the best need not go on.
print(json.dumps(runs))
