"""Claim 4: `taylor` holds only below about one pixel of uncertainty, and `averaged` holds beyond."""

import jax
import jax.numpy as jnp
import numpy as np

import margpl as mp
from experiments.claims.plugin import BETAS, BOUNDARY_SDS, draw_errors
from experiments.common import BOUNDARY_SD_LABEL, Run, best_beta_rows, curve, select, with_error
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.simulation.experiment import simulate_boundary
from margpl.sweeps.table import mean_and_error

SDS = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0)
WIDTHS = (0.25, 1.0)
METHODS = ("plugin", "taylor", "averaged")


def main(run: Run) -> None:
    scene, grid = run.scene, run.scene.projector.grid

    def weight_errors(key: jax.Array, sd: float, scheme: mp.Smooth) -> tuple[jax.Array, jax.Array]:
        boundary = simulate_boundary(key, scene, mp.Conditions(0.0, boundary_sd=sd))
        samples = run.size(20_000, 100)
        reference = mp.paper.monte_carlo_weights(
            jax.random.fold_in(key, 1), boundary, grid, scheme, samples=samples
        )
        corrected, clipped = mp.paper.taylor_weights(boundary, grid, scheme)
        found = (
            mp.plugin_weights(boundary, grid, scheme),
            corrected,
            mp.average_weights(boundary, grid, scheme),
        )
        return jnp.stack([jnp.abs(weights.values - reference.values).max() for weights in found]), clipped

    measure = jax.jit(weight_errors, static_argnums=2)
    rows = []
    for width in run.size(WIDTHS, WIDTHS[:1]):
        for sd in SDS:
            errors, clipped = zip(*(measure(key, sd, mp.Smooth(width)) for key in run.keys(6)), strict=True)
            rows += [
                {"method": method, "width": width, "boundary_sd": sd}
                | with_error("largest_error", mean_and_error(values))
                | {"share_clipped": np.mean(clipped) if method == "taylor" else None}
                for method, values in zip(METHODS, np.transpose(errors), strict=True)
            ]
    run.table("taylor_weights", rows)
    runs = run.sweep(
        methods=METHODS, weights="smooth", beta=run.size(BETAS, BETAS[3:5]), boundary_sd=BOUNDARY_SDS
    )
    run.table("taylor", best_beta_rows(runs))


def draw(run: Run) -> None:
    rows, figure = run.rows("taylor_weights"), new_figure(2, 2, (4.2, 3.4))
    for axes, width in zip(figure.axes, WIDTHS, strict=False):
        for method in METHODS:
            chosen = select(rows, method=method, width=width)
            curve(axes, chosen, "boundary_sd", "largest_error", color=METHOD_COLOURS[method])
        axes.set(
            xlabel=BOUNDARY_SD_LABEL,
            ylabel="largest error in a weight",
            title=f"sigmoid {width:g} pixel wide",
        )
    draw_errors(figure.axes[2:], run.rows("taylor"))
    run.figure("taylor", figure)
