import csv
import json

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from margpl.methods.table import METHODS
from margpl.reports import html
from margpl.studies import regions
from margpl.studies import run as running
from tests.cli.studies import LESION, PSF, RADIUS, write_study
from tests.support import world_points


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("a study"), 3)


def reconstruction(study, out, *extra, anatomy="mri.nii.gz", seed="42,-32,106"):
    region = ("--anatomy", study / anatomy, "--seed", seed)
    return ("reconstruct", study / "scan.hs", "--mu", study / "mu.hv", *PSF, *region, "--out", out, *extra)


def uptake(out):
    with (out / "uptake.csv").open() as file:
        return [
            {key: float(value or "nan") for key, value in row.items() if key != "note"}
            for row in csv.DictReader(file)
        ]


def remembered(function, memory, key=lambda *_: None):
    """`function`, which is called only once for each key of its arguments."""

    def recall(*arguments, **keywords):
        if (known := (function, key(*arguments))) not in memory:
            memory[known] = function(*arguments, **keywords)
        return memory[known]

    return recall


@pytest.fixture(scope="module")
def memory():
    return {}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_lesion_in_3d(margpl, study, tmp_path, monkeypatch, memory, method):
    for module, name in [(regions, "fit_boundary"), (html, "anatomy_picture")]:  # The same for every method.
        monkeypatch.setattr(module, name, remembered(getattr(module, name), memory))
    beta = ("--beta", 0.003) if METHODS[method].has_beta else ()
    assert (
        margpl(*reconstruction(study, tmp_path, "--method", method, "--registration-sd", 0.5, *beta)) is None
    )
    run, (region,) = json.loads((tmp_path / "run.json").read_text()), uptake(tmp_path)
    assert (run["method"], run["converged"]) == (method, METHODS[method].has_beta)
    # Blur takes up to a quarter from a lesion of this size, unless a method keeps its edge.
    assert 30 < region["mean"] < 44
    assert (
        np.isnan(region["mean_low"])
        == (method != "refined")
        == ("No interval" in (tmp_path / "uptake.csv").read_text())
    )
    assert region["volume_ml"] == pytest.approx(4 / 3 * np.pi * RADIUS**3 / 1000, rel=0.02)
    image = mp.read_image(tmp_path / "activity.nii.gz")
    blurred = ndimage.gaussian_filter(np.asarray(image.values), 1.5)
    hot = world_points(image.grid)[blurred > 0.7 * blurred.max()]
    np.testing.assert_allclose(hot.mean(axis=0), LESION, atol=2)


def test_a_single_slice_is_a_2d_study(margpl, tmp_path):
    assert margpl(*reconstruction(write_study(tmp_path, 2), tmp_path / "out")) is None
    (region,) = uptake(tmp_path / "out")
    assert region["volume_ml"] == pytest.approx(np.pi * RADIUS**2 * 5 / 1000, rel=0.03)
    assert region["mean_low"] < 40 < region["mean_high"] < 46


def test_the_default_gives_intervals_and_says_when_the_anatomy_is_out_of_place(
    margpl, study, tmp_path, capsys
):
    mri = mp.read_image(study / "mri.nii.gz")
    mp.write_image(study / "moved.nii", mp.Image(mri.values, mri.grid.window((0, 0, 3), mri.grid.shape)))
    assert margpl(*reconstruction(study, tmp_path, "--registration-sd", 1, anatomy="moved.nii")) is None
    run, (region,) = json.loads((tmp_path / "run.json").read_text()), uptake(tmp_path)
    assert run["method"] == "refined" and run["anatomy_disagrees"] and "DISAGREE" in capsys.readouterr().out
    np.testing.assert_allclose(run["anatomy_shift_mm"], [0, 0, -6], atol=1)
    assert 35 < region["mean_low"] < 40 < region["mean_high"] < 45
    assert region["total_low"] < 40 * 4 / 3 * np.pi * RADIUS**3 / 1000 < region["total_high"]
    assert sum(value for key, value in region.items() if key.startswith("share_")) == pytest.approx(
        1, abs=1e-4
    )
    with (tmp_path / "ratios.csv").open() as file:
        (ratio,) = csv.DictReader(file)
    assert (
        ratio["reference"] == "background"
        and 3.4 < float(ratio["ratio_low"]) < 4 < float(ratio["ratio_high"]) < 4.6
    )


