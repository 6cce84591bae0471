import json

import numpy as np
import pytest
from scipy import ndimage, special

import margpl as mp
from experiments.validation.real_mri import contour_points
from tests.support import relative_error

PSF = ("--psf", "0.0163,1.466")


@pytest.mark.parametrize("name", ["pytomography", "stir", "stir_noncircular"])
def test_project_matches_the_peers(margpl, data, tmp_path, name):
    folder, out = data / "peer-spect", tmp_path / "out.hs"
    assert (
        margpl(
            "project",
            folder / "activity.hv",
            "--like",
            folder / f"{name}.hs",
            "--mu",
            folder / "mu.hv",
            *PSF,
            "--out",
            out,
        )
        is None
    )
    assert (
        relative_error(np.fromfile(out.with_suffix(".s"), "<f4"), np.fromfile(folder / f"{name}.s", "<f4"))
        < 0.015
    )


def lesion_uptake(margpl, folder, out, *region):
    scan = (folder / "projections.hs", "--mu", folder / "mu.hv", *PSF)
    assert margpl("reconstruct", *scan, *region, "--out", out) is None
    return np.genfromtxt(out / "uptake.csv", delimiter=",", names=True)


def test_the_papers_method_on_the_lesion_study(margpl, data, tmp_path):
    folder = data / "lesion-study"
    region = ("--anatomy", folder / "mri.hv", "--seed-voxel", "77,54,34", "--method", "averaged")
    uptake = lesion_uptake(margpl, folder, tmp_path, *region)
    assert json.loads((tmp_path / "run.json").read_text())["converged"]
    assert uptake["volume_ml"] == pytest.approx(25.07, rel=0.01)
    truth = mp.read_image(folder / "true_activity.hv").values
    assert relative_error(mp.read_image(tmp_path / "activity.nii.gz").values, truth) < 0.2


@pytest.mark.slow
def test_six_hot_and_six_cold_rods(margpl, data, tmp_path):
    assert (
        margpl(
            "reconstruct", data / "stir-simset-spect/input.hs", "--no-attenuation", *PSF, "--out", tmp_path
        )
        is None
    )
    image = np.asarray(mp.read_image(tmp_path / "activity.nii.gz").values)
    uniform, cold, hot = (image[..., row - 3 : row + 3].mean(axis=2) for row in (16, 32, 48))
    rods, count = ndimage.label(hot > 0.2 * hot.max())
    assert count == 6
    assert np.all(ndimage.mean(cold / (uniform + 1e-6), rods, range(1, 7)) < 0.85)


@pytest.mark.parametrize(("subject", "seed"), [("STS_002", "42,45,19"), ("STS_003", "64,52,23")])
def test_a_sarcoma_from_a_seed_off_centre(margpl, data, tmp_path, subject, seed):
    folder = data / "ibsi-sarcoma/nifti" / subject
    assert margpl("boundary", folder / "MR_T1_image.nii.gz", "--seed-voxel", seed, "--out", tmp_path) is None
    image = mp.read_image(tmp_path / "probability.nii.gz")
    probability, grid = np.asarray(image.values, float), image.grid
    found, mask = probability > 0.5, np.asarray(mp.read_image(folder / "MR_T1_mask.nii.gz").values) > 0.5
    assert 2 * np.sum(found & mask) / (found.sum() + mask.sum()) >= 0.88
    summary = json.loads((tmp_path / "boundary.json").read_text())
    assert abs(summary["volume_ml"] - mask.sum() * grid.voxel_ml) < 2 * summary["volume_sd_ml"]

    scores = special.ndtri(probability.clip(1e-6, 1 - 1e-6))
    on_contour = grid.to_indices(contour_points(grid, mask, np.random.default_rng(0))).T
    assert np.mean(np.abs(ndimage.map_coordinates(scores, on_contour, order=1)) < 1.96) > 0.87
    slopes = np.linalg.norm(np.gradient(scores, *grid.spacing), axis=0)
    assert np.median(1.96 / slopes[np.abs(scores) < 0.3]) <= 4


def test_the_default_on_the_lesion_study(margpl, data, tmp_path):
    folder = data / "lesion-study"
    region = ("--anatomy", folder / "mri.hv", "--seed", "-27,19,-5")
    uptake = lesion_uptake(margpl, folder, tmp_path, *region)
    assert uptake["mean"] == pytest.approx(11.70, rel=0.025)
    assert uptake["mean_low"] < 11.70 < uptake["mean_high"]
    np.testing.assert_allclose(
        json.loads((tmp_path / "run.json").read_text())["anatomy_shift_mm"], [2.5, -2, 1], atol=0.6
    )
