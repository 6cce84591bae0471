"""The options that say what a file leaves in doubt."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import margpl as mp

GEOMETRY = mp.SpectGeometry.circular(8, 12, 1, 5.0, 60.0)
RUN = ("reconstruct", "scan.hs", "--no-attenuation", "--psf", "0,0", "--method", "osem", "--subsets", 2)
SPOT = np.pad(np.ones((3, 3)), [(2, 7), (4, 5)])


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    across = np.cos(GEOMETRY.angles) * -2.5 + np.sin(GEOMETRY.angles) * 0.5
    mp.write_projections(
        "scan.hs", mp.Scan(99 * np.exp(-((np.arange(12) - 5.5 - across[:, None]) ** 2)), GEOMETRY)
    )


def notes(out):
    return " ".join(json.loads(Path(out, "run.json").read_text())["notes"])


def test_the_writer_and_the_radius(margpl):
    assert margpl(*RUN, "--out", "ours") is None and "taken as 'margpl'" in notes("ours")
    header = Path("scan.hs").read_text().replace("margpl", "Acme").replace("angle := 180", "angle := 0")
    Path("scan.hs").write_text(header.replace("Radius", ";"))
    assert "--radius" in margpl(*RUN, "--out", "theirs")
    assert margpl(*RUN, "--radius", 60, "--writer", "interfile", "--out", "theirs") is None
    assert "taken as 'interfile'" in notes("theirs")
    np.testing.assert_allclose(
        *(mp.read_image(f"{out}/activity.nii.gz").values for out in ("ours", "theirs")), atol=1e-3
    )


def test_a_transforms_direction_and_a_masks_values(margpl):
    grid = GEOMETRY.grid()
    mp.write_image("mask.nii", mp.Image(0.8 * SPOT, grid.window((-4, 0), grid.shape)))
    np.savetxt("niftyreg.txt", np.eye(4) + 20 * np.eye(4, k=3))
    region = ("--mask", "mask.nii", "--transform", "niftyreg.txt")
    said = ("--transform-direction", "scan-to-anatomy", "--mask-values", "probabilities")
    assert margpl(*RUN, *region, *said, "--out", "out") is None
    with Path("out/uptake.csv").open() as file:
        (row,) = csv.DictReader(file)
    image = np.asarray(mp.read_image("out/activity.nii.gz").values)
    # The region is the hot middle of the spot, with the volume that its probabilities add up to.
    assert 10 * image[SPOT == 0].mean() < image[SPOT > 0].mean() < float(row["mean"])
    assert float(row["volume_ml"]) == pytest.approx(0.8 * SPOT.sum() * grid.voxel_ml, rel=0.01)
    np.testing.assert_allclose(mp.read_transform("out/anatomy.tfm")[:3, 3], [-20, 0, 0])

    np.savetxt("niftyreg.txt", np.eye(4) - 20 * np.eye(4, k=3))
    assert margpl(*RUN, *region, "--out", "unsaid") is None
    assert "taken as anatomy-to-scan" in notes("unsaid") and "--transform-direction" in notes("unsaid")


def test_images_that_may_count_from_different_origins_are_not_mixed(margpl):
    mp.write_image("mri.hv", mp.Image(np.ones((4, 4, 9)), mp.Grid.centred((4, 4, 9), 5.0, (2.5, 2.5, -20))))
    lines = Path("mri.hv").read_text().splitlines(keepends=True)
    Path("mask.hv").write_text("".join(line for line in lines if "offset" not in line and "STIR" not in line))
    message = margpl("boundary", "mri.hv", "--mask", "mask.hv", "--out", "out")
    assert "mask.hv has no 'first pixel offset (mm)'" in message and "20 mm out of place" in message