def test_the_stated_errors_and_the_reshaping_are_in_the_results(margpl, study, tmp_path):
    assert margpl(*reconstruction(study, tmp_path, "--psf-sd", 0, "--mu-sd", 10)) is None
    (region,), labels = uptake(tmp_path), mp.read_image(tmp_path / "regions.nii.gz")
    assert region["share_psf"] == region["total_share_psf"] == 0 and region["total_share_mu"] > 0.5
    assert region["volume_low"] < region["volume_ml"] < region["volume_high"]
    assert region["volume_drawn_ml"] == pytest.approx(4 / 3 * np.pi * RADIUS**3 / 1000, rel=0.02)
    assert np.sum(labels.values == 1) * labels.grid.voxel_ml == pytest.approx(region["volume_ml"], rel=0.03)
    np.testing.assert_allclose(world_points(labels.grid)[labels.values == 1].mean(axis=0), LESION, atol=1)
    assert "for the intervals" in margpl(
        *reconstruction(study, tmp_path / "osem", "--method", "osem", "--mu-sd", 1)
    )


def test_a_run_that_is_cut_short_is_not_called_converged(margpl, study, tmp_path, capsys):
    assert margpl(*reconstruction(study, tmp_path, "--iterations", 1)) is None
    assert json.loads((tmp_path / "run.json").read_text())["converged"] is False
    assert "NOT CONVERGED" in capsys.readouterr().out


def test_boundary_writes_on_the_anatomys_grid(margpl, study, tmp_path):
    assert margpl("boundary", study / "mri.nii.gz", "--seed-voxel", "16,14,13", "--out", tmp_path) is None
    probability, summary = (
        nibabel.load(tmp_path / "probability.nii.gz"),
        json.loads((tmp_path / "boundary.json").read_text()),
    )
    grid = mp.read_image(study / "mri.nii.gz").grid
    np.testing.assert_allclose(probability.affine, grid.affine)
    assert (
        np.mean(
            (probability.get_fdata() > 0.5) != (np.linalg.norm(world_points(grid) - LESION, axis=-1) < RADIUS)
        )
        < 0.002
    )
    assert abs(summary["volume_ml"] - 4 / 3 * np.pi * RADIUS**3 / 1000) < 4 * summary["volume_sd_ml"] < 0.3
    assert 0.02 < summary["radial_sd_mm"] < 0.2


def test_project_adds_the_additive_term_and_keeps_counts_outside_the_orbit(margpl, study, tmp_path):
    grid = mp.Grid.centred((80, 80, 4), 2.5)
    mp.write_image(tmp_path / "point.nii", mp.Image(np.pad([[[3.0]]], ((76, 3), (40, 39), (2, 1))), grid))
    physics = ("--no-attenuation", "--psf", "0,0", "--additive", study / "scan.hs")
    assert (
        margpl(
            "project",
            tmp_path / "point.nii",
            "--like",
            study / "scan.hs",
            *physics,
            "--out",
            tmp_path / "p.hs",
        )
        is None
    )
    added = mp.read_projections(tmp_path / "p.hs").counts - mp.read_projections(study / "scan.hs").counts
    np.testing.assert_allclose(added.sum(axis=(1, 2))[::6], [0, 3, 0, 3], atol=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": "500,0,0"}, "outside the image"),
        ({"seed": "1,2"}, "needs 3 numbers"),
        ({"anatomy": "flat.nii"}, "no closed edge"),
        ({"anatomy": "far.nii"}, "do not overlap"),
        ({"anatomy": "absent.nii"}, "no such file"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_no_output(margpl, study, tmp_path, change, message):
    mri = mp.read_image(study / "mri.nii.gz")
    mp.write_image(
        study / "flat.nii", mp.Image(np.random.default_rng(0).normal(size=mri.grid.shape), mri.grid)
    )
    mp.write_image(study / "far.nii", mp.Image(mri.values, mri.grid.window((0, 0, 400), mri.grid.shape)))
    assert message in margpl(*reconstruction(study, tmp_path / "out", **change))
    assert not (tmp_path / "out").exists()


def test_attenuation_is_never_left_out_silently(margpl, study, tmp_path):
    assert "--no-attenuation" in margpl("reconstruct", study / "scan.hs", *PSF, "--out", tmp_path)
    assert "--psf" in margpl("reconstruct", study / "scan.hs", "--no-attenuation", "--out", tmp_path)


def test_the_demo_may_replace_only_a_demo(margpl, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(running, "solve", remembered(running.solve, {}, lambda plan, _: plan.method))
    assert margpl("demo", "--out", tmp_path) is None and margpl("demo", "--out", tmp_path) is None
    errors = json.loads((tmp_path / "run.json").read_text())["errors"]
    assert all(abs(method["uptake_error"]) < 0.2 and method["converged"] for method in errors.values())
    assert "plug-in: uptake error" in capsys.readouterr().out and (tmp_path / "activity.png").exists()
    (tmp_path / "run.json").write_text("{}")
    assert "--overwrite" in margpl("demo", "--out", tmp_path)
