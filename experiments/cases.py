"""The studies on which methods are judged, and what is recorded of an estimate."""

from typing import Any

import numpy as np
from scipy import ndimage

import margpl as mp

Record = dict[str, Any]
POPULATION, REFERENCE = "population", "even 24 mL"
NEAR_VOXELS = 3


def draw_case(seed: int, group: str, number: int) -> mp.SimulatedStudy:
    if group == POPULATION:
        return mp.draw_study(seed, number)
    # Far from the population's numbers, so that no patient is in both groups.
    return mp.draw_study(seed, 10**6 + number, "even", volume_ml=24, counts=2e6, modality="SPECT")


def truth_of(study: mp.SimulatedStudy) -> Record:
    return {
        "kind": study.kind,
        "scanner": study.scanner,
        "counts": int(study.counts.sum()),
        "volume_ml": study.true_volume_ml,
        "mean": study.true_mean,
        "total": study.true_total,
        "background": study.background,
    }


def scored(study: mp.SimulatedStudy, mean: Any, total: Any, image: Any) -> Record:
    """The image's error is its RMSE in and near the true region, over the mean activity there."""
    near = ndimage.binary_dilation(study.true_region.values > 0, iterations=NEAR_VOXELS)
    truth = study.true_image.values[near]
    error = np.sqrt(np.mean((np.asarray(image)[near] - truth) ** 2)) / truth.mean()
    return {"mean": float(mean), "total": float(total), "image_error": float(error)}
