"""Boundaries as JSON: their sizes for people, and the whole posterior for reuse."""

import base64
import io
import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.boundary.mask import Mask
from margpl.boundary.regions import region_sizes
from margpl.boundary.shape import Shape
from margpl.boundary.spline import Spline
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.io.results.outputs import write_json

FORMAT_VERSION = 3  # Version 2 did not say where a mask was cut, and version 1 had only splines.


def write_boundary(path: str | Path, boundary: Boundary, grid: Grid, names: Sequence[str] = ()) -> None:
    """The top level sums up all the regions. `grid` gives a 2D region its thickness."""
    sizes = jax.device_get(region_sizes(boundary, grid))
    regions = [
        {"region": names[index] if names else str(index + 1)}
        | {name: values[index] for name, values in sizes._asdict().items()}
        | _saved(shape)
        for index, shape in enumerate(boundary.shapes)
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
        if version in range(1, FORMAT_VERSION + 1):
            shapes, factor = tuple(map(_restored, saved["regions"])), jnp.array(saved["factor"], float)
            parameters = len(Boundary.exact(*shapes).factor)
    except (ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: this is not a whole boundary file of margpl ({error!r}).") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path}: its format version is {version}, and this margpl reads up to {FORMAT_VERSION}."
        )
    if factor.ndim != 2 or len(factor) != parameters:
        raise InputError(f"{path}: its 'factor' must have {parameters} rows, one for each parameter.")
    return Boundary(shapes, factor)


def read_named_boundary(path: str | Path) -> tuple[Boundary, list[str]]:
    """The saved posterior, and its regions' names."""
    boundary, regions = read_boundary(path), json.loads(Path(path).read_bytes())["regions"]
    return boundary, [str(region.get("region", index + 1)) for index, region in enumerate(regions)]


def _saved(shape: Shape) -> dict[str, Any]:
    saved: dict[str, Any] = {"centre_mm": shape.centre, "coefficients_mm": shape.coefficients}
    if isinstance(shape, Mask):
        np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **vars(shape))
        saved["mask"] = base64.b64encode(packed.getvalue()).decode()
    return saved


def _restored(region: dict[str, Any]) -> Shape:
    if "mask" not in region:
        return Spline(jnp.array(region["centre_mm"], float), jnp.array(region["coefficients_mm"], float))
    with np.load(io.BytesIO(base64.b64decode(region["mask"]))) as arrays:
        fields = {"cut": np.zeros(len(arrays["surface"]))} | dict(arrays)
    return Mask(**{name: jnp.asarray(values, float) for name, values in fields.items()})
