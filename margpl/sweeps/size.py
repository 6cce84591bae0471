"""What a sweep will take, judged before its phantom is made."""

import math

from margpl.io.images import read_image
from margpl.io.limits import dimensions, require_memory
from margpl.io.scans.model_size import model_bytes, require_resamplable
from margpl.simulation.phantoms import Phantom
from margpl.simulation.scene import FINENESS
from margpl.sweeps.config import Sweep

# For each voxel of the simulation's grid: the points at which a built-in phantom is drawn, or the images.
_BYTES_TO_DRAW, _BYTES_TO_RESAMPLE = 400, 60
# For one method at one β: about eight figures, in their batch and again in the table.
_BYTES_PER_RESULT = 2 * 8 * 4


def require_sweep_fits(config: Sweep, phantom: Phantom | None = None) -> None:
    file = config.phantom.activity
    activity = phantom.activity if phantom else file and read_image(file)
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
        require_resamplable("phantom", activity.grid, fine)
    runs = len(config.cells()) * config.realisations
    require_memory(
        _BYTES_PER_RESULT * runs * len(config.settings(grid.ndim)) * len(config.beta or [None]),
        f"The results of {runs:,} simulated studies",
        "Ask for fewer realisations.",
    )
