"""The study's figure, from its tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.common import select
from experiments.validation.study.scores import QUANTITIES
from experiments.validation.study.tables import COLD, HOT
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.simulation.population.study import KINDS
from margpl.sweeps.table import Row

BARS = ((HOT, "mean", "the truth"), (HOT, "total", "the truth"), (COLD, "mean", "the background"))
TRUE_IMAGE_COLOUR = "0.8"


def _colour(method: str) -> str:
    return METHOD_COLOURS.get(method, TRUE_IMAGE_COLOUR)


def _by_kind(axes: Axes, rows: Sequence[Row], column: str, **style: Any) -> None:
    if rows := [row for row in rows[::-1] if row["group"] in KINDS]:
        values, spreads = (
            100 * np.array([row[name] for row in rows], float) for name in (column, f"{column}_se")
        )
        axes.errorbar(values, [row["group"] for row in rows], xerr=spreads, **style)


def draw(errors: Sequence[Row], intervals: Sequence[Row]) -> Figure:
    figure = new_figure(2, 3, (4.6, 4.2))
    for axes, (group, quantity, unit) in zip(figure.axes, BARS, strict=False):
        key = f"{quantity}_rmse"
        for row in sorted(select(errors, group=group), key=lambda row: -row[key]):
            label = f"{row['method']} ({row['runs']})"
            axes.barh(label, 100 * row[key], xerr=100 * (row[f"{key}_se"] or 0), color=_colour(row["method"]))
        axes.set(xlabel=f"RMS error (% of {unit})", title=f"The {quantity} of {group} regions (runs)")

    for axes, quantity in zip(figure.axes[3:], QUANTITIES, strict=False):
        for method in ("physicist", "gtm", "refined"):
            rows = [row for row in select(errors, method=method) if row["group"] != COLD]
            _by_kind(axes, rows, f"{quantity}_rmse", fmt="o", color=_colour(method), label=method)
        axes.set(xlabel="RMS error (%)", title=f"The {quantity}, by kind", xlim=(0, None))
    figure.axes[3].legend()

    coverage = figure.axes[5]
    coverage.set(xlabel="95% intervals that hold (%)", title="refined", visible=bool(intervals))
    if intervals:
        for quantity, marker in zip(QUANTITIES, "os", strict=True):
            _by_kind(coverage, intervals, f"{quantity}_coverage", fmt=marker, label=quantity)
        coverage.axvline(95, color="0.8", zorder=0)
        coverage.legend()
    return figure
