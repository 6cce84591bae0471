"""A whole study in miniature: one noisy MRI, one scan, four ways to reconstruct it."""

from typing import Any, NamedTuple

import jax

from margpl.boundary.level_set import Boundary
from margpl.geometry.image import Image
from margpl.methods.problem import Estimate, Options, Problem
from margpl.methods.table import estimate
from margpl.mri.choice import fit_boundary
from margpl.simulation.noise import misregistered, noisy_counts, noisy_image
from margpl.simulation.phantoms import PHANTOMS
from margpl.simulation.scene import Scene, make_scene, standard_geometry

SETTINGS: dict[str, Any] = {
    "phantom": "hot",
    "counts": 1e5,
    "mri_noise": 0.5,
    "registration_sd_mm": 2.0,
    "seed": 0,
}
METHODS = {
    "uniform": "no side information",
    "plugin": "plug-in",
    "averaged": "averaged",
    "refined": "refined (default)",
}


class Demo(NamedTuple):
    scene: Scene
    counts: float
    boundary: Boundary
    estimates: dict[str, Estimate]
    problem: Problem
    mri: Image


def run_demo(
    phantom: str, counts: float, mri_noise: float, registration_sd_mm: float, seed: int, options: Options
) -> Demo:
    """`options` are for the last of the methods."""
    geometry = standard_geometry(ndim=2, size=64, views=60)
    scene = make_scene(PHANTOMS[phantom].render(geometry.refined(2).grid()), geometry, tabulate=False)
    scan_key, mri_key, rigid_key = jax.random.split(jax.random.key(seed), 3)
    mri = noisy_image(mri_key, scene.anatomy, mri_noise)
    boundary = misregistered(rigid_key, fit_boundary(mri, scene.outline.centre), registration_sd_mm)
    problem = Problem.of(noisy_counts(scan_key, counts * scene.projections), scene.projector)
    *others, last = METHODS
    estimates = {name: estimate(problem, boundary, name) for name in others}
    estimates[last] = estimate(problem, boundary, last, options=options)
    return Demo(scene, counts, boundary, estimates, problem, mri)
