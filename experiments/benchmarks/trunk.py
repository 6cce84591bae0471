"""Patients on one protocol, as files: each with its own body, position, orbit, CT, MRI and lesion."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import margpl as mp
from experiments.benchmarks.timing import COLLIMATOR, SpectJob
from margpl.simulation.phantoms import WATER_PER_CM

FIELD_MM, COUNTS, SCATTER_SHARE, SCATTER_MM = 512.0, 1e7, 0.2, 35.0
CONTRAST, MRI_NOISE, CLEARANCE_MM = 5.0, 0.25, 60.0


class Trunk(NamedTuple):
    """In mm. The lesion is an ellipsoid, at `lesion` from the body's middle."""

    semi_axes: tuple[float, float]
    middle: tuple[float, float, float]
    lesion: tuple[float, float, float]
    lesion_semi_axes: tuple[float, float, float]
    ct_slices: int
    mri_shape: tuple[int, int, int]


FIRST = Trunk((165, 125), (0, 0, 0), (50, 20, 10), (24, 18, 21), 140, (224, 224, 160))
NEXT = Trunk((158, 112), (14, -31, -870), (-62, -25, -48), (17, 22, 15), 163, (240, 200, 176))


class Written(NamedTuple):
    """The scan as a peer needs it, and the options of `reconstruct` for its physics and for its region."""

    job: SpectJob
    counts: np.ndarray
    scan: list
    regions: dict[str, list]


def _within(grid: mp.Grid, centre: np.ndarray, semi_axes: tuple) -> np.ndarray:
    """For a grid along the world's axes. Where `semi_axes` has only two, a cylinder."""
    axes = np.indices(grid.shape, "f4", sparse=True)
    scaled = zip(axes, grid.to_indices(centre), grid.spacing, semi_axes, strict=False)
    squares = sum(((index - at) * step / semi) ** 2 for index, at, step, semi in scaled)
    return np.broadcast_to(squares < 1, grid.shape).astype("f4")


def write_patient(trunk: Trunk, size: int, views: int, folder: Path, seed: int) -> Written:
    rng, middle, scale = np.random.default_rng(seed), np.array(trunk.middle), 128 / size
    folder.mkdir(exist_ok=True)
    lesion, bed = middle + trunk.lesion, middle * (0, 0, 1)
    ct = mp.Grid.centred(
        [round(n / scale) for n in (256, 256, trunk.ct_slices)], np.array([2, 2, 4]) * scale, bed
    )
    mu = mp.Image(WATER_PER_CM * _within(ct, middle, trunk.semi_axes), ct)
    circle = mp.SpectGeometry.circular(views, size, size, FIELD_MM / size, 1.0).centred_on(ct)
    across = np.abs([np.sin(circle.angles), np.cos(circle.angles)]).T
    radii = np.hypot(*(across * trunk.semi_axes).T) + across @ np.abs(middle[:2]) + CLEARANCE_MM
    geometry = dataclasses.replace(circle, radii=radii)

    grid = geometry.grid()
    region = _within(grid, lesion, trunk.lesion_semi_axes)
    activity = mp.Image(_within(grid, middle, trunk.semi_axes) + (CONTRAST - 1) * region, grid)
    on_grid = mp.Image(np.asarray(mp.resample(mu, grid)), grid)
    job = SpectJob(geometry, mp.Phantom(activity, on_grid, mp.Image(region, grid)))
    trues = np.asarray(job.projector().forward(activity.values))
    trues = trues * ((1 - SCATTER_SHARE) * COUNTS / trues.sum())
    scatter = ndimage.gaussian_filter(trues, SCATTER_MM / geometry.bin_size, axes=(1, 2))
    scatter *= SCATTER_SHARE / (1 - SCATTER_SHARE)
    counts = rng.poisson(trues + scatter).astype("f4")

    fine = mp.Grid.centred([round(n / scale) for n in trunk.mri_shape], scale, lesion + 20)
    mask = _within(fine, lesion, trunk.lesion_semi_axes)
    mri = ndimage.gaussian_filter(mask, 1) + MRI_NOISE * rng.standard_normal(fine.shape, "f4")
    for name, image in {"mu": mu, "mri": mp.Image(mri, fine), "mask": mp.Image(mask, fine)}.items():
        mp.write_image(folder / f"{name}.nii", image)
    for name, values in {"scan": counts, "scatter": scatter}.items():
        mp.write_projections(folder / f"{name}.hs", mp.Scan(values, geometry))
    physics = ["--mu", folder / "mu.nii", "--additive", folder / "scatter.hs"]
    regions = {
        "mask": ["--mask", folder / "mask.nii"],
        "seed": ["--anatomy", folder / "mri.nii", "--seed", ",".join(map(str, lesion))],
    }
    psf = f"{COLLIMATOR.slope},{COLLIMATOR.sigma0}"
    return Written(job, counts, [folder / "scan.hs", *physics, "--psf", psf], regions)
