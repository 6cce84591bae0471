"""A saved boundary in place of seeds and masks."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.studies.saved import read_saved
from tests.studies.support import DISC, OPTIONS, run, table
from tests.support import uncertain_blob


def shift_variances(result):
    return np.sum(np.asarray(result.scans[0].boundary.rigid_factor[:2]) ** 2, axis=1)


def test_it_is_placed_and_named_as_its_mask_was(margpl):
    away = mp.Image(DISC.values, DISC.grid.window((2, 0), DISC.grid.shape))
    found = mp.find_regions(away, mask=away)
    mp.write_boundary("boundary.json", found.boundary, away.grid, ["liver"])
    np.savetxt("back.txt", DISC.grid.affine @ np.linalg.inv(away.grid.affine))
    saved = ("--boundary", "boundary.json", "--transform", "back.txt")
    assert margpl("reconstruct", "scan.hs", *OPTIONS, *saved, "--out", "out") is None
    (row,), direct = table("out/uptake.csv"), run(mask=DISC)
    assert row["region"] == "liver" and row["total"] == pytest.approx(direct.uptake[0]["total"], rel=1e-4)
    assert run(boundary="boundary.json").uptake[0]["total"] < 0.9 * row["total"]

    direct.write("direct")
    assert json.loads(Path("direct/run.json").read_text())["boundary_sources"] == ["mask_boundary"]
    assert "a mask (mask_boundary)" in Path("direct/report.html").read_text(encoding="utf-8")
    with pytest.raises(mp.InputError, match="can only be shifted and turned"):
        run(boundary="boundary.json", transform=np.diag([1.1, 1, 1, 1]))


def test_its_registration_error_is_never_counted_twice():
    without, holding = (mp.find_regions(DISC, mask=DISC, registration_sd=sd).boundary for sd in (0, 3))
    np.testing.assert_allclose(shift_variances(run(boundary=without)), 2**2)
    np.testing.assert_allclose(shift_variances(kept := run(boundary=holding)), 3**2)
    np.testing.assert_allclose(shift_variances(replaced := run(boundary=holding, registration_sd=1)), 1)
    assert "of 3 mm, so none is added" in " ".join(kept.notes)
    assert "replaced by 1 mm" in " ".join(replaced.notes)


def test_a_splines_errors_turn_with_it():
    (spline,) = uncertain_blob(2).shapes
    spline = mp.Spline.through(spline.centre, spline.radius, 24)
    smooth = np.cos(2 * np.pi * np.arange(24) / 24) + 1  # Uncertain on the right, and sure on the left.
    factor = np.zeros((27, 3), "f4")
    factor[:24, 0], factor[24, 1], factor[26, 2] = smooth, 0.7, 0.1
    boundary, matrix = mp.Boundary((spline,), factor), np.eye(4)
    matrix[:3, :3], matrix[:2, 3] = Rotation.from_euler("z", 70, degrees=True).as_matrix(), (30, -5)
    at, points = jax.jit(mp.Boundary.at), np.asarray(spline.outline())
    before, after = (
        at(boundary, points),
        at(read_saved(boundary, matrix)[0], points @ matrix[:2, :2].T + matrix[:2, 3]),
    )
    np.testing.assert_allclose(after.mean, before.mean, atol=0.02)
    np.testing.assert_allclose(after.loadings, before.loadings, atol=0.02)
