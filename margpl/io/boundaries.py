"""Boundaries as JSON: their sizes for people, and the whole posterior for reuse."""

import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from margpl.boundary.level_set import RIGID_PARAMETERS, Boundary
from margpl.boundary.regions import region_sizes
from margpl.boundary.spline import Spline
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.io.outputs import write_json

FORMAT_VERSION = 1


def write_boundary(path: str | Path, boundary: Boundary, grid: Grid) -> None:
    """The top level sums up all the regions. `grid` gives a 2D region its thickness."""
    sizes = jax.device_get(region_sizes(boundary, grid))
    regions = [
        {name: values[index] for name, values in sizes._asdict().items()}
        | {"centre_mm": spline.centre, "coefficients_mm": spline.coefficients}
        for index, spline in enumerate(boundary.splines)
    ]
    summary = {
        "format_version": FORMAT_VERSION,
        "volume_ml": sizes.volume_ml.sum(),
        "volume_sd_ml": np.linalg.norm(sizes.volume_sd_ml),
        "radial_sd_mm": np.sqrt(np.mean(sizes.radial_sd_mm**2)),
    }
    write_json(Path(path), summary | {"regions": regions, "factor": boundary.factor})


def read_boundary(path: str | Path) -> Boundary:
    """The posterior that `write_boundary`, or `margpl boundary`, saved."""
    try:
        saved: Any = json.loads(Path(path).read_bytes())
        version = saved["format_version"]
        splines = tuple(
            Spline(jnp.array(region["centre_mm"], float), jnp.array(region["coefficients_mm"], float))
            for region in saved["regions"]
        )
        factor = jnp.array(saved["factor"], float)
        parameters = sum(spline.knots for spline in splines) + RIGID_PARAMETERS[splines[0].ndim]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path}: this is not a whole boundary file of margpl ({error!r}).") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{path}: its format version is {version}, and this margpl reads {FORMAT_VERSION}.")
    if factor.ndim != 2 or len(factor) != parameters:
        raise InputError(f"{path}: its 'factor' must have {parameters} rows, one for each parameter.")
    return Boundary(splines, factor)
