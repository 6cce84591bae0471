import gzip
import itertools
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.io.images import frame_of_reference
from tests.io.dicom_support import FRAME, item, plane, save, save_series, save_structures

VALUES = np.random.default_rng(0).permutation(60).reshape(3, 4, 5)
AFFINE = np.eye(4)
AFFINE[:3] = np.c_[Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix() * [-1.5, -2, 3], [10, -20, 30]]
NM = {"SOPClassUID": uid.NuclearMedicineImageStorage, "Modality": "NM"}


def assert_same_in_the_world(image, affine=AFFINE):
    """Each value occurs once, so it must lie where it did."""
    values = np.asarray(image.values)
    np.testing.assert_array_equal(np.sort(values, axis=None), np.arange(VALUES.size))
    found, expected = (
        np.transpose(np.unravel_index(v.argsort(axis=None), v.shape)) for v in (values, VALUES)
    )
    np.testing.assert_allclose(
        image.grid.to_world(found), expected @ affine[:3, :3].T + affine[:3, 3], atol=1e-3
    )


def save_nrrd(path, values=VALUES, affine=AFFINE, space="RAS", extra=""):
    signs = {"RAS": [1, 1, 1], "left-anterior-superior": [-1, 1, 1], "LPS": [-1, -1, 1]}[space]
    *steps, origin = (f"({x},{y},{z})" for x, y, z in affine[:3].T * signs)
    header = (
        f"NRRD0004\ntype: short\ndimension: 3\nsizes: {' '.join(map(str, values.shape))}\nendian: big\n"
        f"encoding: gzip\nspace: {space}\nspace directions: {' '.join(steps)}\n"
        f"space origin: {origin}\n{extra}\n"
    )
    path.write_bytes(header.encode() + gzip.compress(values.astype(">i2").tobytes("F")))
    return path


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_every_voxel_order_gives_the_same_image_in_every_format(tmp_path, order):
    for n, signs in enumerate(itertools.product((1, -1), repeat=3)):
        file = nibabel.Nifti1Image(VALUES.astype("i2"), AFFINE).as_reoriented(np.c_[order, signs])
        values = np.asarray(file.dataobj)
        nibabel.save(file, tmp_path / "a.nii")
        save_nrrd(tmp_path / "a.nrrd", values, file.affine, ["RAS", "LPS", "left-anterior-superior"][n % 3])
        save_series(tmp_path / str(n), values, file.affine)
        for name in ("a.nii", "a.nrrd", str(n)):
            assert_same_in_the_world(mp.read_image(tmp_path / name))


def test_a_tilted_series_among_other_files(tmp_path):
    folder, tilted = tmp_path / "étude 1" / "CT", AFFINE.copy()
    tilted[:3, 2] += 0.4 * tilted[:3, 1]
    files = save_series(folder, VALUES, tilted)
    structures = save_structures(folder / "RS.dcm", [("a", [np.eye(3)])])
    save(folder / "DICOMDIR", SOPClassUID=uid.MediaStorageDirectoryStorage, SeriesInstanceUID=None)
    save(folder / "scout", np.ones((8, 8)), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save(folder / "dose report", np.ones((8, 8)), SOPClassUID=uid.SecondaryCaptureImageStorage)
    for name in (".DS_Store", "._IM0.dcm", "notes.txt"):
        (folder / name).write_bytes(b"\0\0\0\1Bud1")
    bare = pydicom.dcmread(files[1])
    bare.preamble, bare.file_meta = None, pydicom.dataset.FileMetaDataset()
    bare.save_as(files[1], implicit_vr=True)
    for path in (folder.parent, folder, files[1], files[3]):
        image = mp.read_image(path)
        np.testing.assert_array_equal(image.values, VALUES)
        np.testing.assert_allclose(image.grid.affine, tilted, atol=1e-4)
    assert {frame_of_reference(path) for path in (folder, files[0], structures)} == {FRAME}
    assert frame_of_reference(save_nrrd(tmp_path / "a.nrrd")) is None
    with pytest.raises(mp.InputError, match="RTSTRUCT"):
        mp.read_image(structures)


def test_a_file_picks_its_series_from_several(tmp_path):
    files = save_series(tmp_path, VALUES, AFFINE, SeriesDescription="CT 3 mm")
    save_series(tmp_path, -VALUES, AFFINE, "MR", SeriesInstanceUID=f"{FRAME}.9", SeriesDescription="T1")
    assert_same_in_the_world(mp.read_image(files[0]))
    with pytest.raises(mp.InputError, match=r"2 series.*CT 3 mm.*T1"):
        mp.read_image(tmp_path)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: files[1].unlink(), "missing"),
        (lambda files: shutil.copy(files[2], files[2].with_name("copy")), "doubled"),
        (lambda files: save_series(files[0].parent, VALUES, AFFINE, "E", EchoTime=9), "several echoes"),
        (lambda files: save_series(files[0].parent, VALUES, AFFINE, "T", TriggerTime=9), "several times"),
        (lambda files: save(files[0], VALUES[..., 0].T, **plane(np.eye(4), 0)), "orientation"),
        (lambda files: save(files[0], VALUES[..., 0].T), "no valid ImageOrientationPatient"),
        (lambda files: cut(files[4], -6), "truncated"),
        (lambda files: cut(files[4], 400), "truncated"),
        (lambda files: [save(file, Rows=30000, Columns=30000) for file in files], "limit"),
        (lambda files: [file.unlink() for file in files], "no DICOM images"),
    ],
)
def test_a_broken_series_is_refused_by_its_cause(tmp_path, spoil, message):
    spoil(save_series(tmp_path, VALUES, AFFINE))
    with pytest.raises(mp.InputError, match=f": .*{message}"):
        mp.read_image(tmp_path)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_reconstructed_nm_file_stacks_by_the_sign_of_its_spacing(tmp_path, sign):
    first = plane(AFFINE, 0)
    keys = NM | {"PixelSpacing": first.pop("PixelSpacing"), "DetectorInformationSequence": [item(**first)]}
    keys |= {"SpacingBetweenSlices": 3 * sign, "SliceVector": [1, 2, 3, 4, 5]}
    path = save(tmp_path / "nm", VALUES.T, ImageType=["DERIVED", "PRIMARY", "RECON TOMO"], **keys)
    np.testing.assert_array_equal(mp.read_image(path).values, VALUES)
    assert_same_in_the_world(mp.read_image(path), AFFINE @ np.diag([1, 1, sign, 1]))
    with pytest.raises(mp.InputError, match="NM projections"):
        mp.read_image(save(path, VALUES.T, ImageType=["ORIGINAL", "PRIMARY", "TOMO"], **keys))


