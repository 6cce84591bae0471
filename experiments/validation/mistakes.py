"""The default on the practice study of docs/study.md, with each of the mistakes that users make."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

import margpl as mp
from experiments.common import Run
from margpl.sweeps.table import Row

GEOMETRY = mp.SpectGeometry.circular(views=32, bins=32, rows=24, bin_size=4.0, radius=100.0)
GRID, FINE = GEOMETRY.grid(), GEOMETRY.refined(2).grid()
PATIENT = mp.Lesion().render(FINE)
ACTIVITY, MU = 10 * np.asarray(mp.resample(PATIENT.activity, GRID)), np.asarray(mp.resample(PATIENT.mu, GRID))
LESION = mp.Image(PATIENT.region.values > 0.5, FINE)
LESION_MEAN, BACKGROUND = 40.0, 10.0
SKIN_REPEATS = 10


def model(mu: np.ndarray = MU, sigma0: float = 1.466) -> Any:
    return mp.spect_projector(GEOMETRY, mu=mp.Image(mu, GRID), collimator=mp.Collimator(0.0163, sigma0))


def ball_under_the_skin() -> mp.Image:
    """1.4 mL of plain background, 6 mm from air."""
    points = np.asarray(FINE.points())
    skin = points[..., 0][np.asarray(PATIENT.mu.values) > 0.075].max() + FINE.voxel_size / 2
    return mp.Image(np.linalg.norm(points - [skin - 13, 0, 0], axis=-1) < 7, FINE)


def mistakes(rng: np.random.Generator) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each one's name, and what it changes of the sound inputs."""
    trues = np.asarray(model().forward(ACTIVITY))

    def spoiled(where: Any, value: float = 0, strays: Any = np.s_[:0]) -> dict[str, Any]:
        counts = rng.poisson(trues)
        counts[where], counts[strays] = value, 1
        return {"counts": counts}

    yield "none", {}
    yield "two dead columns", spoiled(np.s_[:, 19:21])
    yield "a dead row, with a stray count", spoiled(np.s_[..., 11], strays=(3, 9, 11))
    yield "four dead views, with stray counts", spoiled(np.s_[5:9], strays=np.s_[5:9, 9, 9])
    yield "one bin at 65535", spoiled((7, 15, 11), 65535)
    later = model(np.roll(MU, 3, axis=0)).forward(np.roll(ACTIVITY, 3, axis=0))
    yield "the patient moves 12 mm halfway", {"counts": rng.poisson(np.concatenate([trues[:16], later[16:]]))}
    scatter = 0.3 * ndimage.gaussian_filter(trues, (0, 5, 5), mode="constant")
    counts = rng.poisson(trues + scatter)
    yield "scatter subtracted and given too", {"counts": (counts - scatter).clip(0), "additive": scatter}
    yield "scatter at twice its size", {"counts": counts, "additive": 2 * scatter}
    yield "a map of zeros", {"projector": model(0 * MU)}
    yield "a short CT, padded with zeros", {"projector": model(MU * (np.arange(24) > 11))}
    yield "a 511 keV map", {"projector": model(MU * 0.096 / 0.15)}
    narrower = ndimage.affine_transform(MU, [1.25, 1.25, 1], [-0.25 * 15.5, -0.25 * 15.5, 0], order=1)
    yield "a map 20% too narrow", {"projector": model(narrower)}
    yield "σ₀ in cm", {"projector": model(sigma0=0.1466)}
    kept = round(ndimage.center_of_mass(LESION.values)[2]) + 3
    cut = mp.Image(LESION.values[..., :kept], FINE.window((0, 0, 0), (*FINE.shape[:2], kept)))
    yield "a mask cut by its file's edge", {"mask": cut}
    for _ in range(SKIN_REPEATS):
        yield "none: background under the skin", {"mask": ball_under_the_skin(), "truth": BACKGROUND}


def main(run: Run) -> None:
    rng, rows = np.random.default_rng(run.seed), list[Row]()
    for name, changes in mistakes(rng):
        sound = {"counts": rng.poisson(model().forward(ACTIVITY)), "projector": model(), "additive": 0.0}
        given = sound | {"mask": LESION, "truth": LESION_MEAN} | changes
        problem = mp.Problem.of(given["counts"], given["projector"], given["additive"])
        found = mp.estimate(problem, mp.mask_boundary(given["mask"]).with_registration_error(2.0))
        mean, low, high = map(float, found.uncertainty.mean(0)[:3])
        said = {"left_out": " ".join(problem.left_out), "doubt": found.diagnostics["doubts"][0]}
        rows.append({"mistake": name, "truth": given["truth"], "mean": mean, "low": low, "high": high} | said)
    run.table("mistakes", rows)
