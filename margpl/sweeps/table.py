"""The figures in a sweep's tables, with their Monte Carlo standard errors."""

import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

Row = dict[str, Any]
Samples = Float[np.ndarray, " realisation"]
Two = Float[np.ndarray, "2 realisation"]


def mean_and_error(samples: Samples) -> tuple[float, float]:
    spread = np.std(samples, ddof=1, dtype=float) if len(samples) > 1 else math.nan
    return float(np.mean(samples, dtype=float)), float(spread / math.sqrt(len(samples)))


def rms_and_error(samples: Samples) -> tuple[float, float]:
    """The error is by the delta method, and does not assume that the samples are normal."""
    square, error = mean_and_error(np.square(samples, dtype=float))
    return math.sqrt(square), error / (2 * math.sqrt(square)) if square else 0.0


def _bias_and_spread(errors: Samples, prefix: str = "") -> dict[str, tuple[float, float]]:
    unbiased = math.sqrt(len(errors) / (len(errors) - 1)) if len(errors) > 1 else math.nan
    return {
        f"{prefix}bias": mean_and_error(errors),
        f"{prefix}sd": rms_and_error((errors - errors.mean()) * unbiased),
        f"{prefix}rmse": rms_and_error(errors),
    }


def summarize(metrics: dict[str, Samples]) -> Row:
    """One cell's figures. Every run counts, whether or not it converged and its boundary was found."""
    others, row = dict(metrics), Row(realisations=len(metrics["uptake_error"]))
    figures = _bias_and_spread(others.pop("uptake_error")) | {
        "image_rmse": rms_and_error(others.pop("image_error"))
    }
    if "true_region_error" in others:
        figures |= _bias_and_spread(others.pop("true_region_error"), "true_region_")
    if "boundary_error" in others:
        figures["boundary_rmse"] = rms_and_error(others.pop("boundary_error"))
        row["failed_fits"] = int(np.sum(others.pop("fit_failed")))
    row["not_converged"] = int(np.sum(~others.pop("converged")))
    if "half_width" in others:  # A withheld interval is a miss, and has no width.
        widths = others["half_width"]
        others["half_width"] = widths if np.isnan(widths).all() else widths[~np.isnan(widths)]
    figures |= {name: (float(np.mean(values)), mean_and_error(values)[1]) for name, values in others.items()}
    row |= {name: value for name, (value, _) in figures.items()}
    return row | {f"{name}_se": error for name, (_, error) in figures.items()}


def predictions(
    uptake_error: Float[np.ndarray, " node"],
    counting_variance: Float[np.ndarray, " node"],
    converged: Bool[np.ndarray, " node"],
) -> Row:
    """From noise-free runs at the nodes of the boundary's error."""
    bias, of_boundary = float(uptake_error.mean()), float(uptake_error.std())
    sd = math.hypot(of_boundary, math.sqrt(counting_variance.mean()))
    found = {"bias": bias, "sd": sd, "rmse": math.hypot(bias, sd), "boundary_share": (of_boundary / sd) ** 2}
    return {f"predicted_{name}": value if converged.all() else math.nan for name, value in found.items()}


def at_best_beta(errors: Float[np.ndarray, "realisation beta"]) -> Samples:
    """Each half of the realisations chooses β for the other, so that the choice flatters no method."""
    even, odd = errors[::2], errors[1::2]
    return np.concatenate(
        [own[:, np.mean(other**2, axis=0).argmin()] for own, other in [(even, odd), (odd, even)]]
    )


def paired_differences(uptake_errors: Two, image_errors: Two) -> Row:
    """The first method's figures less the second's. The t-tests of an RMS are on the squares."""
    row, count = Row(realisations=uptake_errors.shape[1]), uptake_errors.shape[1]
    for name, errors, power in [
        ("bias", uptake_errors, 1),
        ("rmse", uptake_errors, 2),
        ("image_rmse", image_errors, 2),
    ]:
        terms = errors.astype(float) ** power
        figures = terms.mean(axis=1) ** (1 / power)
        slopes = 1 / (power * figures[:, None] ** (power - 1))
        mean, error = mean_and_error(np.subtract(*terms))
        row |= {
            f"{name}_difference": float(np.subtract(*figures)),
            f"{name}_difference_se": mean_and_error(np.subtract(*(slopes * terms)))[1],
            f"{name}_p": float(2 * special.stdtr(count - 1, -abs(mean) / error))
            if error
            else float(mean == 0),
        }
    return row
