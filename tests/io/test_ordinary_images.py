"""Images, masks and transforms as other programs save them."""

import gzip
import os

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy import ndimage, spatial, special

import margpl as mp
from margpl.io.images import frame_of_reference
from margpl.io.transforms import write_transform
from tests.io.dicom_support import FRAME, save_series, save_structures
from tests.io.test_image_formats import AFFINE, VALUES, assert_same_in_the_world, save_nrrd


def nifti(path, values, affine=None):
    nibabel.save(nibabel.Nifti1Image(np.asarray(values, "f4"), np.eye(4) if affine is None else affine), path)
    return path


def points_of(mask):
    return sorted(mask.grid.to_world(np.argwhere(np.asarray(mask.values) > 0.5)).round(2).tolist())


def test_pairs_mgh_and_metaimage(tmp_path):
    nibabel.save(nibabel.Nifti1Pair(VALUES.astype("f4"), AFFINE), tmp_path / "pair.img")
    nibabel.save(nibabel.MGHImage(VALUES.astype("f4"), AFFINE), tmp_path / "T1.mgz")
    for name in ("a.mhd", "a.mha"):
        sitk.WriteImage(sitk.ReadImage(save_nrrd(tmp_path / "a.nrrd")), tmp_path / name)
    for name in ("pair.img", "pair.hdr", "T1.mgz", "a.mhd", "a.mha"):
        assert_same_in_the_world(mp.read_image(tmp_path / name))
    nibabel.save(nibabel.AnalyzeImage(VALUES.astype("f4"), AFFINE), tmp_path / "old.img")
    with pytest.raises(mp.InputError, match=r"Analyze.*left from right"):
        mp.read_image(tmp_path / "old.img")


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.hv"])
def test_a_name_that_is_not_utf8(tmp_path, name):
    (folder := tmp_path / os.fsdecode(b"\xe9tude")).mkdir()
    image = mp.Image(VALUES, mp.Grid.centred(VALUES.shape, 2.0))
    mp.write_image(path := folder / (os.fsdecode(b"l\xe9sion") + name), image)
    assert_same_in_the_world(mp.read_image(path), image.grid.affine)
    write_transform(folder / "a.tfm", shift := np.eye(4) + np.eye(4, k=3))
    np.testing.assert_allclose(mp.read_transform(folder / "a.tfm"), shift)


def test_cifti_is_named(tmp_path):
    axes = (
        nibabel.cifti2.ScalarAxis(["a"]),
        nibabel.cifti2.BrainModelAxis.from_mask(np.ones(3), "cortex_left"),
    )
    nibabel.Cifti2Image(np.ones((1, 3), "f4"), axes).to_filename(tmp_path / "a.dscalar.nii")
    with pytest.raises(mp.InputError, match=r"CIFTI.*Give a volume"):
        mp.read_masks(tmp_path / "a.dscalar.nii")


@pytest.mark.parametrize(
    ("change", "message"), [(np.eye(4) + 9 * np.eye(4, k=3), "9 mm"), (np.diag([-1, 1, 1, 1]), "")]
)
def test_a_qform_and_an_sform_that_differ(tmp_path, change, message):
    file = nibabel.Nifti1Image(VALUES.astype("f4"), change @ AFFINE)
    file.set_qform(AFFINE, 1)
    nibabel.save(file, tmp_path / "a.nii")
    with pytest.raises(mp.InputError, match=f"qform and sform are {message}.*Copy the right one"):
        mp.read_image(tmp_path / "a.nii")


def test_a_shear_is_no_disagreement(tmp_path):
    sheared = AFFINE @ (np.eye(4) + 0.6 * np.diag([0, 1, 0], k=1))
    mp.write_image(tmp_path / "a.nii", mp.Image(VALUES, mp.Grid.from_affine(VALUES.shape, sheared)))
    assert_same_in_the_world(mp.read_image(tmp_path / "a.nii"), sheared)


@pytest.mark.parametrize(("least", "outside"), [(1, 0), (-1000, -1000)])
def test_nan_round_an_image_is_outside_it(tmp_path, least, outside):
    resliced = np.pad(VALUES + least + 0.0, [(2, 0), (0, 1), (0, 0)], constant_values=np.nan)
    np.testing.assert_array_equal(
        mp.read_image(nifti(tmp_path / "a.nii", resliced)).values, np.nan_to_num(resliced, nan=outside)
    )
    resliced[3, 1, 2] = np.nan
    with pytest.raises(mp.InputError, match="1 of the voxels inside the image are NaN"):
        mp.read_image(nifti(tmp_path / "a.nii", resliced))


@pytest.mark.parametrize("voxel", [0.004, 4000.0])
def test_metres_and_millimetres_confused(tmp_path, voxel):
    with pytest.raises(mp.InputError, match="metres and millimetres"):
        mp.read_image(nifti(tmp_path / "mu.nii", VALUES, np.diag([voxel, voxel, voxel, 1])))


def test_a_tiny_file_that_claims_a_huge_image(tmp_path):
    header = nibabel.Nifti1Image(VALUES.astype("f4"), AFFINE).header
    header.set_data_shape((1024, 1024, 700))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    with pytest.raises(mp.InputError, match="too short for 1024 × 1024 × 700"):
        mp.read_image(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    ("voxel", "numbers"),
    [(4, np.arange(1, 101)), (2.5, np.arange(1, 101)), (3, np.arange(2, 256, 6)), (4, np.arange(1001, 1069))],
)
def test_a_thin_cortical_atlas_is_its_labels(tmp_path, voxel, numbers):
    points = np.moveaxis(np.mgrid[-68:68:voxel, -68:68:voxel, -68:68:voxel], 0, -1)
    cortex = np.abs(np.linalg.norm(points, axis=-1) - 58 - 4 * np.cos(points / 7).prod(axis=-1)) < 2
    seeds = np.random.default_rng(0).normal(size=(len(numbers), 3))
    atlas = np.zeros(cortex.shape)
    atlas[cortex] = numbers[
        spatial.KDTree(seeds / np.linalg.norm(seeds, axis=1)[:, None]).query(points[cortex])[1]
    ]
    masks = mp.read_masks(nifti(tmp_path / "atlas.nii", atlas))
    assert {name: mask.values.sum() for name, mask in masks.items()} == {
        str(n): np.sum(atlas == n) for n in numbers
    }
    assert list(mp.read_masks(tmp_path / "atlas.nii", names=[numbers[7]])) == [str(numbers[7])]


