"""A checkpoint holds one sweep's batches, by one code, and touches no other file."""

import shutil

import numpy as np
import pytest

import margpl as mp
from margpl.sweeps import checkpoint
from margpl.sweeps.checkpoint import Checkpoint, identity

BATCH = {"0.uptake_error": np.arange(3.0)}


def opened(folder, overwrite=False, seed=0):
    return Checkpoint.open(folder, identity(mp.Sweep(realisations=6, seed=seed), None), 3, overwrite)


def test_the_users_files_stay(tmp_path):
    names = ["batch-mine.npz", "batch-01.npz", "batch-2.npz"]
    for name in names:
        (tmp_path / name).write_text("mine")
    opened(tmp_path).save(0, BATCH)
    opened(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {*names, "sweep.json"}


@pytest.mark.parametrize("name", ["batch-0.npz", "sweep.json"])
def test_a_users_file_in_the_way_is_refused(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(mp.InputError, match=f"{name} is .*Move it"):
        opened(tmp_path, overwrite=True)
    assert (tmp_path / name).read_text() == '{"mine": 1}'


def test_another_sweeps_batches_are_never_adopted(tmp_path):
    first = opened(tmp_path)
    first.save(0, BATCH)
    np.testing.assert_equal(opened(tmp_path).load(0), BATCH)
    theirs = (tmp_path / "batch-0.npz").read_bytes()
    opened(tmp_path, overwrite=True, seed=1)
    with pytest.raises(mp.InputError, match="Another sweep has taken over"):
        first.save(1, BATCH)
    (tmp_path / "batch-0.npz").write_bytes(theirs)
    assert opened(tmp_path, seed=1).load(0) is None


@pytest.mark.parametrize(
    ("edited", "is_resumed"), [("penalties/quadratic.py", False), ("plots/style.py", True)]
)
def test_edited_code_does_not_give_the_old_numbers(tmp_path, monkeypatch, edited, is_resumed):
    opened(tmp_path / "kept").save(0, BATCH)
    package = shutil.copytree(
        checkpoint._PACKAGE, tmp_path / "margpl", ignore=shutil.ignore_patterns("*.pyc")
    )
    with (package / edited).open("a") as file:
        file.write("STRENGTH = 2\n")
    monkeypatch.setattr(checkpoint, "_PACKAGE", package)
    monkeypatch.setattr(checkpoint, "_CODE", checkpoint._code_digest())
    if is_resumed:
        np.testing.assert_equal(opened(tmp_path / "kept").load(0), BATCH)
    else:
        with pytest.raises(mp.InputError, match=r"different code.*--overwrite"):
            opened(tmp_path / "kept")
