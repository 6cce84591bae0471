import json

import nibabel
import numpy as np
import pytest
from scipy import sparse

import margpl as mp
from margpl.io.results.boundaries import read_named_boundary
from margpl.io.results.outputs import staged, write_csv
from tests.support import sphere, uncertain_blob

VALUES = np.random.default_rng(0).uniform(size=(9, 10, 11)).astype("f4")
AFFINE = np.array([[-2.0, 0, 0, 5], [0, -2, 0, 6], [0, 0, 3, -7], [0, 0, 0, 1]])


@pytest.mark.parametrize("form", ["qform", "sform", "metres"])
def test_nifti_as_it_is_really_saved(tmp_path, form):
    file = nibabel.Nifti1Image(VALUES[..., None], None)
    if form == "metres":
        file.header.set_xyzt_units("meter")
    (file.set_qform if form == "qform" else file.set_sform)(
        np.diag([1e-3 if form == "metres" else 1] * 3 + [1]) @ AFFINE, 1
    )
    nibabel.save(file, tmp_path / "in.nii")
    mp.write_image(tmp_path / "out.nii.gz", mp.read_image(tmp_path / "in.nii"))
    written = nibabel.load(tmp_path / "out.nii.gz")
    np.testing.assert_array_equal(written.get_fdata(), VALUES)
    np.testing.assert_allclose(written.affine, AFFINE, atol=1e-5)


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz"])
def test_a_truncated_nifti_is_refused(tmp_path, name):
    nibabel.save(nibabel.Nifti1Image(VALUES, AFFINE), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    with pytest.raises(mp.InputError, match="truncated"):
        mp.read_image(tmp_path / name)


def test_a_saved_boundary_opens_whole(tmp_path):
    boundary = mp.Boundary.joined([uncertain_blob(3), uncertain_blob(3, 1.0)]).with_registration_error(2.0)
    mp.write_boundary(tmp_path / "boundary.json", boundary, mp.Grid.centred((2, 2, 2), 1.0))
    points = boundary.shapes[0].outline()
    for found, expected in zip(
        mp.read_boundary(tmp_path / "boundary.json").at(points), boundary.at(points), strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_a_failed_run_leaves_earlier_results_alone(tmp_path):
    (tmp_path / "run.json").write_text("earlier")
    with pytest.raises(mp.InputError, match="--overwrite"), staged(tmp_path, ["run.json"], overwrite=False):
        pass
    with pytest.raises(KeyboardInterrupt), staged(tmp_path, ["run.json"], overwrite=True) as scratch:
        (scratch / "run.json").write_text("half")
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"run.json": "earlier"}


def test_overwriting_leaves_no_stale_result(tmp_path):
    for name in ("uptake.csv", "run.json", "notes.txt"):
        (tmp_path / name).write_text("earlier")
    with staged(tmp_path, ["uptake.csv", "run.json"], overwrite=True) as scratch:
        (scratch / "run.json").write_text("new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "run.json": "new",
        "notes.txt": "earlier",
    }


def test_a_nifti_with_no_orientation_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(VALUES, None), tmp_path / "bare.nii")
    with pytest.raises(mp.InputError, match="no qform or sform"):
        mp.read_image(tmp_path / "bare.nii")


def test_a_saved_boundary_keeps_its_names_and_sources(tmp_path):
    discs = mp.Boundary.exact(sphere([0, 0], 5), sphere([20, 0], 6))
    path, grid = tmp_path / "boundary.json", mp.Grid.centred((4, 4), 1.0)
    for sources in [("fit_spline", "fit_edges"), ()]:
        mp.write_boundary(path, mp.Boundary(discs.shapes, discs.factor, sources), grid, ["left", "right"])
        boundary, names = read_named_boundary(path)
        assert (boundary.sources, names) == (sources, ["left", "right"])


def test_exported_weights_give_the_same_penalty(tmp_path):
    grid, rng = mp.Grid.centred((5, 6, 7), 2.0), np.random.default_rng(0)
    uniform, image = mp.uniform_weights(grid, diagonals=True), rng.random(grid.shape)
    weights = uniform.scaled(rng.random(uniform.values.shape))
    for name in ("w.npz", "w.nii.gz"):
        mp.write_weights(tmp_path / name, weights, grid)
    file, matrix = nibabel.load(tmp_path / "w.nii.gz"), sparse.load_npz(tmp_path / "w.npz").toarray()
    offsets = json.loads(file.header.extensions[0].get_content().partition(b"Offsets:")[2])
    others = np.stack([np.roll(image, np.negative(offset), (0, 1, 2)) for offset in offsets], axis=-1)
    by_volumes = np.sum(file.get_fdata() * (image[..., None] - others) ** 2)
    by_matrix = np.sum(matrix * np.subtract.outer(image.ravel(), image.ravel()) ** 2) / 2
    np.testing.assert_allclose([by_volumes, by_matrix], mp.Quadratic(weights, 1.0).value(image), rtol=1e-5)


def test_text_in_a_table_is_no_formula(tmp_path):
    write_csv(tmp_path / "t.csv", [{"region": '=HYPERLINK("x")', "mean": -1.5}])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == '"\'=HYPERLINK(""x"")",-1.5'
