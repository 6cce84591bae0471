"""Claim 1: both boundary estimators are nearly unbiased, and near the Cramér-Rao bound at low noise."""

import jax
import jax.numpy as jnp
import numpy as np

import margpl as mp
from experiments.common import Run, curve, select, with_error
from margpl.boundary.spline import DEFAULT_KNOTS, crossing, dense_directions
from margpl.mri.inputs import ESTIMATORS
from margpl.plots.style import new_figure
from margpl.simulation.experiment import simulate_boundary
from margpl.sweeps.table import mean_and_error, rms_and_error

NOISES = (0.02, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0)
COLOURS = {"spline": "#332288", "canny": "#44AA99", "marr-hildreth": "#882255"}


def main(run: Run) -> None:
    scene, directions = run.scene, dense_directions(2)
    truth = mp.Spline.through(scene.outline.centre, scene.outline.radius, DEFAULT_KNOTS[2])
    points, pixel = scene.outline.outline(), scene.anatomy.grid.voxel_size
    cosines = crossing(truth.rays(points), truth.coefficients).cosine
    band = mp.paper.band_around(scene.anatomy, truth)
    model = mp.paper.fit_model(band, truth.coefficients)

    def radial_errors(key: jax.Array, noise: float, estimator: str) -> jax.Array:
        boundary = simulate_boundary(key, scene, mp.Conditions(0.0, mri_noise=noise), estimator=estimator)
        return boundary.shapes[0].distance(points) / cosines / pixel

    simulate = jax.jit(jax.vmap(radial_errors, (0, None, None)), static_argnums=2)
    rows = []
    for estimator in run.size(ESTIMATORS, ESTIMATORS[:1]):
        for noise in run.size(NOISES, NOISES[2:4]):
            errors = np.asarray(simulate(run.keys(300), noise, estimator))
            information = mp.paper.expected_information(model._replace(log_noise=jnp.log(noise)), band)
            bound = float(jnp.sqrt(jnp.mean(mp.paper.cramer_rao_bound(information, directions) ** 2))) / pixel
            spread = np.sqrt(np.mean((errors - errors.mean(axis=0)) ** 2, axis=1))
            rows.append(
                {"estimator": estimator, "mri_noise": noise, "bound_pixels": bound}
                | with_error("bias_pixels", mean_and_error(errors.mean(axis=1)))
                | {"rms_local_bias_pixels": np.sqrt(np.mean(errors.mean(axis=0) ** 2))}
                | with_error("sd_over_bound", rms_and_error(spread / bound))
            )
    run.table("estimators", rows)


def draw(run: Run) -> None:
    rows, figure = run.rows("estimators"), new_figure(1, 2, (4.2, 3.4))
    panels = {
        "bias_pixels": ("mean bias of the radius (MRI pixels)", 0),
        "sd_over_bound": ("SD / Cramér-Rao bound", 1),
    }
    for axes, (column, (label, ideal)) in zip(figure.axes, panels.items(), strict=True):
        axes.axhline(ideal, color="0.8")
        axes.axvline(0.15, color="0.8", linestyle="dashed")
        for estimator, colour in COLOURS.items():
            curve(axes, select(rows, estimator=estimator), "mri_noise", column, color=colour, label=estimator)
        axes.set(xscale="log", xlabel="MRI noise / edge contrast (dashed: 15%)", ylabel=label)
    figure.axes[0].legend(frameon=False)
    run.figure("estimators", figure)
