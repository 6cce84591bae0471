"""A reconstruction's numbers as rows, and in words."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from margpl.intervals import SOURCES, Interval
from margpl.methods.problem import Estimate
from margpl.reports.study import Study

LIMITS = ("mean_low", "mean_high", "total_low", "total_high")
LEAST_SHARE_IN_FIELD = 0.9
LEAST_COUNTS = 50  # With fewer, the errors are far from Gaussian.
INTERVALS = "95% limits: mean {mean_low:.4g} to {mean_high:.4g}, total {total_low:.4g} to {total_high:.4g}."


def _shares(interval: Interval) -> dict[str, Any]:
    return {
        f"share_{source}": share for source, share in zip(SOURCES, np.asarray(interval.shares), strict=False)
    }


def in_ras(shift: Iterable[float]) -> str:
    return "(" + ", ".join(f"{mm:+.1f}" for mm in shift) + ") mm in RAS"


def _why_no_interval(estimate: Estimate, region: int) -> str | None:
    assert estimate.uptake is not None
    seen = estimate.uptake.share_in_field[region]
    if seen < LEAST_SHARE_IN_FIELD:
        return f"No interval: the scan sees only {seen:.0%} of the region. The rest is taken to be like it."
    if estimate.uncertainty is None:
        return "No interval: this method cannot tell its bias from blur and boundary error. Use 'refined'."
    if np.any(missed := estimate.diagnostics["missed_shifts_mm"][region]):
        return (
            "No interval: THE REGION SEEMS TO MISS ITS ACTIVITY. Its shape stands out far more if moved by "
            f"{in_ras(missed)}. Correct the registration, and run again."
        )
    if estimate.diagnostics["region_counts"][region] < LEAST_COUNTS:
        return f"No interval: fewer than {LEAST_COUNTS} counts come from the region."
    return None if estimate.reconstruction.converged else "No interval: the solver did not converge."


def uptake_rows(estimate: Estimate, names: Sequence[str]) -> list[dict[str, Any]]:
    rows = []
    for region, (volume, mean, total, plain, _) in enumerate(
        zip(*jax.device_get(estimate.uptake or ()), strict=True)
    ):
        row = {"region": names[region], "volume_ml": volume, "mean": mean, "total": total} | dict.fromkeys(
            LIMITS
        )
        row |= {"plain_mean": plain}
        if (reason := _why_no_interval(estimate, region)) or estimate.uncertainty is None:
            rows.append(row | {"note": reason})
            continue
        of_mean, of_total = estimate.uncertainty.mean(region), estimate.uncertainty.total(region)
        limits = dict(zip(LIMITS, (of_mean.low, of_mean.high, of_total.low, of_total.high), strict=True))
        rows.append(row | limits | _shares(of_mean))
    return rows


def ratio_rows(estimate: Estimate, names: Sequence[str]) -> list[dict[str, Any]]:
    """Each region's mean over its own background's, and over each other region's, where that is not zero."""
    if estimate.uncertainty is None or estimate.uptake is None:
        return []
    regions, rows = [r for r in range(len(estimate.uptake.mean)) if not _why_no_interval(estimate, r)], []
    for region, other in itertools.product(regions, [None, *regions]):
        ratio = estimate.uncertainty.ratio(region, other)
        if other != region and 0 <= ratio.value < np.inf:
            pair = {"region": names[region], "reference": "background" if other is None else names[other]}
            rows.append(
                pair
                | {"ratio": ratio.value, "ratio_low": ratio.low, "ratio_high": ratio.high}
                | _shares(ratio)
            )
    return rows


def anatomy_check(estimate: Estimate) -> list[str]:
    """What the scan says of the anatomy's position, if the method asked."""
    if estimate.uncertainty is None or estimate.uptake is None or not estimate.reconstruction.converged:
        return []
    if np.any(estimate.diagnostics["missed_shifts_mm"]):
        return ["THE ANATOMY AND THE SCAN DISAGREE: see the regions' notes."]
    steps = [estimate.uncertainty.ratio(region) for region in range(len(estimate.uptake.mean))]
    if all(step.low < 1 < step.high for step in steps):
        return ["The scan shows no clear step at the boundary, so it cannot check the anatomy's position."]
    shift = in_ras(estimate.diagnostics["anatomy_shift_mm"])
    if not estimate.diagnostics["anatomy_disagrees"]:
        return [f"The scan moves the anatomy by {shift}, which its stated error allows."]
    return [
        f"THE ANATOMY AND THE SCAN DISAGREE: the scan moves it by {shift}, more than its stated "
        "error allows. The estimate takes the position from the scan. Check the registration and the region."
    ]


def status(study: Study) -> str:
    beta, result = study.estimate.beta, study.estimate.reconstruction
    if beta is None:
        return f"{study.method}, stopped after {float(result.passes):g} passes"
    outcome = "converged in" if result.converged else "NOT CONVERGED after"
    return f"{study.method}, relative β {float(beta):.3g}, {outcome} {float(result.passes):g} passes"


def summary(study: Study) -> str:
    lines = [status(study), *anatomy_check(study.estimate)]
    of_mean, of_total = (" Bq/mL", " Bq") if study.units == "Bq/mL" else ("", "")
    for row in uptake_rows(study.estimate, study.names):
        lines.append(
            f"region {row['region']}: {row['volume_ml']:.4g} mL, "
            f"mean {row['mean']:.4g}{of_mean}, total {row['total']:.4g}{of_total}"
        )
        shares = ", ".join(
            f"{source} {row[key]:.0%}" for source in SOURCES if (key := f"share_{source}") in row
        )
        lines.append("  " + (row.get("note") or f"{INTERVALS.format_map(row)} Variance: {shares}."))
    return "\n".join(lines)
