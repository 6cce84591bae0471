"""The system model of a scan that was read from a file."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.scans.calibration import view_factors
from margpl.io.scans.model_size import require_model_fits
from margpl.io.scans.orientation import require_orientation_fits
from margpl.io.scans.scan import Scan
from margpl.projectors.attenuation import TISSUE_PER_CM, attenuation_per_mm
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.projector import Projector, WithScatter
from margpl.projectors.rotation import size_like
from margpl.projectors.scaled import scaled_projector
from margpl.projectors.spect import spect_projector, width_to_hold
from margpl.projectors.spect_geometry import SpectGeometry

# Arms, shoulders and the table may reach past an orbit, but not this share of the tissue.
_MOST_BEYOND_ORBIT = 0.75


def scan_projector(
    scan: Scan,
    *,
    mu: Image | None,
    blur: Collimator,
    norm: Float[Array, "view *bins"] | None = None,
    width: int | None = None,
    voxel: float | None = None,
    grid: Grid | None = None,
) -> Projector:
    """`spect_projector` or `pet_projector`, with each view's duration and decay.

    It carries the scan's own `scatter`, which solvers and `Problem.of` use unless given another `additive`.
    It refuses a model too large for the memory, and an orbit or orientation that `mu` contradicts.

    Args:
        blur: For PET it has no slope.
        norm: Each bin's efficiency, which multiplies its expected counts.
        width: Voxels across the image. Default: enough for the detector, and for the tissue in `mu`.
        voxel: For PET, the voxels' width in mm. Default: that of a bin.
        grid: In place of those two: the voxels to model, such as `body_grid` gives.
    """
    geometry = scan.geometry if mu is None else scan.geometry.placed_on(mu.grid)
    if mu is not None and mu.grid.ndim != len(geometry.data_shape):
        raise InputError(
            f"The attenuation map is {mu.grid.ndim}D, but the scan is {len(geometry.data_shape)}D."
        )
    if mu is not None and not mu.grid.overlaps(geometry.grid()):
        raise InputError(
            "The attenuation map and the scan's field of view do not overlap. "
            "Give the CT that was taken with this scan, at the same bed position."
        )
    projector: Projector
    if isinstance(geometry, PetGeometry):
        require_model_fits(geometry, grid := grid or geometry.grid(width, voxel), mu)
        projector = pet_projector(geometry, mu=mu, norm=norm, blur=pet_blur(blur), grid=grid)
    elif voxel is not None:
        raise InputError("A SPECT image has the detector's pixel size. --voxel is for PET.")
    else:
        require_model_fits(geometry, whole := spect_grid(geometry, mu, width), mu)
        if mu is not None and scan.writer is not None:
            attenuation_per_mm(
                mu
            )  # A map in other units is refused for that, before it is taken as evidence.
            _require_map_fits(scan, geometry, mu)
        projector = spect_projector(
            geometry, mu=mu, collimator=blur, width=whole.shape[0], grid=grid, exposures=view_factors(scan)
        )
        projector = projector if norm is None else scaled_projector(projector, norm)
    if scan.scatter is None:
        return projector
    return WithScatter(projector, jnp.asarray(scan.scatter, float), isinstance(geometry, SpectGeometry))


def spect_grid(geometry: SpectGeometry, mu: Image | None, width: int | None) -> Grid:
    """The whole image's: by default, wide enough for the detector and for the tissue."""
    if width is None and mu is not None:
        width = width_to_hold(geometry, Image(np.asarray(mu.values) > TISSUE_PER_CM, mu.grid))
    return geometry.grid(size_like(geometry.bins, width or geometry.bins))


def _require_map_fits(scan: Scan, geometry: SpectGeometry, mu: Image) -> None:
    if scan.header is not None and "ATTN" in (scan.header.get("CorrectedImage") or ()):
        raise InputError(
            "The projections' Corrected Image (0028,0051) says that attenuation is corrected already. "
            "Export the raw counts, or use --no-attenuation."
        )
    field, tissue = geometry.grid(), np.argwhere(np.asarray(mu.values) > TISSUE_PER_CM)
    tissue = tissue[:: 1 + len(tissue) // 10**5]
    offsets = field.to_indices(mu.grid.to_world(tissue)) - (np.array(field.shape) - 1) / 2
    seen = offsets[np.all(np.abs(offsets[:, 2:]) <= geometry.rows / 2, axis=1)]
    beyond = np.hypot(seen[:, 0], seen[:, 1]) * geometry.bin_size > max(geometry.radii)
    if beyond.sum() > _MOST_BEYOND_ORBIT * beyond.size:
        raise InputError(
            f"The orbit, of radius {max(geometry.radii):g} mm, is inside the body. If the file's radius is "
            "in cm, give it in mm with --radius."
        )
    if scan.is_orientation_assumed:
        require_orientation_fits(np.asarray(scan.counts), geometry, mu)


def pet_blur(blur: Collimator) -> float:
    if blur.slope:
        raise InputError("A PET scanner's blur does not grow with distance. Give --psf 0,SIGMA_MM.")
    return math.hypot(blur.sigma0, blur.intrinsic)
