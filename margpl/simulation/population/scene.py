"""A patient of the population as a `Scene`, for experiments and sweeps."""

import jax.numpy as jnp
import numpy as np
from scipy import ndimage

from margpl.geometry.image import Image, resample
from margpl.simulation.population.errors import InputErrors
from margpl.simulation.population.scanners import FINENESS, GRID
from margpl.simulation.population.study import draw_study
from margpl.simulation.scene import MRI_BLUR_VOXELS, Scene, outline_of, true_gauge, window_of


def patient_scene(
    kind: str, seed: int, modality: str, volume_ml: float | None = None, contrast: float | None = None
) -> Scene:
    """The physics is as wrong as in `draw_study`. The boundary is not, since experiments draw its errors."""
    errors = InputErrors(mask_mm=0, registration_mm=0)
    study = draw_study(
        seed, 0, kind, volume_ml=volume_ml, contrast=contrast, modality=modality, errors=errors
    )
    fine, total = GRID.refined(FINENESS), float(study.expected.sum(dtype=float))
    region = Image(np.asarray(resample(study.mask, fine)), fine)
    projector, outline = study.projector(), outline_of(region)
    return Scene(
        projector=projector,
        projections=jnp.asarray(study.expected / total, float),
        additive=jnp.asarray(study.additive / total, float),
        activity=jnp.asarray(study.true_image.values / total, float),
        region=jnp.asarray(study.true_region.values, float),
        gauge=true_gauge(outline, projector.grid),
        true_mean=jnp.asarray(study.true_mean / total, float),
        outline=outline,
        anatomy=Image(ndimage.gaussian_filter(region.values, MRI_BLUR_VOXELS), fine),
        anatomy_window=window_of(region),
    )
