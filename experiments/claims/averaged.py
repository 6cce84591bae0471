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
        run.table(f"averaged_{axis}", runs.table())
        best += best_beta_rows(runs)
    run.table("averaged", best)
    keep_examples(run)


def keep_examples(run: Run) -> None:
    """For one realisation, each method's least weight in each pixel, and its image."""
    scene, grid, counts = run.scene, run.scene.projector.grid, 1e5
    scan_key, boundary_key = jax.random.split(jax.random.key(run.seed))
    problem = mp.Problem.of(noisy_counts(scan_key, counts * scene.projections), scene.projector)
    found, arrays = simulate_boundary(boundary_key, scene, mp.Conditions(boundary_sd=EXAMPLE_SD)), []
    for scheme in map(SCHEMES.get, WEIGHTS):
        for weights in (  # In the order of METHODS.
            mp.plugin_weights(mp.Boundary.exact(scene.outline), grid, scheme),
            mp.uniform_weights(grid),
            mp.plugin_weights(found, grid, scheme),
            mp.average_weights(found, grid, scheme),
        ):
            penalty = mp.Quadratic(weights, problem.start.absolute_beta(EXAMPLE_BETA))
            image = mp.reconstruct(problem.counts, scene.projector, penalty, start=problem.start).image
            arrays.append([weights.values.min(axis=0), image])
    run.keep(
        "averaged_examples",
        weights_and_images=np.reshape(arrays, (len(WEIGHTS), len(METHODS), 2, *grid.shape)),
        affine=grid.affine,
        centre=scene.outline.centre,
        radius=scene.outline.coefficients.mean(),
        true_mean=counts * scene.true_mean,
    )


def draw(run: Run) -> None:
    for name in filter(run.has_table, (f"averaged_{axis}" for axis in AXES)):
        run.figure(name, bias_variance_figure(run.rows(name)))
    run.figure("averaged_examples", examples_figure(**run.kept("averaged_examples")))


def examples_figure(
    weights_and_images: np.ndarray, affine: np.ndarray, centre: np.ndarray, radius: float, true_mean: float
) -> Figure:
    figure = new_figure(4, 4, (2.7, 2.5), sharex=True, sharey=True)
    panels, grid = (
        np.reshape(figure.axes, (2, 2, 4)),
        mp.Grid.from_affine(weights_and_images.shape[3:], affine),
    )
    for (weight_panels, image_panels), name, arrays in zip(panels, WEIGHTS, weights_and_images, strict=True):
        for above, below, method, (weights, image) in zip(
            weight_panels, image_panels, METHODS, arrays, strict=True
        ):
            shown = (
                show_slice(above, mp.Image(weights, grid), centre, cmap="gray", limits=(0, 1)),
                show_slice(below, mp.Image(image, grid), centre, limits=(0, 1.25 * true_mean)),
            )
            above.set_title(method if method == "uniform" else f"{method}, {name}")
        figure.colorbar(shown[0], ax=weight_panels, label="least weight of a pixel")
        figure.colorbar(shown[1], ax=image_panels, label="activity (counts per view)")
    for axes in panels.flat:
        axes.set(xlim=centre[0] + radius * np.array([-2, 2]), ylim=centre[1] + radius * np.array([-2, 2]))
        axes.label_outer()
    figure.suptitle(f"Boundary error {EXAMPLE_SD:g} emission pixel, relative β {EXAMPLE_BETA:g}")
    return figure
