"""The demo's patient: one scan, and a noisy MRI that is a little out of place."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from margpl.boundary.level_set import ROTATION_PER_MM
from margpl.compiling import jit
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.simulation.metrics import Truth
from margpl.simulation.phantoms import PHANTOMS
from margpl.simulation.scene import FINENESS, make_scene, standard_geometry


class Patient(NamedTuple):
    """`centre` is the true region's."""

    counts: Float[np.ndarray, "view bin"]
    geometry: SpectGeometry
    mu: Image | None
    mri: Image
    centre: Float[np.ndarray, " dim"]
    truth: Truth


def demo_patient(
    phantom: str, counts: float, mri_noise: float, registration_sd_mm: float, seed: int
) -> Patient:
    """The noise is NumPy's, since JAX's generators take seconds to compile."""
    geometry, rng = standard_geometry(ndim=2, size=64, views=60), np.random.default_rng(seed)
    rendered = PHANTOMS[phantom].render(geometry.refined(FINENESS).grid())
    scene = make_scene(rendered, geometry, tabulate=False)
    measured = rng.poisson(counts * np.asarray(scene.projections))
    anatomy, centre = scene.anatomy, np.asarray(scene.outline.centre)
    mri = Image(anatomy.values + mri_noise * rng.normal(size=anatomy.grid.shape), anatomy.grid)

    *shift, turn = registration_sd_mm * rng.normal(size=3)
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec([0, 0, ROTATION_PER_MM * turn]).as_matrix()
    matrix[:2, 3] = centre - matrix[:2, :2] @ centre + shift
    truth = jit(Truth.of)(scene, counts)
    return Patient(
        measured,
        geometry.centred_on(rendered.activity.grid),
        rendered.mu,
        transformed(mri, matrix),
        centre,
        truth,
    )
