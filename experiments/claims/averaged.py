"""Claim 5: `averaged` against `plugin`, `ideal` and `uniform`, as bias against standard deviation."""

import jax
import numpy as np
from matplotlib.figure import Figure

import margpl as mp
from experiments.claims.plugin import BETAS, METHODS
from experiments.common import Run, best_beta_rows
from margpl.penalties.schemes import SCHEMES
from margpl.plots.images import show_slice
from margpl.plots.style import new_figure
from margpl.plots.sweeps import bias_variance_figure
from margpl.simulation.experiment import simulate_boundary
from margpl.simulation.noise import noisy_counts
from margpl.sweeps.table import tabulate

AXES = {"mri_noise": (0.1, 0.5, 1.0, 2.0), "boundary_sd": (0.0, 0.5, 1.0, 2.0)}
WEIGHTS = ("binary", "dilated")
EXAMPLE_BETA, EXAMPLE_SD = 0.1, 1.0


def main(run: Run) -> None:
    best = []
    for axis in run.size(list(AXES), ["boundary_sd"]):
        runs = run.sweep(
            realisations=32,
            methods=METHODS,
            weights=WEIGHTS,
            beta=run.size(BETAS, BETAS[3:5]),
            **{axis: AXES[axis]},
        )
        rows = tabulate(runs)
        run.table(f"averaged_{axis}", rows)
        run.figure(f"averaged_{axis}", bias_variance_figure(rows))
        best += best_beta_rows(runs)
    run.table("averaged", best)
    run.figure("averaged_examples", examples(run))


def examples(run: Run) -> Figure:
    """For one realisation, each method's weights near the region, and its image."""
    scene, grid, counts = run.scene, run.scene.projector.grid, 1e5
    scan_key, boundary_key = jax.random.split(jax.random.key(run.seed))
    problem = mp.Problem.of(noisy_counts(scan_key, counts * scene.projections), scene.projector)
    found = simulate_boundary(boundary_key, scene, mp.Conditions(0.0, boundary_sd=EXAMPLE_SD))
    figure = new_figure(4, 4, (2.7, 2.5), sharex=True, sharey=True)
    panels = np.reshape(figure.axes, (2, 2, 4))
    centre, top = np.asarray(scene.outline.centre), 1.25 * float(counts * scene.true_mean)
    for (weight_panels, image_panels), name in zip(panels, WEIGHTS, strict=True):
        maps = {
            "ideal": mp.plugin_weights(mp.Boundary.exact(scene.outline), grid, SCHEMES[name]),
            "uniform": mp.uniform_weights(grid),
            "plugin": mp.plugin_weights(found, grid, SCHEMES[name]),
            "averaged": mp.average_weights(found, grid, SCHEMES[name]),
        }
        for above, below, (method, weights) in zip(weight_panels, image_panels, maps.items(), strict=True):
            penalty = mp.Quadratic(weights, problem.start.absolute_beta(EXAMPLE_BETA))
            image = mp.reconstruct(problem.counts, scene.projector, penalty, start=problem.start).image
            shown = (
                show_slice(
                    above, mp.Image(weights.values.min(axis=0), grid), centre, cmap="gray", limits=(0, 1)
                ),
                show_slice(below, mp.Image(image, grid), centre, limits=(0, top)),
            )
            above.set_title(method if method == "uniform" else f"{method}, {name}")
        figure.colorbar(shown[0], ax=weight_panels, label="least weight of a pixel")
        figure.colorbar(shown[1], ax=image_panels, label="activity (counts per view)")
    reach = 2 * float(scene.outline.coefficients.mean())
    for axes in panels.flat:
        axes.set(xlim=(centre[0] - reach, centre[0] + reach), ylim=(centre[1] - reach, centre[1] + reach))
        axes.label_outer()
    figure.suptitle(f"Boundary error {EXAMPLE_SD:g} emission pixel, relative β {EXAMPLE_BETA:g}")
    return figure