RADIUS = np.linalg.norm(np.indices((30, 30, 30)) - 14.3, axis=0)


@pytest.mark.parametrize(("levels", "blur"), [(4, 1.0), (100, 14.0)])
def test_the_user_says_what_doubtful_values_are(tmp_path, levels, blur):
    # A wide ramp along one axis has patches of one value, as a stack of labelled slabs has.
    block = np.pad(special.ndtr(np.linspace(-3, 3, round(6 * blur**2)))[:, None, None] * np.ones((6, 6)), 2)
    path = nifti(tmp_path / "a.nii", stored := np.rint(levels * block) * 100 / levels)
    with pytest.raises(mp.InputError, match="--mask-values labels or --mask-values probabilities"):
        mp.read_masks(path)
    assert len(mp.read_masks(path, values="labels")) == len(np.unique(stored)) - 1
    assert mp.read_masks(path, values="probabilities")["1"].values.sum() == pytest.approx(stored.sum() / 100)
    with pytest.raises(mp.InputError, match="not whole numbers"):
        mp.read_masks(nifti(path, block), values="labels")


def test_tissue_maps_with_their_background(tmp_path):
    grey, white = (
        ndimage.gaussian_filter(1.0 * part, 1) for part in ((RADIUS < 8) & (RADIUS > 5), RADIUS <= 5)
    )
    path = nifti(tmp_path / "tissues.nii", np.stack(maps := [grey, white, 1 - grey - white], axis=-1))
    np.testing.assert_allclose(
        [mask.values.sum() for mask in mp.read_masks(path).values()], np.sum(maps, (1, 2, 3)), rtol=1e-5
    )
    assert list(mp.read_masks(path, background=False)) == ["1", "2"]


def test_contours_through_the_centres_give_back_the_traced_mask(tmp_path):
    grid = mp.Grid.centred((20, 20, 6), (0.977, 0.977, 3.0), (5, -7, 11), np.diag([-1, -1, 1]))
    x, y, z = np.indices(grid.shape)
    box, hole = [(3, 2), (3, 12), (13, 12), (13, 2)], [(6, 5), (6, 9), (10, 9), (10, 5)]
    shapes = {
        "frame": ([box, hole], (np.maximum(abs(x - 8), abs(y - 7)) - 2) // 4 == 0),
        "wedge": ([[(2, 2), (2, 11), (11, 2)]], (x >= 2) & (y >= 2) & (x + y <= 13)),
    }
    rois = [
        (
            name,
            [
                grid.to_world([(*corner, k) for corner in outline]).round(2)
                for outline in outlines
                for k in (2, 3)
            ],
        )
        for name, (outlines, _) in shapes.items()
    ]
    masks = mp.read_masks(save_structures(tmp_path / "rs", rois), grid)
    for name, (_, inside) in shapes.items():
        np.testing.assert_allclose(
            points_of(masks[name]), points_of(mp.Image(inside & (z // 2 == 1), grid)), atol=0.011
        )


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_dicom_seg(tmp_path, kind):
    study = dict.fromkeys(
        ["PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"], ""
    )
    study |= {"StudyDate": "20200102", "StudyTime": "120000", "StudyInstanceUID": f"{FRAME}.1"}
    study |= {"PatientName": "TEST^PHANTOM"}
    slices = list(map(pydicom.dcmread, save_series(tmp_path / "ct", VALUES, AFFINE, **study)))
    labels = (VALUES % 3 * (np.arange(5) != 2)).astype("u1")
    tissue = pydicom.sr.codes.SCT.Tissue
    highdicom.seg.Segmentation(
        slices,
        labels.T,
        kind,
        [
            highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL")
            for n, name in [(1, "Liver"), (2, "Lesion")]
        ],
        *(highdicom.UID(), 2, highdicom.UID(), 1, "Acme", "Painter", "1", "1"),
    ).save_as(tmp_path / "seg.dcm")
    masks, grid = mp.read_masks(tmp_path / "seg.dcm"), mp.Grid.from_affine(VALUES.shape, AFFINE)
    assert list(masks) == ["Liver", "Lesion"] and frame_of_reference(tmp_path / "seg.dcm") == FRAME
    for number, mask in enumerate(masks.values(), 1):
        np.testing.assert_allclose(points_of(mask), points_of(mp.Image(labels == number, grid)), atol=0.011)


def test_the_user_says_which_way_a_transform_goes(tmp_path):
    matrix = AFFINE @ np.diag([1 / 1.5, 1 / 2, 1 / 3, 1])
    np.savetxt(tmp_path / "niftyreg.txt", np.linalg.inv(matrix))
    write_transform(tmp_path / "inverse.tfm", np.linalg.inv(matrix))
    np.testing.assert_allclose(
        mp.read_transform(tmp_path / "niftyreg.txt", "scan-to-anatomy"), matrix, atol=1e-9
    )
    np.testing.assert_allclose(
        mp.read_transform(tmp_path / "inverse.tfm", "anatomy-to-scan"), matrix, atol=1e-9
    )
