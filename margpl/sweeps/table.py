"""From a sweep's runs to a tidy table, with Monte Carlo standard errors."""

import itertools
import math
from typing import Any

import numpy as np
from jaxtyping import Float

from margpl.methods.table import METHODS
from margpl.sweeps.config import Sweep
from margpl.sweeps.devices import failing_together
from margpl.sweeps.runs import Runs, run_sweep
from margpl.sweeps.size import require_sweep_fits

Row = dict[str, Any]
Samples = Float[np.ndarray, " realisation"]
FIRST_COLUMNS = ("method", "beta", "mri_noise", "counts", "realisations", "bias", "sd", "rmse", "image_rmse")


def mean_and_error(samples: Samples) -> tuple[float, float]:
    spread = np.std(samples, ddof=1, dtype=float) if len(samples) > 1 else math.nan
    return float(np.mean(samples, dtype=float)), float(spread / math.sqrt(len(samples)))


def rms_and_error(samples: Samples) -> tuple[float, float]:
    """The error is by the delta method, and does not assume that the samples are normal."""
    square, error = mean_and_error(np.square(samples, dtype=float))
    return math.sqrt(square), error / (2 * math.sqrt(square)) if square else 0.0


def summarize(metrics: dict[str, Samples]) -> Row:
    """One cell's figures. Every run counts, whether or not it converged."""
    others = dict(metrics)
    errors, count = others.pop("uptake_error"), len(metrics["uptake_error"])
    unbiased = math.sqrt(count / (count - 1)) if count > 1 else math.nan
    figures = {
        "bias": mean_and_error(errors),
        "sd": rms_and_error((errors - errors.mean()) * unbiased),
        "rmse": rms_and_error(errors),
        "image_rmse": rms_and_error(others.pop("image_error")),
    }
    row: Row = {"realisations": count} | {name: value for name, (value, _) in figures.items()}
    row |= {f"{name}_se": error for name, (_, error) in figures.items()}
    row["not_converged"] = int(np.sum(~others.pop("converged")))
    if "half_width" in others:  # A withheld interval is a miss, and has no width.
        widths = others["half_width"]
        others["half_width"] = widths if np.isnan(widths).all() else widths[~np.isnan(widths)]
    return row | {name: float(np.mean(values)) for name, values in others.items()}


def tabulate(runs: Runs) -> list[Row]:
    rows = []
    for setting, metrics in zip(runs.settings, runs.metrics, strict=True):
        for (c, cell), (b, beta) in itertools.product(
            enumerate(runs.config.cells()), enumerate(runs.config.beta or ["auto"])
        ):
            row = (
                dict.fromkeys((*FIRST_COLUMNS, "boundary_sd", "registration_sd"))
                | setting
                | cell
                | {"beta": beta}
            )
            row |= summarize({name: values[c, :, b] for name, values in sorted(metrics.items())})
            if setting["method"] in METHODS and not METHODS[setting["method"]].has_beta:
                row["not_converged"] = None  # It is stopped early on purpose.
            rows.append(row)
    return rows


def sweep(config: Sweep, **options: Any) -> list[Row]:
    """Run a sweep, and return a row for each cell: ready for `pandas.DataFrame`.

    `bias`, `sd` and `rmse` are those of the region's mean, as fractions of the truth. Processes other than
    the first get no rows. The options are `phantom`, a `checkpoint` folder from which to resume,
    `overwrite` and `progress`, as in `run_sweep`.
    """
    with failing_together():
        require_sweep_fits(config, options.get("phantom"))
    runs = run_sweep(config, **options)
    return [] if runs is None else tabulate(runs)
