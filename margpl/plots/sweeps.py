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

from margpl.errors import InputError
from margpl.plots.style import method_colours, new_figure

Rows = Sequence[Mapping[str, Any]]
AXIS_LABELS = {
    "mri_noise": "MRI noise / edge contrast",
    "boundary_sd": "boundary error (emission voxels)",
    "registration_sd": "registration error (mm)",
    "counts": "counts",
    "overconfidence": "overconfidence",
    "knots": "knots",
    "weights": "weights",
    "diagonals": "diagonals",
    "em_iterations": "EM iterations",
}
OWN_AXES = ("parameter_", "prior_")  # These begin their columns' names.


def _as_rows(table: Any) -> Rows:
    """A list of rows or a `pandas.DataFrame`, with None for every value that is missing."""
    rows = table.to_dict("records") if hasattr(table, "to_dict") else table
    if not rows:
        raise InputError("The table has no rows to draw.")
    empty = {name: None for row in rows for name in row}
    return [empty | {name: value for name, value in row.items() if value == value} for row in rows]


def _column(rows: Rows, name: str) -> np.ndarray:
    """In per cent, and NaN where it is missing."""
    return 100 * np.array([row.get(name) for row in rows], float)


def _label(axis: str) -> str:
    return AXIS_LABELS.get(axis) or axis.partition("_")[2]


def _varied(rows: Rows) -> list[str]:
    axes = [*AXIS_LABELS, *(name for name in rows[0] if name.startswith(OWN_AXES))]
    return [axis for axis in axes if len({row.get(axis) for row in rows}) > 1]


def _text(value: object) -> str:
    """A user's name stays text, and is not read as maths."""
    return f"{value:.3g}" if isinstance(value, float) else str(value).replace("$", r"\$")


def _grouped(rows: Rows, axes: Sequence[str]) -> dict[str, Rows]:
    groups = defaultdict(list)
    for row in rows:
        parts = (
            _text(row[axis]) if axis == "method" else f"{_label(axis)}: {_text(row[axis])}" for axis in axes
        )
        groups["\n".join(parts)].append(row)
    return dict(groups)


def _panels(count: int, columns: int) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    figure = new_figure(math.ceil(count / columns), columns, (3.9 if columns > 1 else 5.5, 3.6))
    for spare in figure.axes[count:]:
        spare.remove()
    return figure, list(figure.axes)


def bias_variance_figure(table: Any, columns: int = 4, colours: Mapping[str, Any] | None = None) -> Figure:
    """For each condition of a sweep's table, each method's bias against its standard deviation as β grows.

    Where the table has predictions, they are the line, and the simulated runs are points beside it.
    """
    rows = _as_rows(table)
    panels, colour_of = (
        _grouped(rows, _varied(rows)[::-1]),
        method_colours((row["method"] for row in rows), colours),
    )
    figure, all_axes = _panels(len(panels), columns)
    lines = {}
    for axes, (title, panel) in zip(all_axes, panels.items(), strict=True):
        axes.axhline(0, color="0.85", linewidth=0.8)
        for method, curve in _grouped(panel, ["method"]).items():
            ordered, colour = sorted(curve, key=lambda row: row["beta"]), colour_of[curve[0]["method"]]
            x, y, x_se, y_se, *predicted = (
                _column(ordered, key)
                for key in ("sd", "bias", "sd_se", "bias_se", "predicted_sd", "predicted_bias")
            )
            axes.errorbar(x, y, y_se, x_se, ".", color=colour, elinewidth=0.4)
            x, y = predicted if np.isfinite(predicted[0]).any() else (x, y)
            (lines[method],) = axes.plot(x, y, color=colour)
            axes.plot(x[0], y[0], "o", color=colour, markerfacecolor="none", zorder=3)
        axes.set(xlabel="standard deviation of the uptake (%)", ylabel="bias of the uptake (%)")
        axes.set_title(title, fontsize="medium")
    low, high = (extreme(row["beta"] for row in rows) for extreme in (min, max))
    span = _text(low) if low == high else f"from {low:g} (open circle) to {high:g}"
    keys = {"predicted_sd": "Lines: predicted, for quadratic methods", "sd_se": "Bars: one standard error"}
    shown = [key for column, key in keys.items() if np.isfinite(_column(rows, column)).any()]
    figure.suptitle("\n".join([f"Relative β {span}", *shown]))
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False)
    return figure


