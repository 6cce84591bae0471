"""What a researcher would otherwise write: a SciPy sparse matrix, and L-BFGS-B on scaled variables."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse


class Job(NamedTuple):
    counts: np.ndarray
    weights: np.ndarray
    beta: float
    start: np.ndarray


class Solver:
    def __init__(self, matrix: np.ndarray, width: int, cut: float) -> None:
        """Entries below `cut` times their voxel's largest are dropped, as the tails of a PSF usually are."""
        self.field = matrix.sum(axis=0) > 0
        matrix = matrix[:, self.field].astype(float)
        kept = matrix * (matrix > cut * matrix.max(axis=0))
        self.forward = sparse.csr_array(kept * matrix.sum(axis=0) / kept.sum(axis=0))
        self.adjoint, self.sensitivity = self.forward.T.tocsr(), matrix.sum(axis=0)
        steps = [sparse.eye_array(width**2) - sparse.eye_array(width**2, k=k) for k in (width, 1)]
        self.differences = sparse.vstack(steps).tocsc()[:, self.field]

    def __call__(self, job: Job, ftol: float) -> np.ndarray:
        hessian = (
            self.differences.T @ (self.differences * (2 * job.beta * job.weights.reshape(-1, 1)))
        ).tocsr()
        counts, start = job.counts.ravel().astype(float), job.start.ravel()[self.field].astype(float)
        scale = (self.sensitivity / (start + 0.01 * start.mean()) + hessian.diagonal()) ** -0.5
        saturated = np.sum(counts - counts * np.log(np.maximum(counts, 1)))

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            image = scaled * scale
            expected, pull = self.forward @ image + 1e-6, hessian @ image
            value = expected.sum() - counts @ np.log(expected) - saturated + image @ pull / 2
            return value, scale * (self.sensitivity - self.adjoint @ (counts / expected) + pull)

        best = optimize.minimize(
            loss, start / scale, jac=True, bounds=optimize.Bounds(0), options={"ftol": ftol}
        )
        image = np.zeros(job.start.size)
        image[self.field] = best.x * scale
        return image.reshape(job.start.shape)
