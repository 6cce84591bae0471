"""What a system model and its reconstruction will take, judged from their shapes alone."""

import math

import numpy as np

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.limits import dimensions, require_memory
from margpl.io.scans.scan import Geometry
from margpl.projectors.spect_geometry import SpectGeometry

WIDEST_GRID = 2048
_MOST_SAMPLES = 2**36  # Of an image that is resampled: an hour's work for one core.
# The leanest solver holds about this many single-precision copies of the image and of the data.
_BYTES_PER_VOXEL, _BYTES_PER_BIN = 4 * 12, 4 * 6
# An index and a weight for each tap of a view's rotation: four to a lattice point, and six to a voxel.
_BYTES_PER_LATTICE_POINT, _BYTES_PER_COLUMN = 8 * 4, 8 * 6
_REMEDY = "Check the pixel and voxel sizes in the files, or ask for a smaller grid."


def model_bytes(geometry: Geometry, grid: Grid) -> float:
    needed = _BYTES_PER_VOXEL * math.prod(grid.shape) + _BYTES_PER_BIN * math.prod(geometry.data_shape)
    if isinstance(geometry, SpectGeometry):
        width = grid.shape[0]
        needed += (
            len(geometry.angles)
            * width
            * (_BYTES_PER_LATTICE_POINT * geometry.bins + _BYTES_PER_COLUMN * width)
        )
    return needed


def require_resamplable(name: str, source: Grid, target: Grid) -> None:
    """Resampling takes a sample for each voxel of the source that a voxel of the target could hold."""
    if math.prod(target.shape) * (target.voxel_size / source.voxel_size) ** target.ndim > _MOST_SAMPLES:
        raise InputError(
            f"The {name} has voxels of {source.voxel_size:.3g} mm, too fine to average into the scan's "
            f"{target.voxel_size:.3g} mm. Check that its sizes are in mm, or coarsen it."
        )


def require_model_fits(geometry: Geometry, grid: Grid, mu: Image | None) -> None:
    """Refuse a model for an image on `grid` that this machine cannot hold."""
    subject = f"An image of {dimensions(grid.shape)} voxels of {grid.spacing[0]:.3g} mm"
    needed, width = model_bytes(geometry, grid), grid.shape[0]
    if mu is not None:
        require_resamplable("attenuation map", mu.grid, grid)
    if mu is not None and isinstance(geometry, SpectGeometry):
        # Tissue attenuates out to the orbit, however narrow the image is.
        reach = np.abs(mu.grid.corners() - grid.centre[: grid.ndim])[:, :2].max()
        width = max(width, math.ceil(2 * min(reach, max(geometry.radii)) / geometry.bin_size))
        needed += _BYTES_PER_VOXEL * width**2 * geometry.rows / 2
    require_memory(needed, subject, _REMEDY)
    if width > WIDEST_GRID:
        raise InputError(
            f"The model would be {width} voxels of {grid.spacing[0]:.3g} mm across, and the limit is "
            f"{WIDEST_GRID}. {_REMEDY}"
        )
