"""Whether `refined` does harm where the anatomy misleads, beside `rdp` at equal background noise."""

import dataclasses

import jax
import numpy as np
from scipy import ndimage

import margpl as mp
from experiments.common import Run, with_error
from margpl.plots.images import show_slice
from margpl.plots.style import new_figure
from margpl.simulation.metrics import Metrics, Truth, standard_metrics
from margpl.sweeps.table import Row, mean_and_error

BETAS = np.geomspace(0.001, 1, 7)
COUNTS = (5e5, 5e6)
HIDDEN_CENTRE, HIDDEN_RADIUS = np.array([32.0, 14.0, 0.0]), 10.0
LESION = mp.Lesion(size=0.14, unevenness=0.1)
GEOMETRY = mp.SpectGeometry.circular(views=48, bins=32, rows=32, bin_size=4.4, radius=150.0)


def image_and_step(estimate: mp.Estimate, truth: Truth) -> Metrics:
    step = {} if estimate.uncertainty is None else {"step": estimate.uncertainty.ratio(0).value - 1}
    return standard_metrics(estimate, truth) | {"image": estimate.reconstruction.image} | step


def phantoms(seed: int) -> dict[str, tuple[mp.Phantom, np.ndarray]]:
    """Each phantom, and the part of it that is four times the background although the MRI does not say so."""
    grid = GEOMETRY.refined(2).grid()
    points = np.asarray(grid.points())
    flat, hot = (
        dataclasses.replace(LESION, contrast=contrast, seed=seed).render(grid) for contrast in (1.0, 4.0)
    )
    hidden = np.clip(
        0.5 + (HIDDEN_RADIUS - np.linalg.norm(points - HIDDEN_CENTRE, axis=-1)) / grid.voxel_size, 0, 1
    )
    half = flat.region.values * (points[..., 1] > np.average(points[..., 1], weights=flat.region.values))

    def with_extra(phantom: mp.Phantom, where: np.ndarray) -> tuple[mp.Phantom, np.ndarray]:
        activity = mp.Image(phantom.activity.values * (1 + 3 * where), grid)
        return phantom._replace(activity=activity, true_mean=None), np.asarray(
            mp.resample(mp.Image(where, grid), GEOMETRY.grid())
        )

    return {
        "hidden lesion": with_extra(hot, hidden),
        "half filled": with_extra(flat, half),
        "no step": with_extra(flat, 0 * half),
    }


def main(run: Run) -> None:
    rows: list[Row] = []
    shown = {}
    for name, (phantom, extra) in phantoms(run.seed).items():
        scene = mp.make_scene(phantom, GEOMETRY)
        region, activity = np.asarray(scene.region), np.asarray(scene.activity)
        background = ndimage.binary_erosion((activity > 0) & (region == 0) & (extra == 0), iterations=3)
        lower = (region > 0.9) & (extra == 0) if name == "half filled" else background
        for counts in COUNTS:

            def images(
                method: str, beta: np.ndarray | None, counts: float = counts, scene: object = scene
            ) -> Metrics:
                conditions = mp.Conditions(beta, counts, registration_sd=2.0)
                runs = [
                    mp.experiment(key, scene, conditions, [method], image_and_step)[0] for key in run.keys(6)
                ]
                return jax.tree.map(lambda *values: np.stack(values), *runs)

            refined, rdp = images("refined", None), images("rdp", BETAS)["image"]
            noise, noises = (
                np.sqrt(x[..., background].var(axis=0, ddof=1).mean(axis=-1)) for x in (refined["image"], rdp)
            )
            position = float(
                np.interp(
                    -np.log(noise[0]), -np.log(noises), np.arange(len(BETAS)), left=np.nan, right=np.nan
                )
            )
            row = {
                "phantom": name,
                "counts": counts,
                "background_noise": noise[0] / (counts * activity[background].mean()),
            }
            row |= {"uptake_error": refined["uptake_error"].mean(), "coverage": refined["coverage"].mean()}
            if name == "no step":
                rows.append(row | with_error("step", mean_and_error(refined["step"][:, 0])))
                continue

            def recovery(
                x: np.ndarray, higher: np.ndarray = extra > 0.9, lower: np.ndarray = lower
            ) -> np.ndarray:
                return x[..., higher].mean(axis=-1) - x[..., lower].mean(axis=-1)

            truth = recovery(counts * activity)
            theirs = np.array([np.interp(position, np.arange(len(BETAS)), each) for each in recovery(rdp)])
            row |= with_error("refined_recovery", mean_and_error(recovery(refined["image"])[:, 0] / truth))
            row |= with_error("rdp_recovery", mean_and_error(theirs / truth))
            rows.append(row | {"rdp_beta": np.exp(np.interp(position, np.arange(len(BETAS)), np.log(BETAS)))})
        images_shown = [counts * activity, refined["image"][0, 0], rdp[0, round(position)]]
        shown[name] = np.array(images_shown, "f4") / (counts * activity[background].mean())
    run.table("harm", rows)
    run.keep("harm", **shown)


def draw(run: Run) -> None:
    figure = new_figure(3, 3, (3.2, 3.0), sharex=True, sharey=True)
    for panels, (name, images) in zip(np.reshape(figure.axes, (3, 3)), run.kept("harm").items(), strict=True):
        for axes, title, image in zip(panels, ("truth", "refined", "rdp"), images, strict=True):
            drawn = show_slice(axes, mp.Image(image, GEOMETRY.grid()), (0, 0, -1), limits=(0, 5))
            axes.set_title(f"{name}: {title}")
            axes.label_outer()
    figure.colorbar(drawn, ax=figure.axes, label="activity / background", shrink=0.6)
    run.figure("harm", figure)