def test_an_enhanced_file_with_its_frames_out_of_order(tmp_path):
    order, first = [2, 0, 4, 1, 3], plane(AFFINE, 0)
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=first["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=first["PixelSpacing"])],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=plane(AFFINE, k)["ImagePositionPatient"])],
            PixelValueTransformationSequence=[item(RescaleSlope=1, RescaleIntercept=-k)],
        )
        for k in order
    ]
    keys = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    stored = [VALUES[:, :, k].T + k for k in order]
    path = save(tmp_path / "ct.dcm", stored, SOPClassUID=uid.EnhancedCTImageStorage, **keys)
    assert_same_in_the_world(mp.read_image(path))


def test_slices_in_lossless_jpeg(tmp_path):
    pytest.importorskip("gdcm")
    for k, file in enumerate(save_series(tmp_path, VALUES, AFFINE)):
        writer = sitk.ImageFileWriter()
        writer.SetImageIO("GDCMImageIO")
        writer.SetCompressor("JPEG")
        writer.Execute(sitk.GetImageFromArray(VALUES[:, :, k].T.astype("i2")), str(file), True, -1)
        packed = pydicom.dcmread(file)
        assert packed.file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
        packed.update(plane(AFFINE, k) | {"SeriesInstanceUID": FRAME})
        packed.save_as(file)
    assert_same_in_the_world(mp.read_image(tmp_path))


def test_nrrd_written_detached_and_in_centimetres(tmp_path):
    path = save_nrrd(tmp_path / "é b.NRRD", extra='space units: "cm" "cm" "cm"\n')
    assert_same_in_the_world(mp.read_image(path), np.diag([10, 10, 10, 1]) @ AFFINE)
    mp.write_image(tmp_path / "out.nrrd", mp.Image(VALUES, mp.Grid.from_affine(VALUES.shape, AFFINE)))
    sitk.WriteImage(sitk.ReadImage(tmp_path / "out.nrrd"), tmp_path / "out.nhdr")
    assert_same_in_the_world(mp.read_image(tmp_path / "out.nhdr"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-30], "truncated"),
        (lambda content: content.replace(b"sizes: 3 4 5", b"sizes: 3000 4000 5000"), "limit"),
        (lambda content: content.replace(b"\nspace", b"\n#"), "left cannot be told"),
    ],
)
def test_a_broken_nrrd_is_refused_by_its_cause(tmp_path, spoil, message):
    path = save_nrrd(tmp_path / "a.nrrd")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(mp.InputError, match=f": .*{message}"):
        mp.read_image(path)


@pytest.mark.parametrize("modality", ["MR_T1", "PET"])
def test_real_dicom_equals_its_nifti(data, modality):
    series = mp.read_image(data / "ibsi-sarcoma/dicom/STS_003" / modality / "image")
    nifti = mp.read_image(data / f"ibsi-sarcoma/nifti/STS_003/{modality}_image.nii.gz")
    np.testing.assert_allclose(series.values, nifti.values, rtol=1e-6)
    np.testing.assert_allclose(series.grid.affine, nifti.grid.affine, atol=1e-4)


def test_an_unknown_format_is_told_what_is_read(tmp_path):
    (tmp_path / "a.vtk").write_text("# vtk DataFile Version 3.0")
    with pytest.raises(mp.InputError, match=r"not NIfTI.*NRRD, DICOM or an Interfile"):
        mp.read_image(tmp_path / "a.vtk")


def test_a_real_nm_reconstruction_agrees_with_itk(data):
    path = data / "nmqc-jaszczak-recon/Jaszack.dcm"
    image, itk = mp.read_image(path), sitk.ReadImage(path)
    np.testing.assert_array_equal(image.values, sitk.GetArrayFromImage(itk).T)
    corner = itk.TransformIndexToPhysicalPoint((127, 100, 44))
    np.testing.assert_allclose(image.grid.to_world([127, 100, 44]) * [-1, -1, 1], corner, atol=1e-3)
