"""The practice study of docs/study.md, and a PET scan of the same patient. Each compiles once."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import margpl as mp
from margpl.projectors.projector import Projector

SPECT = mp.SpectGeometry.circular(views=32, bins=32, rows=24, bin_size=4.0, radius=100.0)
PET = mp.PetGeometry.cylindrical(24, 64, 150.0, 4.0, max_ring_difference=0, bins=37, bin_size=4.0)
GRID = SPECT.grid()
PATIENT = mp.Lesion().render(GRID)
ACTIVITY, TISSUE = 10 * np.asarray(PATIENT.activity.values), np.asarray(PATIENT.mu.values) / 0.15
WATER = {"SPECT": 0.15, "PET": 0.096}


class Scene(NamedTuple):
    counts: np.ndarray
    projector: Projector
    additive: np.ndarray


def model(modality, tissue=TISSUE, blur=1.0, sigma0=1.466):
    mu = None if tissue is None else mp.Image(WATER[modality] * tissue, GRID)
    if modality == "PET":
        return mp.pet_projector(PET, mu=mu, blur=2.0 * blur, grid=GRID)
    # The loose tolerance gives most of these widths the same number of planes, and so one compilation.
    collimator = mp.Collimator(0.0163 * blur, sigma0 * blur)
    return mp.spect_projector(SPECT, mu=mu, collimator=collimator, blur_tolerance=0.1)


true_model = functools.cache(model)


def scan(modality, activity=ACTIVITY, scatter=0.3):
    trues = np.asarray(true_model(modality).forward(activity), float)
    additive = scatter * ndimage.gaussian_filter(trues, (0, 5, 5), mode="constant")
    return Scene(1.0 * np.random.default_rng(0).poisson(trues + additive), true_model(modality), additive)
