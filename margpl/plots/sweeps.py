"""A sweep's table as curves and maps."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, StrMethodFormatter

from margpl.plots.style import METHOD_COLOURS, new_figure

Rows = Sequence[Mapping[str, Any]]
AXIS_LABELS = {
    "mri_noise": "MRI noise / edge contrast",
    "boundary_sd": "boundary error (emission voxels)",
    "registration_sd": "registration error (mm)",
    "counts": "counts",
    "knots": "knots",
    "weights": "weights",
}


def _varied(rows: Rows) -> list[str]:
    axes = [*AXIS_LABELS, *(name for name in rows[0] if name.startswith("prior_"))]
    return [axis for axis in axes if len({row[axis] for row in rows}) > 1]


def _text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _grouped(rows: Rows, axes: Sequence[str]) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        parts = (
            row[axis] if axis == "method" else f"{AXIS_LABELS.get(axis, axis)}: {_text(row[axis])}"
            for axis in axes
        )
        groups["\n".join(parts)].append(row)
    return dict(groups)


def _panels(count: int, columns: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    figure = new_figure(math.ceil(count / columns), columns, (3.9 if columns > 1 else 5.5, 3.6))
    for spare in figure.axes[count:]:
        spare.remove()
    return figure, list(figure.axes)


def bias_variance_figure(rows: Rows, columns: int = 4) -> Figure:
    """For each condition, each method's bias against its standard deviation as β grows."""
    panels = _grouped(rows, _varied(rows)[::-1])
    figure, all_axes = _panels(len(panels), columns)
    for axes, (title, panel) in zip(all_axes, panels.items(), strict=True):
        axes.axhline(0, color="0.85", linewidth=0.8)
        for method, curve in _grouped(panel, ["method"]).items():
            ordered = sorted(curve, key=lambda row: row["beta"])
            x, y, x_se, y_se = (
                100 * np.array([row[key] for row in ordered]) for key in ("sd", "bias", "sd_se", "bias_se")
            )
            colour = METHOD_COLOURS[method]
            axes.errorbar(x, y, y_se, x_se, marker=".", color=colour, elinewidth=0.4, label=method)
            axes.plot(x[0], y[0], "o", color=colour, markerfacecolor="white", zorder=3)
        axes.set(xlabel="standard deviation of the uptake (%)", ylabel="bias of the uptake (%)")
        axes.set_title(title, fontsize="medium")
    low, high = (extreme(row["beta"] for row in rows) for extreme in (min, max))
    span = _text(low) if low == high else f"from {low:g} (open circle) to {high:g}"
    figure.suptitle(f"Relative β {span}\nBars: one standard error")
    figure.legend(
        *all_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def rmse_map_figure(rows: Rows) -> Figure:
    """For each method, the uptake's RMS error over β and the first source of noise that was varied."""
    varied = _varied(rows)
    noise = varied[0] if varied else "counts"
    panels = _grouped(rows, ["method", *varied[1:]])
    figure, all_axes = _panels(len(panels), columns=4)
    betas, levels = (sorted({row[axis] for row in rows}) for axis in ("beta", noise))
    errors = 100 * np.array([row["rmse"] for row in rows])
    errors = errors[(errors > 0) & np.isfinite(errors)]
    scale = LogNorm(min(errors, default=1) / 1.05, max(errors, default=1) * 1.05)
    for axes, (title, panel) in zip(all_axes, panels.items(), strict=True):
        values = np.full((len(levels), len(betas)), np.nan)
        for row in panel:
            y, x = levels.index(row[noise]), betas.index(row["beta"])
            values[y, x] = 100 * row["rmse"]
            text = f"{values[y, x]:.{values[y, x] < 10:d}f}" + ("*" if row["not_converged"] else "")
            colour = "white" if scale(values[y, x]) < 0.6 else "black"
            axes.text(x, y, text, ha="center", va="center", fontsize=min(9, 64 / len(betas)), color=colour)
        drawn = axes.imshow(values, norm=scale, origin="lower", aspect="auto")
        axes.set_xticks(range(len(betas)), map(_text, betas), rotation=45)
        axes.set_yticks(range(len(levels)), map(_text, levels))
        axes.set(xlabel="relative β", ylabel=AXIS_LABELS.get(noise, noise))
        axes.set_title(title, fontsize="medium")
    ticks, labels = LogLocator(subs=(1, 2, 5)), StrMethodFormatter("{x:g}")
    figure.colorbar(
        drawn, ax=all_axes, label="RMS error of the uptake (%)", ticks=ticks, format=labels
    ).minorticks_off()
    if any(row["not_converged"] for row in rows):
        figure.suptitle("* Some runs did not converge")
    return figure
