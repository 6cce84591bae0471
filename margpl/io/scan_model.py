"""The system model of a scan that was read from a file."""

import math

from jaxtyping import Array, Float

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.calibration import view_factors
from margpl.io.scan import Scan
from margpl.projectors.attenuation import TISSUE_PER_CM
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.projector import Projector
from margpl.projectors.scaled import scaled_projector
from margpl.projectors.spect import spect_projector, width_to_hold


def scan_projector(
    scan: Scan,
    *,
    mu: Image | None,
    blur: Collimator,
    norm: Float[Array, "view *bins"] | None = None,
    width: int | None = None,
    voxel: float | None = None,
) -> Projector:
    """`spect_projector` or `pet_projector`, with each view's duration and decay.

    Args:
        blur: For PET it has no slope.
        norm: Each bin's efficiency, which multiplies its expected counts.
        width: Voxels across the image. Default: enough for the detector, and for the tissue in `mu`.
        voxel: For PET, the voxels' width in mm. Default: that of a bin.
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
    if isinstance(geometry, PetGeometry):
        return pet_projector(
            geometry, mu=mu, norm=norm, blur=pet_blur(blur), grid=geometry.grid(width, voxel)
        )
    if voxel is not None:
        raise InputError("A SPECT image has the detector's pixel size. --voxel is for PET.")
    if width is None and mu is not None:
        width = width_to_hold(geometry, Image(mu.values > TISSUE_PER_CM, mu.grid))
    projector = spect_projector(geometry, mu=mu, collimator=blur, width=width, exposures=view_factors(scan))
    return projector if norm is None else scaled_projector(projector, norm)


def pet_blur(blur: Collimator) -> float:
    if blur.slope:
        raise InputError("A PET scanner's blur does not grow with distance. Give --psf 0,SIGMA_MM.")
    return math.hypot(blur.sigma0, blur.intrinsic)
