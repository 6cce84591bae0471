"""A reconstruction's numbers as rows, and in words."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from margpl.intervals import SOURCES, Interval
from margpl.methods.doubts import in_ras
from margpl.methods.problem import Estimate

Row = dict[str, Any]
INTERVALS = "95% limits: mean {mean_low:.4g} to {mean_high:.4g}, total {total_low:.4g} to {total_high:.4g}."
VOLUME = "Volume: {volume_low:.4g} to {volume_high:.4g} mL, drawn as {volume_drawn_ml:.4g} mL."


def _shares(interval: Interval, prefix: str = "") -> Row:
    shares = zip(SOURCES, np.asarray(interval.shares), strict=False)
    return {f"{prefix}share_{source}": share for source, share in shares}


def _limits(name: str, interval: Interval | None) -> Row:
    return {f"{name}_low": interval and interval.low, f"{name}_high": interval and interval.high}


def uptake_rows(estimate: Estimate, names: Sequence[str | int]) -> list[Row]:
    if estimate.uptake is None:
        return []
    rows, (volumes, means, totals, plain_means, _) = [], jax.device_get(estimate.uptake)
    uncertainty = jax.device_get(estimate.uncertainty)
    drawn = np.asarray(estimate.diagnostics.get("drawn_ml", volumes))
    for region, doubt in enumerate(estimate.diagnostics["doubts"]):
        trusted = None if doubt else uncertainty
        mean, total, volume = (
            trusted and getattr(trusted, name)(region) for name in ("mean", "total", "volume")
        )
        rows.append(
            {
                "region": names[region],
                "volume_ml": volumes[region],
                "mean": means[region],
                "total": totals[region],
            }
            | _limits("mean", mean)
            | _limits("total", total)
            | {"plain_mean": plain_means[region], "volume_drawn_ml": drawn[region]}
            | _limits("volume", volume)
            | (
                _shares(mean) | _shares(total, "total_")
                if mean and total
                else {"note": f"No interval. {doubt}"}
            )
        )
    return rows


def ratio_rows(estimate: Estimate, names: Sequence[str | int]) -> list[Row]:
    """Each region's mean over its own background's, and over each other region's, where that is not zero."""
    if estimate.uncertainty is None or estimate.uptake is None:
        return []
    regions, rows = [r for r, doubt in enumerate(estimate.diagnostics["doubts"]) if not doubt], []
    uncertainty = jax.device_get(estimate.uncertainty)
    for region, other in itertools.product(regions, [None, *regions]):
        ratio = uncertainty.ratio(region, other)
        if other != region and 0 <= ratio.value < np.inf:
            pair = {"region": names[region], "reference": "background" if other is None else names[other]}
            rows.append(
                pair
                | {"ratio": ratio.value, "ratio_low": ratio.low, "ratio_high": ratio.high}
                | _shares(ratio)
            )
    return rows


def named(rows: Iterable[Row], names: Sequence[str], hours: float | None = None) -> list[Row]:
    """Rows whose regions were numbered from 0, with their names, any `hours`, and Python's own floats."""

    def cell(value: Any) -> Any:
        if isinstance(value, int):
            return names[value]
        # By way of text, so that a float32 keeps its short form.
        return value if isinstance(value, str | None) else float(str(value))

    timed = {"region": None} | ({} if hours is None else {"hours": hours})
    return [timed | {column: cell(value) for column, value in row.items()} for row in rows]


def joined_rows(tables: Iterable[Sequence[Row]]) -> list[Row]:
    """One table, in which every row has every column."""
    rows = list(itertools.chain(*tables))
    empty = {column: None for row in rows for column in row}
    return [empty | row for row in rows]


def _anatomy_check(estimate: Estimate) -> list[str]:
    """What the scan says of the anatomy's position, if the method asked."""
    if estimate.uncertainty is None or estimate.uptake is None or not estimate.reconstruction.converged:
        return []
    if np.any(estimate.diagnostics["missed_shifts_mm"]):
        return ["THE ANATOMY AND THE SCAN DISAGREE: see the regions' notes."]
    if all(estimate.diagnostics["doubts"]):  # A model that does not fit may move the regions too.
        return []
    steps = [estimate.uncertainty.ratio(region) for region in range(len(estimate.uptake.mean))]
    if not any(step.low > 1 or step.high < 1 for step in steps):
        return ["The scan shows no clear step at the boundary, so it cannot check the anatomy's position."]
    shift = in_ras(estimate.diagnostics["anatomy_shift_mm"])
    if not estimate.diagnostics["anatomy_disagrees"]:
        return [f"The scan moves the anatomy by {shift}, which its stated error allows."]
    return [
        f"THE ANATOMY AND THE SCAN DISAGREE: the scan moves it by {shift}, more than its stated "
        "error allows. The estimate takes the position from the scan. Check the registration and the region."
    ]


def findings(estimate: Estimate) -> list[str]:
    """Of the checks. A misfit that costs a region its interval is in that region's note instead."""
    misfits, doubts = (estimate.diagnostics.get(name, ()) for name in ("misfits", "doubts"))
    return [*(misfit for misfit in misfits if misfit not in doubts), *_anatomy_check(estimate)]


def uptake_lines(rows: Iterable[Row], units: str) -> list[str]:
    lines, (of_mean, of_total) = [], (" Bq/mL", " Bq") if units == "Bq/mL" else ("", "")
    for row in rows:
        lines.append(
            f"region {row['region']}: {row['volume_ml']:.4g} mL, "
            f"mean {row['mean']:.4g}{of_mean}, total {row['total']:.4g}{of_total}"
        )
        if "note" in row:
            lines.append(f"  {row['note']}")
            continue
        shares = (f"{source} {row[key]:.0%}" for source in SOURCES if (key := f"share_{source}") in row)
        lines += [f"  {line.format_map(row)}" for line in (INTERVALS, VOLUME)]
        lines.append(f"  The mean's variance: {', '.join(shares)}.")
    return lines
