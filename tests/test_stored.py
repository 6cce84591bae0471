"""What release 0.1.0 wrote opens whole. The files in stored/0.1.0 are its own, less the pictures."""

import csv
import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest

import margpl as mp

STORED = Path(__file__).parent / "stored" / "0.1.0"


def test_a_boundary():
    boundary = mp.read_boundary(STORED / "boundary/boundary.json")
    saved = json.loads((STORED / "boundary/boundary.json").read_text())
    probability = mp.read_image(STORED / "boundary/probability.nii.gz")
    np.testing.assert_array_equal(boundary.factor, np.float32(saved["factor"]))
    assert float(mp.region_sizes(boundary, probability.grid).volume_ml[0]) == pytest.approx(
        saved["volume_ml"], rel=0.01
    )
    np.testing.assert_allclose(
        mp.region_probability(boundary, probability.grid).values, probability.values, atol=0.02
    )


def test_a_reconstruction_and_its_weights(tmp_path):
    image = mp.read_image(STORED / "result/activity.nii.gz")
    np.testing.assert_allclose(
        mp.resample(mp.read_image(STORED / "result/activity-dicom"), image.grid), image.values, atol=0.01
    )
    np.testing.assert_array_equal(mp.read_transform(STORED / "result/anatomy.tfm"), np.eye(4))
    mp.write_weights(tmp_path / "weights.nii.gz", mp.uniform_weights(image.grid), image.grid)
    then, now = (nibabel.load(folder / "weights.nii.gz") for folder in (STORED / "result", tmp_path))
    assert then.shape == now.shape and then.header.extensions == now.header.extensions


def test_a_sweep_that_chose_its_own_beta(tmp_path):
    folder = shutil.copytree(STORED / "sweep/checkpoint", tmp_path / "kept", copy_function=shutil.copyfile)
    manifest = json.loads((folder / "sweep.json").read_text())
    del manifest["sweep"]["beta"]  # As that release saved "auto".
    (folder / "sweep.json").write_text(json.dumps(manifest))
    (row,) = mp.sweep(
        mp.read_sweep(STORED / "sweep.toml").model_copy(update={"beta": None}), checkpoint=folder
    )
    assert row["bias"] == mp.read_table(STORED / "sweep/results.csv")[0]["bias"]


def test_a_finished_sweep_gives_its_table_and_takes_no_new_runs(margpl, tmp_path, caplog):
    def figures(folder):
        with (folder / "results.csv").open() as file:
            return next(csv.DictReader(file))

    out = shutil.copytree(STORED / "sweep", tmp_path / "out", copy_function=shutil.copyfile)
    (mine := out / "checkpoint/batch-mine.npz").write_text("mine")
    assert margpl("sweep", STORED / "sweep.toml", "--out", out) is None
    assert mine.read_text() == "mine"
    mine.unlink()
    assert figures(STORED / "sweep").items() <= figures(out).items() and "margpl 0.1.0 saved" in caplog.text
    config = mp.read_sweep(STORED / "sweep.toml")
    with pytest.raises(mp.InputError, match="different seed"):
        mp.sweep(config.model_copy(update={"seed": 2}), checkpoint=out / "checkpoint")
    (out / "checkpoint/batch-1.npz").unlink()
    assert "unfinished sweep of margpl 0.1.0" in margpl("sweep", STORED / "sweep.toml", "--out", out)
    assert sorted(path.name for path in (out / "checkpoint").iterdir()) == ["batch-0.npz", "sweep.json"]
