"""What a sweep will take, judged before its phantom is made."""

import math
from pathlib import Path

from margpl.io.images import read_image
from margpl.io.limits import dimensions, require_memory
from margpl.io.scans.model_size import model_bytes, require_resamplable
from margpl.simulation.scene import FINENESS
from margpl.sweeps.config import Sweep
from margpl.sweeps.hessians import MOST_VOXELS

# For each voxel of the simulation's grid: the points at which a built-in phantom is drawn, or the images.
_BYTES_TO_DRAW, _BYTES_TO_RESAMPLE = 400, 60
_BYTES_PER_RESULT = 3000  # For one method at one β: its record, and its row of runs.csv.
_BYTES_PER_KEPT_VOXEL = 8  # In its record, and again in the result.


def require_sweep_fits(config: Sweep) -> None:
    activity = config.phantom.activity
    activity = read_image(activity) if isinstance(activity, Path) else activity
    if config.projector:
        grid = config.projector.grid
    else:
        geometry = config.scanner.geometry(activity.grid if activity else None)
        grid = geometry.grid(geometry.bins)
        fine = grid.refined(FINENESS)
        require_memory(
            (_BYTES_TO_RESAMPLE if activity else _BYTES_TO_DRAW) * math.prod(fine.shape)
            + model_bytes(geometry.refined(FINENESS), fine),
            f"A simulation of {dimensions(grid.shape)} voxels in {geometry.data_shape[0]} views",
            "Give the scanner a smaller size, fewer views or larger voxels.",
        )
    if activity:
        require_resamplable("phantom", activity.grid, grid.refined(FINENESS))
    runs, betas, voxels = (
        len(config.cells()) * config.realisations,
        len(config.beta or [None]),
        math.prod(grid.shape),
    )
    each = _BYTES_PER_RESULT + config.images * _BYTES_PER_KEPT_VOXEL * voxels
    require_memory(
        betas * (each * runs * len(config.settings(grid.ndim)) + 4 * voxels**2 * (voxels <= MOST_VOXELS)),
        f"The results of {runs:,} simulated studies at {betas} values of β",
        "Ask for fewer realisations or values.",
    )
