"""The files and the summary of a reconstruction."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.images import write_image
from margpl.io.outputs import versions, write_csv, write_json
from margpl.methods.problem import Estimate

FORMAT_VERSION = 1
RESULT_FILES = ("activity.nii.gz", "activity.png", "uptake.csv", "run.json")


def uptake_rows(estimate: Estimate) -> list[dict[str, Any]]:
    columns = {} if estimate.uptake is None else jax.device_get(estimate.uptake)._asdict()
    rows = zip(*columns.values(), strict=True)
    return [{"region": number} | dict(zip(columns, row, strict=True)) for number, row in enumerate(rows, 1)]


def region_centres(boundary: Boundary) -> dict[str, np.ndarray]:
    return {
        f"region {number}": np.asarray(spline.centre) for number, spline in enumerate(boundary.splines, 1)
    }


def write_results(
    folder: Path, method: str, estimate: Estimate, grid: Grid, record: Mapping[str, Any]
) -> None:
    result = estimate.reconstruction
    write_image(folder / "activity.nii.gz", Image(result.image, grid))
    if estimate.uptake is not None:
        write_csv(folder / "uptake.csv", uptake_rows(estimate))
    run = {
        "format_version": FORMAT_VERSION,
        "method": method,
        "beta": estimate.beta,
        "converged": result.converged,
        "passes": result.passes,
        "estimated_error": result.error,
    }
    write_json(folder / "run.json", run | estimate.diagnostics | dict(record) | {"versions": versions()})


def status(method: str, estimate: Estimate) -> str:
    result = estimate.reconstruction
    if estimate.beta is None:
        return f"{method}, stopped after {float(result.passes):g} passes"
    outcome = "converged in" if result.converged else "NOT CONVERGED after"
    return f"{method}, relative β {float(estimate.beta):.3g}, {outcome} {float(result.passes):g} passes"
