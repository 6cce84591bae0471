"""A checkpoint keeps each run by all that decides it, and touches no other file."""

import shutil

import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.simulation.scene import standard_geometry
from margpl.sweeps import identity
from margpl.sweeps.checkpoint import Checkpoint, Run

RECORDS = {Run("a", 0): {"error": 0.5, "image": np.eye(2)}, Run("a", 2): {"error": 1.5, "image": np.eye(2)}}


def opened(folder, overwrite=False, seed=0):
    return Checkpoint.open(folder, {"seed": seed}, overwrite)


def test_the_users_files_stay(tmp_path):
    names = ["runs-mine.npz", "runs-01.npz", "batch-0.npz"]
    for name in names:
        (tmp_path / name).write_text("mine")
    opened(tmp_path).save(RECORDS)
    opened(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {*names, "sweep.json"}


def test_a_users_file_in_the_way_is_refused(tmp_path):
    (tmp_path / "sweep.json").write_text('{"mine": 1}')
    with pytest.raises(mp.InputError, match=r"sweep.json is .*Move it"):
        opened(tmp_path, overwrite=True)
    assert (tmp_path / "sweep.json").read_text() == '{"mine": 1}'


def test_another_sweeps_runs_are_never_adopted(tmp_path):
    first = opened(tmp_path)
    first.save(RECORDS)
    np.testing.assert_equal(opened(tmp_path).load([*RECORDS, Run("a", 1), Run("b", 0)]), RECORDS)
    opened(tmp_path, overwrite=True, seed=1)
    first.save(RECORDS)
    assert opened(tmp_path, seed=1).load(RECORDS) == {}


@pytest.mark.parametrize(("edited", "is_same"), [("penalties/quadratic.py", False), ("plots/style.py", True)])
def test_margpls_edited_code_does_not_give_the_old_numbers(tmp_path, monkeypatch, edited, is_same):
    before = identity.series_digest(beta=1)
    package = shutil.copytree(identity._PACKAGE, tmp_path / "margpl", ignore=shutil.ignore_patterns("*.pyc"))
    with (package / edited).open("a") as file:
        file.write("STRENGTH = 2\n")
    monkeypatch.setattr(identity, "_PACKAGE", package)
    monkeypatch.setattr(identity, "_CODE", identity._code_digest())
    assert (identity.series_digest(beta=1) == before) == is_same


def test_the_users_functions_count_by_all_that_they_call_and_close_over():
    geometry = standard_geometry(2, 16, 8)
    scene = mp.make_scene(mp.Lesion(size=0.2).render(geometry.refined(2).grid()), geometry)

    def digest(helper=jnp.sqrt, last=1.0, metric="peak"):
        table = np.ones((2, 16, 16), "f4")
        table[1, 7, 7] = last

        def penalty(_, problem):
            return mp.Quadratic(mp.uniform_weights(problem.projector.grid).scaled(helper(table)), 1.0)

        config = mp.Sweep(metrics=lambda found, truth: {metric: found.reconstruction.image.max()})
        return identity.variant_digest(mp.Variant(mp.Method("mine", penalty, None)), config, scene)

    assert digest() == digest()
    assert len({digest(), digest(helper=jnp.exp), digest(last=1.0001), digest(metric="top")}) == 4