def error_images_figure(table: Any, images: Any, row: int) -> Figure:
    """The mean, bias and standard deviation of one row of a sweep's table. In 3D, where the mean is highest.

    `images` is `Runs.images()`, or images.npz as `numpy.load` opens it.
    """
    rows, arrays = _as_rows(table), images._asdict() if hasattr(images, "_asdict") else images
    mean, bias, variance = (np.atleast_3d(arrays[name][row]) for name in ("mean", "bias", "variance"))
    plane, figure = mean.max(axis=(0, 1)).argmax(), new_figure(1, 3)
    panels = [
        ("mean", mean, "magma"),
        ("bias", bias, "RdBu_r"),
        ("standard deviation", variance**0.5, "viridis"),
    ]
    for axes, (name, values, cmap) in zip(figure.axes.copy(), panels, strict=True):
        top = np.abs(values[..., plane]).max()
        drawn = axes.imshow(
            values[..., plane].T, cmap, vmin=-top * (name == "bias"), vmax=top, origin="lower"
        )
        axes.set(title=name, xlabel="voxel i", ylabel="voxel j")
        figure.colorbar(drawn, ax=axes, shrink=0.8)
    (title,) = _grouped([rows[row]], ["method", *_varied(rows)])
    figure.suptitle(", ".join([*title.splitlines(), f"relative β {_text(rows[row]['beta'])}"]))
    return figure


def rmse_map_figure(table: Any) -> Figure:
    """For each method of a sweep's table, the uptake's RMS error over β and the first axis that was varied.

    A table with no simulated runs gives its predictions.
    """
    rows = _as_rows(table)
    column = "rmse" if np.isfinite(_column(rows, "rmse")).any() else "predicted_rmse"
    varied = _varied(rows)
    noise = varied[0] if varied else "counts"
    panels = _grouped(rows, ["method", *varied[1:]])
    figure, all_axes = _panels(len(panels), columns=4)
    betas, levels = (
        sorted({row[axis] for row in rows}, key=lambda x: (x is None, isinstance(x, str), x))
        for axis in ("beta", noise)
    )
    errors = _column(rows, column)
    errors = errors[(errors > 0) & np.isfinite(errors)]
    scale = LogNorm(min(errors, default=1) / 1.05, max(errors, default=1) * 1.05)
    for axes, (title, panel) in zip(all_axes, panels.items(), strict=True):
        values = np.full((len(levels), len(betas)), np.nan)
        for row, error in zip(panel, _column(panel, column), strict=True):
            y, x = levels.index(row[noise]), betas.index(row["beta"])
            values[y, x] = error
            text = f"{values[y, x]:.{values[y, x] < 10:d}f}" + ("*" if row.get("not_converged") else "")
            colour = "white" if scale(values[y, x]) < 0.6 else "black"
            axes.text(x, y, text, ha="center", va="center", fontsize=min(9, 64 / len(betas)), color=colour)
        drawn = axes.imshow(values, norm=scale, origin="lower", aspect="auto")
        axes.set_xticks(range(len(betas)), map(_text, betas), rotation=45)
        axes.set_yticks(range(len(levels)), map(_text, levels))
        axes.set(xlabel="relative β", ylabel=_label(noise))
        axes.set_title(title, fontsize="medium")
    ticks, labels = LogLocator(subs=(1, 2, 5)), StrMethodFormatter("{x:g}")
    figure.colorbar(
        drawn,
        ax=all_axes,
        label="predicted " * (column != "rmse") + "RMS error of the uptake (%)",
        ticks=ticks,
        format=labels,
    ).minorticks_off()
    if any(row.get("not_converged") for row in rows):
        figure.suptitle("* Some runs did not converge")
    return figure
