"""The commands, Python and sweeps give the same numbers."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import margpl as mp
from margpl.simulation.experiment import simulate_boundary
from margpl.simulation.noise import noisy_counts
from margpl.studies.method import method_options
from tests.dicom_files import write_nm
from tests.studies.support import COUNTS, DISC, GEOMETRY, KEYS, OPTIONS, contents, run, table


def test_a_sweep_the_command_and_python_agree_on_a_scan_with_scatter(margpl):
    scanner = {"size": 16, "views": 8, "additive_share": 0.3}
    config = mp.Sweep(methods="averaged", beta=0.1, boundary_sd=0.5, realisations=1, seed=3, scanner=scanner)
    (swept,) = mp.sweep(config)

    phantom, geometry = config.phantom.load(config.scanner)
    scene, total = mp.make_scene(phantom, geometry, additive_share=0.3), config.counts[0]
    scan_key, boundary_key = jax.random.split(jax.random.fold_in(jax.random.key(3), 0))
    counts = noisy_counts(scan_key, total * scene.projections)
    boundary = simulate_boundary(boundary_key, scene, mp.Conditions(boundary_sd=0.5))
    scatter = np.full(counts.shape, total * scene.additive)
    expected = (1 + swept["bias"]) * total * float(scene.true_mean)

    keys = {"mu": phantom.mu, "psf": config.scanner.psf, "boundary": boundary, "registration_sd": 0}
    with_scatter, without = (
        mp.run_study(
            mp.Study(projections=mp.Scan(counts, geometry, own), method="averaged", beta=0.1, **keys)
        )
        for own in (scatter, None)
    )
    assert with_scatter.uptake[0]["mean"] == pytest.approx(expected, rel=2e-3)
    assert without.uptake[0]["mean"] != pytest.approx(expected, rel=0.03)

    mp.write_projections("counts.hs", mp.Scan(counts, geometry))
    mp.write_projections("scatter.hs", mp.Scan(scatter, geometry))
    mp.write_image("mu.nii", phantom.mu)
    mp.write_boundary("boundary.json", boundary, geometry.grid())
    physics = ("--mu", "mu.nii", "--psf", "0.0163,1.466", "--additive", "scatter.hs")
    more = ("--boundary", "boundary.json", "--registration-sd", 0, "--method", "averaged", "--beta", 0.1)
    assert margpl("reconstruct", "counts.hs", *physics, *more, "--out", "out") is None
    assert table("out/uptake.csv")[0]["mean"] == pytest.approx(with_scatter.uptake[0]["mean"], rel=1e-4)


def test_no_way_loses_a_files_scatter_windows_or_counts_them_twice(margpl):
    windows = np.stack([np.full(COUNTS.shape, 80), COUNTS + 80])[..., None]
    write_nm(Path("nm"), windows, GEOMETRY, windows=((112, 126), (126, 154)))
    assert margpl("reconstruct", "nm", *OPTIONS, "--mask", "lesion.nii", "--out", "out") is None
    scan, (row,) = mp.read_projections("nm"), table("out/uptake.csv")
    for keys in (
        {"projections": "nm"},
        {"projections": scan},
        {"projections": scan, "additive": scan.scatter},
    ):
        assert run(**keys, mask="lesion.nii").uptake == [row]
    uncorrected = run(projections=scan, scatter="none", mask=DISC)
    assert (
        uncorrected.uptake[0]["mean"] > 1.02 * row["mean"]
        and "Scatter is not corrected." in uncorrected.notes
    )


def test_a_result_writes_what_the_command_writes(margpl, capsys, monkeypatch):
    options = ("--mask", "lesion.nii", "--transform", "same.txt", "--export-weights")
    assert margpl("reconstruct", "scan.hs", *OPTIONS, *options, "--out", "command") is None
    result = run(mask=["lesion.nii"], transform="same.txt", export_weights=True)
    assert str(result) in capsys.readouterr().out and result.status.startswith("osem, stopped")
    assert result.notes == json.loads(Path("command/run.json").read_text())["notes"]
    np.testing.assert_array_equal(result.image.values, mp.read_image("command/activity.nii.gz").values)
    monkeypatch.chdir("command")
    result.write("../python")
    assert contents("../python") == contents(".") and len(contents(".")) == 9


def test_a_result_keeps_the_users_files(monkeypatch):
    (result := run(mask=DISC)).write("out")
    with pytest.raises(mp.InputError, match="exists"):
        result.write("out")
    again = run(anatomy="out/activity.nii.gz")
    monkeypatch.chdir("out")
    with pytest.raises(mp.InputError, match="is an input"):
        again.write(".", overwrite=True)
    Path("uptake.csv").write_text("mine")
    with pytest.raises(mp.InputError, match="has changed"):
        result.write(".", overwrite=True)
    assert Path("uptake.csv").read_text() == "mine"


def test_objects_stand_for_files():
    labels = mp.Image(DISC.values * np.where(np.arange(12) < 6, 3, 7), DISC.grid)
    mu, norm = mp.Image(0.15 * DISC.values, DISC.grid), np.linspace(0.5, 1.5, 96).reshape(8, 12)
    mp.write_image("labels.nii", labels)
    mp.write_image("mu.nii", mu)
    mp.write_projections("norm.hs", mp.Scan(norm, GEOMETRY))
    np.savetxt("back.txt", back := np.eye(4) + 2 * np.eye(4, k=3))
    shared = {"no_attenuation": False, "label": 7, "transform_direction": "scan-to-anatomy"}
    files = run(mask="labels.nii", mu="mu.nii", norm="norm.hs", transform="back.txt", psf="0,1", **shared)
    scan, blur = mp.Scan(COUNTS, GEOMETRY), mp.Collimator(0, 1)
    objects = run(projections=scan, mask=labels, mu=mu, norm=norm, transform=back, psf=blur, **shared)
    assert objects.uptake == files.uptake and objects.uptake[0]["region"] == "7"
    objects.write("out")
    assert json.loads(Path("out/run.json").read_text())["inputs"]["mask"][0].startswith("sha256:")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"additive": np.ones((8, 11))}, r"'additive' has shape \(8, 11\)"),
        ({"norm": np.full((8, 12), np.nan)}, "'norm' has values that are negative, NaN"),
        ({"projections": mp.Scan(-COUNTS, GEOMETRY)}, "counts has values that are negative"),
        ({"projections": mp.Scan(COUNTS, GEOMETRY), "window": 2}, "'window' says how to read a file"),
        ({"mask": mp.Image(DISC.values[1:], DISC.grid)}, r"values of shape \(11, 12\)"),
        ({"mask": DISC.values}, "'mask' needs a file's name, not this ndarray"),
        ({"mask": DISC, "transform": np.diag([-1, 1, 1, 1])}, "'transform': the transform mirrors"),
        ({"priors": mp.Priors()}, "Only the method 'refined'"),
    ],
)
def test_objects_are_checked_as_files_are(keys, message):
    with pytest.raises(mp.InputError, match=message):
        run(**keys)


def test_priors_yield_to_stated_errors():
    study = mp.Study(priors=mp.Priors(psf_sd=0.01, mu_sd=0.3), mu_sd=4)
    assert method_options(study).priors == mp.Priors(psf_sd=0.01, mu_sd=0.04)


def test_scatter_from_windows_may_be_too_narrow_unless_the_priors_say_otherwise():
    assert [mp.Priors().for_scatter(windows).narrow_scatter for windows in (False, True)] == [0, 1]
    assert mp.Priors(narrow_scatter=0.5).for_scatter(True).narrow_scatter == 0.5


def test_python_finds_regions_and_projects_as_the_commands_do(margpl):
    assert (
        margpl("boundary", "lesion.nii", "--mask", "lesion.nii", "--mask-sd", 1, "--out", "command") is None
    )
    found = mp.find_regions("lesion.nii", mask=DISC, mask_sd=1)
    found.write("python")
    assert contents("python") == contents("command")
    assert found.sizes.volume_ml == pytest.approx(DISC.values.sum() * DISC.grid.voxel_ml, rel=0.01)

    physics = ("--no-attenuation", "--psf", "0,0", "--additive", "late.hs")
    assert margpl("project", "lesion.nii", "--like", "scan.hs", *physics, "--out", "made.hs") is None
    like = mp.Scan(COUNTS, GEOMETRY)
    made = mp.project(DISC, like, no_attenuation=True, psf=(0, 0), additive=COUNTS / 2)
    np.testing.assert_array_equal(made.counts, mp.read_projections("made.hs").counts)
    assert "centred on the image" in made.notes[0]
    with pytest.raises(mp.InputError, match="negative activity"):
        mp.project(dataclasses.replace(DISC, values=-DISC.values), like, no_attenuation=True, psf=(0, 0))


def test_rows_with_intervals_compile_nothing(compilations):
    result = run(mask=DISC)
    covariances = np.tile(np.eye(3, dtype="f4"), (7, 1, 1)) / 7
    uncertainty = mp.Uncertainty(np.float32([100, 50, 4]), covariances, withheld=np.array([False]))
    (scan,) = result.scans
    compilations.clear()
    estimate = scan.estimate._replace(uncertainty=uncertainty, diagnostics={"doubts": [None]}).scaled(
        2.0, 0.0
    )
    scan = dataclasses.replace(scan, estimate=estimate)
    assert scan.uptake[0]["mean_high"] == pytest.approx(200 + 2 * 1.96) and scan.ratios[0]["ratio"] == 2
    assert not compilations


def test_importing_is_light_and_sets_no_option():
    program = (
        "import sys, jax; before = dict(jax.config.values); import margpl.cli\n"
        "slow = {'matplotlib', 'SimpleITK', 'jinja2'} & set(sys.modules)\n"
        "print(*slow, before.items() <= jax.config.values.items())"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "True\n"


def test_progress_is_told_each_note():
    class Told(mp.Progress):
        def note(self, sentence):
            heard.append(sentence)

    heard = []
    assert mp.run_study(mp.Study(projections="scan.hs", **KEYS), progress=Told()).notes == heard != []
