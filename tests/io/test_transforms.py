import numpy as np
import pytest
import SimpleITK as sitk

import margpl as mp
from margpl.geometry.placement import transformed
from margpl.io.transforms import read_transform, write_transform

TEXT = "0 -1 0 10.5\n1 0 0 -20\n0 0 1 3e1\n0 0 0 1\n"
MATRIX = np.array([[0, -1, 0, 10.5], [1, 0, 0, -20], [0, 0, 1, 30], [0, 0, 0, 1]])
ITK = """#Insight Transform File V1.0
#Transform 0
Transform: AffineTransform_double_3_3
Parameters: 0 1 0 -1 0 0 0 0 1 -20 -10.5 -30
FixedParameters: 0 0 0
"""


def read(folder, content, name="a.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_transform(folder / name)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace(" ", ", ").replace("\n", "\r\n").encode("utf-8-sig"),
        ("# IRM à TDM 2\n\n" + TEXT.replace(" ", "\t")).encode("latin-1"),
        str(MATRIX),
        ITK,
        ITK.replace("\n", " \r\n").encode("utf-8-sig"),
    ],
)
def test_text_as_it_is_really_saved(tmp_path, content):
    np.testing.assert_allclose(read(tmp_path, content, "é b.TXT"), MATRIX, atol=1e-12)


@pytest.mark.parametrize("suffix", [".tfm", ".mat", ".h5"])
def test_an_itk_transform_puts_the_anatomy_where_itk_resamples_it(tmp_path, suffix):
    transform = sitk.Euler3DTransform((3, -2, 5), 0.2, -0.1, 0.3, (2, -3, 1))
    if suffix != ".mat":
        transform = sitk.CompositeTransform([transform, sitk.ScaleTransform(3, (1.1, 1, 0.9))])
    sitk.WriteTransform(transform, tmp_path / f"a{suffix}")
    grid = mp.Grid.centred((31, 31, 31), 1.0)
    x, y, z = np.indices(grid.shape)
    mp.write_image(
        tmp_path / "mri.nii", mp.Image(np.exp(-((x - 17) ** 2 + (y - 13) ** 2 + (z - 16) ** 2) / 8), grid)
    )
    moving = sitk.ReadImage(tmp_path / "mri.nii")
    sitk.WriteImage(sitk.Resample(moving, moving, transform), tmp_path / "on_ct.nii")
    weights = np.asarray(mp.read_image(tmp_path / "on_ct.nii").values)
    expected = grid.to_world([np.average(index, weights=weights) for index in (x, y, z)])
    matrix = read_transform(tmp_path / f"a{suffix}")
    placed = transformed(mp.read_image(tmp_path / "mri.nii"), matrix)
    np.testing.assert_allclose(placed.grid.to_world([17, 13, 16]), expected, atol=0.02)
    write_transform(tmp_path / f"b{suffix}", matrix)
    np.testing.assert_allclose(read_transform(tmp_path / f"b{suffix}"), matrix, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (TEXT.replace("0 -1", "0 1"), "a.txt", "mirrors"),
        (TEXT.replace("0 -1", "0 0"), "a.txt", "singular"),
        (TEXT.replace("-20", "nan"), "a.txt", "NaN"),
        (str(MATRIX.T), "a.txt", "last row"),
        (TEXT.replace(".", ","), "a.txt", "decimal points"),
        ("", "a.txt", "neither"),
        (TEXT, "a.mat", "FSL"),
        (ITK.replace("10.5", "10,5"), "a.tfm", "decimal points"),
        (ITK.partition("Fixed")[0], "a.tfm", "truncated"),
        (ITK.replace(" -30", ""), "a.tfm", "truncated"),
        (ITK.replace("Parameters: 0 0 0", "Parameters: 5"), "a.tfm", "truncated"),
        (bytes(50), "a.mat", "damaged"),
    ],
    ids=lambda value: value if len(value) < 15 else "",
)
def test_bad_transforms_are_refused_by_their_cause(tmp_path, content, name, message):
    with pytest.raises(mp.InputError, match=f": .*{message}"):
        read(tmp_path, content, name)


def test_a_warp_is_refused(tmp_path):
    warp = sitk.CompositeTransform([sitk.Euler3DTransform(), sitk.BSplineTransform(3)])
    sitk.WriteTransform(warp, tmp_path / "warp.tfm")
    with pytest.raises(mp.InputError, match="not linear"):
        read_transform(tmp_path / "warp.tfm")
