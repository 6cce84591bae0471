"""The studies on which methods are judged, and what is recorded of an estimate."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import ndimage

import margpl as mp
from margpl.simulation.population.kinds import TUNING
from margpl.sweeps.table import Row

POPULATION, REFERENCE, DEVELOPMENT = "population", "even 24 mL", "development"
DEVELOPMENT_SEED = 100
NEAR_VOXELS = 3


def draw_case(seed: int, group: str, number: int) -> mp.SimulatedStudy:
    if group == POPULATION:
        return mp.draw_study(seed, number)
    if group == DEVELOPMENT:
        return mp.draw_study(DEVELOPMENT_SEED, number, list(TUNING)[number % len(TUNING)])
    # Far from the population's numbers, so that no patient is in both groups.
    return mp.draw_study(seed, 10**6 + number, "even", volume_ml=24, counts=2e6, modality="SPECT")


def truth_of(study: mp.SimulatedStudy) -> Row:
    return {
        "kind": study.kind,
        "modality": study.modality,
        "scanner": study.scanner,
        "counts": int(study.counts.sum()),
        "true_mean": study.true_mean,
        "true_total": study.true_total,
        "true_volume": study.true_volume_ml,
        "background": study.background,
    }


def scored(
    study: mp.SimulatedStudy, mean: Any, volume_ml: Any, image: Float[ArrayLike, "*grid"], **labels: Any
) -> Row:
    """The image's error is its RMSE in and near the true region, over the mean activity there."""
    near = ndimage.binary_dilation(study.true_region.values > 0, iterations=NEAR_VOXELS)
    truth = study.true_image.values[near]
    error = np.sqrt(np.mean((np.asarray(image)[near] - truth) ** 2)) / truth.mean()
    mean, volume = max(float(mean), 0.0), float(volume_ml)
    return labels | {"mean": mean, "total": mean * volume, "volume": volume, "image_error": float(error)}
