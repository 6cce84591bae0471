import csv
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import margpl as mp
from margpl.simulation.scene import standard_geometry
from margpl.sweeps.devices import batch_size
from margpl.sweeps.table import summarize

TOML = """
methods = ["plugin", "averaged"]
beta = [0.03, 1]
boundary_sd = [0.0, 1.0]
realisations = 5
[scanner]
size = 24
views = 12
"""


def numbers(path):
    with path.open() as file:
        return np.array(
            [
                [float(row[key]) for key in ("bias", "sd", "rmse", "image_rmse")]
                for row in csv.DictReader(file)
            ]
        )


@pytest.fixture
def config(tmp_path):
    (tmp_path / "sweep.toml").write_text(TOML)
    return tmp_path / "sweep.toml"


def test_a_killed_sweep_resumes_to_the_same_table_and_never_mixes(config, tmp_path):
    settings, seen = mp.read_sweep(config), []

    def killed(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mp.sweep(settings, checkpoint=tmp_path / "kept", progress=killed)
    damaged, _ = (tmp_path / "kept").glob("runs-*.npz")
    damaged.write_bytes(b"PK cut short")
    rows = mp.sweep(settings, checkpoint=tmp_path / "kept", progress=lambda done, _: seen.append(done))
    assert seen == [4, 8, 10] and len(rows) == 8
    assert rows == mp.sweep(settings)
    with pytest.raises(mp.InputError, match="different seed"):
        mp.sweep(settings.model_copy(update={"seed": 2}), checkpoint=tmp_path / "kept")


def test_two_processes_with_two_devices_give_the_table_of_one(margpl, config, tmp_path):
    assert margpl("sweep", config, "--out", tmp_path / "one") is None
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "margpl",
        "sweep",
        config,
        "--out",
        tmp_path / "two",
        "--coordinator",
        address,
    ]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    workers = [
        subprocess.Popen([*command, "--processes", "2", "--process-id", n], env=environment) for n in "01"
    ]
    try:
        assert [worker.wait(timeout=400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    np.testing.assert_allclose(
        numbers(tmp_path / "two/results.csv"), numbers(tmp_path / "one/results.csv"), atol=2e-4
    )
    header = (tmp_path / "one/results.csv").read_text().splitlines()[0]
    assert header.startswith("method,beta,mri_noise,counts,realisations,bias,sd,rmse,image_rmse,")
    assert (tmp_path / "one/bias_variance.pdf").exists() and (tmp_path / "one/rmse_maps.png").exists()


@pytest.mark.slow
def test_every_axis_on_the_users_3d_images_compiles_each_step_once(tmp_path, compilations):
    phantom = mp.Lesion(size=0.2).render(standard_geometry(3, 16, 8).refined(2).grid())
    for name in ("activity", "mu", "region"):
        mp.write_image(tmp_path / f"my {name}.nii.gz", getattr(phantom, name))
    files = "".join(f'{name} = "my {name}.nii.gz"\r\n' for name in ("activity", "mu", "region"))
    axes = (
        "counts=[1e5,1e7]\nmri_noise=0.2\nregistration_sd=[0,3]\nknots=[20,24]\nweights=['binary','Smooth']\n"
    )
    toml = f"methods='plugin'\nbeta=0.1\nrealisations=2\n{axes}scanner.views=8\n[phantom]\n{files}"
    (tmp_path / "sweep.toml").write_text(toml, encoding="utf-8-sig")
    rows = mp.sweep(mp.read_sweep(tmp_path / "sweep.toml"))
    # One for each number of knots, and one solver for them all.
    assert [compilations.count(step) for step in ("scan", "outline", "solve")] == [1, 2, 1]
    assert len(rows) == len({row["image_rmse"] for row in rows}) == 16
    exact, shifted = ([row["image_rmse"] for row in rows if row["registration_sd"] == sd] for sd in (0, 3))
    assert max(exact) < min(shifted)


def test_more_realisations_take_no_larger_batches():
    geometry = standard_geometry(2, 24, 12)
    scene = mp.make_scene(mp.Lesion().render(geometry.refined(2).grid()), geometry)
    assert batch_size(scene, 12, runs=400) == batch_size(scene, 12, runs=40_000) > 1


def test_the_standard_errors_match_the_spread_of_repeated_cells():
    errors = 0.1 + 0.05 * np.random.default_rng(0).laplace(size=(1000, 200))
    rows = [summarize({"uptake_error": e, "image_error": e, "converged": e > 0}) for e in errors]
    for name, truth in {"bias": 0.1, "sd": 0.05 * 2**0.5, "rmse": 0.015**0.5}.items():
        assert np.mean([row[name] for row in rows]) == pytest.approx(truth, rel=0.01)
        assert np.mean([row[f"{name}_se"] for row in rows]) == pytest.approx(
            np.std([row[name] for row in rows]), rel=0.1
        )
    assert rows[0]["realisations"] == 200 and rows[0]["not_converged"] == np.sum(errors[0] <= 0) > 0


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("realizations = 3", "no key 'realizations'. Did you mean 'realisations'"),
        ("[scanner]\nveiws = 3", "scanner: there is no key 'veiws'"),
        ("methods = ['plugn']", "'plugn' is not one of"),
        ("beta = [0.1, -1]", "beta: .* not -1"),
        ("beta = [true]", "beta: "),
        ("methods = 'refined'\nbeta = [0, 1]", "above 0"),
        ("beta = []", "beta: "),
        ("beta = [1, 1]", "twice"),
        ("counts = nan", "counts: "),
        ("methods = 'absent_module:mine'", "cannot be imported"),
        ("methods = 'math:pi'", "is not a method"),
        ("parameters.knee = 1", "none of the methods has a parameter 'knee'"),
        ("realisations = 0", "unless predict"),
        ("predict = true\nbeta = 'auto'", "predict needs values of beta"),
        ("beta = [0.1", "not valid TOML"),
        ("[phantom]\nactivity = 'a.nii'", "needs activity, mu and region"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(config, toml, message):
    config.write_text(toml)
    with pytest.raises(mp.InputError, match=message):
        mp.read_sweep(config)
