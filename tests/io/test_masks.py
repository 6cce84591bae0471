import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage, special
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.io.masks import read_masks
from tests.io.dicom_support import save_structures

GRID = mp.Grid.centred((24, 24, 20), (1.0, 1.0, 2.0), (5, -7, 11), np.diag([-1, -1, 1]))
RADIUS = np.linalg.norm(np.indices(GRID.shape).T - [11.2, 12.4, 9.7], axis=-1).T
BALL = RADIUS < 6
SOFT = special.ndtr((6 - RADIUS) / 1.2)
NOISE = np.random.default_rng(0).normal(size=GRID.shape)


def read(folder, values, **options):
    nibabel.save(nibabel.Nifti1Image(np.asarray(values, "f4"), GRID.affine), folder / "left kidney.nii.gz")
    return read_masks(folder / "left kidney.nii.gz", None, **options)


def on_grid(mask):
    """Back on the file's lattice, which it must have kept."""
    start = GRID.to_indices(mask.grid.origin)
    np.testing.assert_allclose(start, start.round(), atol=1e-4)
    np.testing.assert_allclose(mask.grid.steps, GRID.steps, atol=1e-6)
    return ndimage.affine_transform(mask.values, np.ones(3), -start.round(), GRID.shape, order=0)


def volume_and_centre(mask):
    return mask.values.sum() * mask.grid.voxel_ml * 1000, mask.grid.to_world(
        ndimage.center_of_mass(mask.values)
    )


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        *[(BALL * value, BALL) for value in (1, 255, 7, 0.3, 1.00002, 32767.5)],
        (BALL + 1e-4 * NOISE, BALL),
        (np.where(BALL, 1, np.nan), BALL),
        (SOFT, SOFT),
        (np.rint(100 * SOFT), SOFT),
        (np.rint(255 * SOFT), SOFT),
        (255 * SOFT, SOFT),
    ],
)
def test_one_region_however_it_is_stored(tmp_path, stored, expected):
    (mask,) = read(tmp_path, stored).values()
    np.testing.assert_allclose(on_grid(mask), expected, atol=0.006)


@pytest.mark.parametrize("labels", [(1, 2, 3), (17, 53, 2035), (85, 170, 255)])
def test_a_label_map_gives_each_label(tmp_path, labels):
    stored = BALL * np.repeat(labels, (9, 5, 10))[:, None, None]
    masks = read(tmp_path, stored * 1.000001)
    assert list(masks) == list(map(str, labels))
    for label in labels:
        np.testing.assert_array_equal(on_grid(masks[str(label)]), stored == label)
    assert list(read(tmp_path, stored, names=[labels[2], str(labels[0])])) == [str(labels[2]), str(labels[0])]
    with pytest.raises(mp.InputError, match=f"'liver'. There are: {labels[0]}, {labels[1]}, {labels[2]}"):
        read(tmp_path, stored, names=["liver"])


def test_a_volume_for_each_region(tmp_path):
    masks = read(tmp_path, np.stack([SOFT, 0 * SOFT, BALL[::-1]], axis=-1))
    assert list(masks) == ["1", "3"]
    np.testing.assert_array_equal(on_grid(masks["3"]), BALL[::-1])


def test_slicers_overlapping_segments_keep_their_names(tmp_path):
    image = sitk.GetImageFromArray(
        np.stack([BALL.T, 2 * (RADIUS.T < 3)], axis=-1).astype("u1"), isVector=True
    )
    for layer, name in enumerate(["Kidney", "Läsion"]):
        for key, value in {"Name": name, "Layer": layer, "LabelValue": layer + 1}.items():
            image.SetMetaData(f"Segment{layer}_{key}", str(value))
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
    counts = {name: mask.values.sum() for name, mask in read_masks(tmp_path / "a.seg.nrrd").items()}
    assert counts == {"Kidney": BALL.sum(), "Läsion": np.sum(RADIUS < 3)}


TISSUES = (RADIUS < 10) * (0.5 + 0.04 * NOISE) + 0.4 * BALL


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (0 * SOFT, "empty"),
        (1 + 0 * SOFT, "every voxel is 1"),
        (np.rint(1000 * TISSUES), "grey-level"),
        (np.rint(255 * TISSUES / TISSUES.max()), "grey-level"),
        (TISSUES, "grey-level"),
        (1000 * BALL - 1000, "grey-level"),
        (25 * np.rint(4 * SOFT), "labels, or probabilities out of 100"),
        (3 * SOFT, "nearest neighbour"),
        (0.4 * SOFT, "never passes 0.5"),
    ],
)
def test_what_is_no_mask_or_ambiguous_is_refused(tmp_path, stored, message):
    with pytest.raises(mp.InputError, match=message):
        read(tmp_path, stored)


