"""Claim 3: with a good MRI `plugin` is close to `ideal`, and with a poor one it degrades."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from experiments.common import BOUNDARY_SD_LABEL, Run, best_beta_rows, curve, select
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.sweeps.table import Row

BETAS = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
BOUNDARY_SDS = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0)
METHODS = ("ideal", "uniform", "plugin", "averaged")


def draw_errors(panels: Sequence[Axes], rows: list[Row]) -> None:
    """Each method's uptake and image errors, at its best β, against the boundary's error."""
    for axes, column, label in zip(
        panels, ("rmse", "image_rmse"), ("RMS uptake error", "image RMSE"), strict=True
    ):
        for method in dict.fromkeys(row["method"] for row in rows):
            curve(
                axes,
                select(rows, method=method),
                "boundary_sd",
                column,
                100,
                color=METHOD_COLOURS[method],
                label=method,
            )
        axes.set(xlabel=BOUNDARY_SD_LABEL, ylabel=f"{label} at the best β (%)", ylim=(0, None))
    panels[0].legend(frameon=False)


def main(run: Run) -> None:
    rows = best_beta_rows(
        run.sweep(methods=METHODS, beta=run.size(BETAS, BETAS[3:5]), boundary_sd=BOUNDARY_SDS)
    )
    run.table("plugin", rows)


def draw(run: Run) -> None:
    figure = new_figure(1, 2, (4.2, 3.4))
    draw_errors(figure.axes, run.rows("plugin"))
    run.figure("plugin", figure)
