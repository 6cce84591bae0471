"""Predicted standard deviations against Monte Carlo, inside and beyond the range where they should hold."""

from experiments.common import Run, select
from margpl.plots import bias_variance_figure

METHODS = ("uniform", "plugin", "averaged")
BETAS = (0.003, 0.03, 0.3, 3.0)
CONDITIONS = (
    {"mri_noise": (0.1, 0.5, 1.0)},
    {"boundary_sd": 0.5, "registration_sd": 2.0},
)


def main(run: Run) -> None:
    rows = [
        row | {"predicted_over_simulated": row["predicted_sd"] / row["sd"]}
        for axes in CONDITIONS
        for row in run.sweep(
            realisations=300, methods=METHODS, beta=BETAS, predict=True, tolerance=0.01, **axes
        ).table()
    ]
    run.table("prediction", rows)


def draw(run: Run) -> None:
    run.figure("prediction", bias_variance_figure(select(run.rows("prediction"), boundary_sd=None)))