def circle(radius, z, centre=(5.2, -6.9)):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    return np.c_[centre[0] + radius * np.cos(angles), centre[1] + radius * np.sin(angles), 0 * angles + z]


def test_contours_on_the_slices_take_the_voxel_centres_inside(tmp_path):
    slices = [8, 9, 10, 14, 15]
    heights = GRID.to_world([[0, 0, k] for k in slices])[:, 2]
    outlines = [circle(radius, z) for z in heights for radius in (9, 6, 2)]
    path = save_structures(tmp_path / "rs", [("marker", [[(0, 0, 0)]]), ("ring", outlines), ("none", [])])
    x, y, _ = np.moveaxis(GRID.to_world(np.indices(GRID.shape).transpose(1, 2, 3, 0)), -1, 0)
    r = np.hypot(x - 5.2, y + 6.9)
    expected = ((r < 2) | ((r > 6) & (r < 9))) & np.isin(np.arange(20), slices)
    masks = read_masks(path, GRID)
    assert list(masks) == ["ring"]
    np.testing.assert_array_equal(on_grid(masks["ring"]), expected)
    one_slice = mp.Grid.from_affine(GRID.shape[:2], GRID.window((0, 0, 9), GRID.shape).affine)
    assert read_masks(path, one_slice)["ring"].values.sum() == expected[:, :, 9].sum()


@pytest.mark.parametrize("anatomy", [GRID, None])
@pytest.mark.parametrize(
    ("turn", "heights"),
    [
        ([0, 0, 0], np.arange(-11, 12, 2.0)),
        ([0, 0, 0], np.arange(-10, 11, 4.0)),
        ([0, 0, 0], [-10.5, -7.5, -4.5, -1.5, 0.5, 2.5, 4.5, 6, 7.5, 9, 10.5, 11.5]),
        ([0.4, -0.3, 0], np.arange(-11, 12, 2.0)),
        ([np.pi / 2, 0, 0], np.arange(-11, 12, 2.0)),
    ],
    ids=["between slices", "every other slice", "uneven", "oblique", "coronal"],
)
def test_a_ball_drawn_on_other_planes(tmp_path, anatomy, turn, heights):
    centre = [3, -4, 12]
    outlines = [
        Rotation.from_rotvec(turn).apply(circle(np.sqrt(144 - z**2), z, (0, 0))) + centre for z in heights
    ]
    mask = read_masks(save_structures(tmp_path / "rs.dcm", [("ball", outlines)]), anatomy)["ball"]
    volume, found = volume_and_centre(mask)
    assert volume == pytest.approx(4 / 3 * np.pi * 12**3, rel=0.025)
    np.testing.assert_allclose(found, centre, atol=0.2)


def test_roi_names_may_hold_anything(tmp_path):
    names = ["GTV", "GTV", "", "Rein gauche é", "<b>=1\\2</b>", "two\nlines"]
    path = save_structures(tmp_path / "rs", [(name, [circle(3 + n, 12)]) for n, name in enumerate(names)])
    assert list(read_masks(path, GRID)) == ["GTV (1)", "GTV (2)", "3", names[3], names[4], "two lines"]
    assert list(read_masks(path, GRID, ["REIN  gauche É", 2])) == [names[3], "GTV (2)"]
    with pytest.raises(mp.InputError, match="how thick"):
        read_masks(path)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(mp.InputError, match="is truncated"):
        read_masks(path, GRID)


@pytest.mark.parametrize("modality", ["MR_T1", "PET"])
def test_a_real_rtstruct_equals_its_nifti_mask(data, modality):
    folder = data / "ibsi-sarcoma/dicom/STS_003" / modality
    (drawn,) = read_masks(folder / "mask/RS.dcm", mp.read_image(folder / "image").grid).values()
    (stored,) = read_masks(data / f"ibsi-sarcoma/nifti/STS_003/{modality}_mask.nii.gz").values()
    np.testing.assert_array_equal(drawn.values, stored.values)
    np.testing.assert_allclose(drawn.grid.affine, stored.grid.affine, atol=1e-4)
    with pytest.raises(mp.InputError, match="grey-level"):
        read_masks(folder / "image")
