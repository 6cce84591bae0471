"""Random 3D studies: hot and cold regions of 4 to 100 mL, uneven and rough, with 0.3 to 10 million counts."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

import margpl as mp
from margpl.boundary.window import Window
from margpl.geometry.neighbours import smoothed
from margpl.simulation.experiment import Metrics, Truth, standard_metrics
from margpl.simulation.scene import Scene

GEOMETRY = mp.SpectGeometry.circular(views=48, bins=32, rows=32, bin_size=4.4, radius=150.0)
FIELD_MM = GEOMETRY.bins * GEOMETRY.bin_size


class Case(NamedTuple):
    lesion: mp.Lesion
    volume_ml: float
    counts: float
    error_kind: str
    key: jax.Array

    def scene(self) -> Scene:
        scene = mp.make_scene(self.lesion.render(GEOMETRY.refined(2).grid()), GEOMETRY)
        # No boundary is fitted here, and one window for all cases means one compilation.
        whole = scene.anatomy.grid
        return dataclasses.replace(scene, anatomy_window=Window(whole, (0, 0, 0), whole))

    def conditions(self, error_voxels: float, beta: np.ndarray | None = None) -> mp.Conditions:
        """An error of the shape (radial RMS) or of the registration (along each axis)."""
        shape, shift = (error_voxels, 0.0) if self.error_kind == "shape" else (0.0, error_voxels)
        return mp.Conditions(beta, self.counts, None, shape, shift * GEOMETRY.bin_size)


def random_case(seed: int, number: int) -> Case:
    rng = np.random.default_rng([seed, number])

    def log_uniform(low: float, high: float) -> float:
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    volume = log_uniform(4, 100)
    lesion = mp.Lesion(
        contrast=log_uniform(0.2, 0.5) if number % 2 else log_uniform(2, 8),
        size=(3000 * volume / (4 * np.pi * 1.05)) ** (1 / 3) / FIELD_MM,  # Lobes add about 5% to a sphere.
        roughness=0.04,
        unevenness=0.3,
        seed=int(rng.integers(2**31)),
    )
    kind = ("shape", "registration")[number // 2 % 2]
    return Case(lesion, volume, log_uniform(3e5, 1e7), kind, jax.random.key(int(rng.integers(2**31))))


def local_metrics(estimate: mp.Estimate, truth: Truth) -> Metrics:
    """With the image's error taken in the region and three voxels around it, over the mean activity there."""
    near = (truth.region > 0.5).astype(float)
    for _ in range(3):
        near = smoothed(near, np.ones(near.shape, bool))
    squared = ((estimate.reconstruction.image - truth.activity) ** 2).mean(where=near > 0)
    return standard_metrics(estimate, truth) | {
        "image_error": squared**0.5 / truth.activity.mean(where=near > 0)
    }
