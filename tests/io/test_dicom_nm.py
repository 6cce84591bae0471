import copy
from datetime import datetime

import numpy as np
import pydicom
import pytest

import margpl as mp
from tests.dicom_files import FRAME_OF_REFERENCE, nm_dataset, place, save, write_nm

FRAMES = np.arange(2 * 3 * 2 * 4).reshape(1, 2, 3, 2, 4)
RADII = np.array([[100, 110, 120], [130, 140, 150]])
# Turning CW from 90°, the head that starts at 270° goes on where the first ends.
COUNTS = FRAMES.reshape(6, 2, 4).swapaxes(1, 2)


def two_heads():
    return nm_dataset(FRAMES, (90, 270), -60, radii=RADII, spacing=(5, 4))


def shuffled(dataset):
    order = [4, 0, 5, 2, 1, 3]
    dataset.PixelData = FRAMES.reshape(6, -1)[order].astype("<u2").tobytes()
    for name in ("DetectorVector", "AngularViewVector"):
        dataset[name].value = np.array(dataset[name].value)[order].tolist()


def without_vectors(dataset):
    del dataset.EnergyWindowVector, dataset.DetectorVector, dataset.RotationVector, dataset.AngularViewVector
    del dataset.ImageType, dataset.EnergyWindowInformationSequence
    dataset.NumberOfDetectors = 2


def radii_in_the_rotation(dataset):
    dataset.RotationInformationSequence[0].RadialPosition = RADII.ravel().tolist()
    for head in dataset.DetectorInformationSequence:
        head.RadialPosition = 125


def an_item_for_each_head(dataset):
    dataset.RotationInformationSequence.append(copy.deepcopy(dataset.RotationInformationSequence[0]))
    for head, rotation in zip(
        dataset.DetectorInformationSequence, dataset.RotationInformationSequence, strict=True
    ):
        rotation.StartAngle, rotation.RadialPosition = head.StartAngle, head.RadialPosition
        del head.StartAngle, head.RadialPosition


def two_rotations(dataset):
    an_item_for_each_head(dataset)
    dataset.DetectorVector, dataset.RotationVector = [1] * 6, dataset.DetectorVector


def rescaled(dataset):
    dataset.PixelData = (2 * FRAMES + 6).astype("<u2").tobytes()
    dataset.RescaleSlope, dataset.RescaleIntercept = 0.5, -3


def compressed(dataset):
    dataset.compress(pydicom.uid.RLELossless)


def deflated(dataset):
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian


def blank(dataset):
    dataset.update(
        dict.fromkeys(["RescaleSlope", "AcquisitionTime", "FrameOfReferenceUID", "CorrectedImage"])
    )
    for head in dataset.DetectorInformationSequence:
        head.update(dict.fromkeys(["CollimatorType", "FocalDistance", "ImageOrientationPatient"]))


@pytest.mark.parametrize(
    "change",
    [
        *(lambda _: None, shuffled, without_vectors, radii_in_the_rotation, an_item_for_each_head),
        *(two_rotations, rescaled, compressed, deflated, blank),
    ],
)
def test_files_as_they_are_really_written_give_the_same_scan(tmp_path, change):
    change(dataset := two_heads())
    scan = mp.read_projections(save(tmp_path / "scan", dataset))
    np.testing.assert_array_equal(scan.counts, COUNTS)
    np.testing.assert_allclose(np.degrees(scan.geometry.angles), -90 - 60 * np.arange(6))
    assert scan.geometry.radii == tuple(RADII.ravel()) and scan.geometry.centre is None
    assert (scan.geometry.bin_size, scan.geometry.row_size) == (4, 5)
    assert scan.stops.tolist() == ([*range(6)] if change is two_rotations else [0, 1, 2] * 2)


def test_a_folder_or_a_file_with_no_preamble(tmp_path):
    dataset = two_heads()
    del dataset.file_meta
    (tmp_path / "A").mkdir()
    dataset.save_as(tmp_path / "A/1", implicit_vr=True)
    (tmp_path / "notes.txt").write_text("Not DICOM")
    ct = two_heads()
    ct.Modality, ct.ImageType = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
    save(tmp_path / "ct", ct)
    np.testing.assert_array_equal(mp.read_projections(tmp_path).counts, COUNTS)
    save(tmp_path / "2", two_heads())
    with pytest.raises(mp.InputError, match=r"2 DICOM files of SPECT projections: 2, A.1"):
        mp.read_projections(tmp_path)


def test_heads_that_return_are_sorted_by_angle_and_keep_their_times(tmp_path):
    dataset = nm_dataset(np.arange(8).reshape(1, 2, 4, 1, 1) * np.ones((2, 4)), (0, 180), 90, radii=100)
    there = dataset.RotationInformationSequence[0]
    there.NumberOfFramesInRotation, there.ActualFrameDuration = 2, 10000
    back = copy.deepcopy(there)
    back.StartAngle, back.RotationDirection, back.ActualFrameDuration = 135, "CW", 20000
    dataset.RotationInformationSequence.append(back)
    dataset.RotationVector, dataset.AngularViewVector = [1, 1, 2, 2] * 2, [1, 2] * 4
    scan = mp.read_projections(save(tmp_path / "scan", dataset))
    np.testing.assert_allclose(np.degrees(scan.geometry.angles) + 180, 45 * np.arange(8), atol=1e-9)
    assert np.asarray(scan.counts)[:, 0, 0].tolist() == [0, 3, 1, 2, 4, 7, 5, 6]
    assert scan.stops.tolist() == [0, 3, 1, 2] * 2 and scan.seconds.tolist() == [10, 20] * 4
    there.TableTraverse, back.TableTraverse = 0, 380
    with pytest.raises(mp.InputError, match="each bed position"):
        mp.read_projections(save(tmp_path / "scan", dataset))


def test_a_centre_of_rotation_offset_is_applied_once(tmp_path):
    dataset = two_heads()
    dataset.DetectorInformationSequence[1].CenterOfRotationOffset = 4
    counts = np.asarray(mp.read_projections(save(tmp_path / "scan", dataset)).counts)
    assert np.array_equal(counts[:3], COUNTS[:3]) and np.array_equal(counts[3:, :3], COUNTS[3:, 1:])
    dataset.CorrectedImage = ["UNIF", "COR"]
    np.testing.assert_array_equal(mp.read_projections(save(tmp_path / "scan", dataset)).counts, COUNTS)


def test_what_the_header_says_of_the_study(tmp_path):
    geometry = mp.SpectGeometry(
        np.radians(np.arange(0, 360, 60)), RADII.ravel(), 4, 2, 4, 5, centre=(1, 2, 3)
    )
    scan = mp.read_projections(write_nm(tmp_path / "scan", COUNTS, geometry, nuclide="^99m^Technetium"))
    np.testing.assert_array_equal(scan.counts, COUNTS)
    assert scan.geometry == geometry and scan.notes == ()
    assert (scan.energy_kev, scan.start) == (140.5, datetime(2020, 1, 2, 12))
    assert scan.half_life == pytest.approx(6 * 3600, rel=0.002) and scan.seconds.tolist() == [20] * 6
    assert scan.frame_of_reference == FRAME_OF_REFERENCE
    assert scan.header.PatientID == "TEST-1" and "PixelData" not in scan.header and "TEST" not in repr(scan)


@pytest.mark.parametrize(
    ("where", "attributes", "message"),
    [
        ("file", {"ImageType": ["DERIVED", "PRIMARY", "RECON TOMO"]}, "reconstructed image"),
        ("file", {"ImageType": ["ORIGINAL", "PRIMARY", "WHOLE BODY"]}, "type WHOLE BODY"),
        ("file", {"ImageType": ["ORIGINAL", "PRIMARY", "GATED TOMO"]}, "gated"),
        ("file", {"ImageType": ["ORIGINAL", "PRIMARY", "TOMO", "TRANSMISSION"]}, "TRANSMISSION"),
        ("file", {"Modality": "CT"}, "modality CT"),
        ("file", {"AngularViewVector": [1, 2, 2, 1, 2, 3]}, "missing or repeated"),
        ("file", {"DetectorVector": [1, 2]}, "frame vectors"),
        ("file", {"PixelSpacing": None}, "Pixel Spacing"),
        ("file", {"NumberOfFrames": 2**30}, "The limit"),
        ("file", {"RescaleIntercept": -5}, "negative"),
        ("file", {"RotationInformationSequence": []}, "Rotation Information Sequence"),
        ("head", {"CollimatorType": "PINH"}, "pinhole"),
        ("head", {"CollimatorType": "FANB"}, "fan-beam"),
        ("head", {"CollimatorType": "CONE"}, "cone-beam"),
        ("head", {"CollimatorType": "SLNT"}, "slant-hole"),
        ("head", {"CollimatorType": "", "CollimatorGridName": "LE Fan Beam"}, "fan-beam"),
        ("head", {"CollimatorType": "UNKN", "FocalDistance": 400}, "focusing"),
        ("head", {"GantryDetectorTilt": 15}, "tilted by 15°"),
        ("head", {"RadialPosition": 0}, "Radial Position .* missing or zero"),
        ("head", {"RadialPosition": [100, 110]}, "one positive radius, or 3"),
        ("head", {"ImageOrientationPatient": [1, 0, 0, 0, 0, 1]}, "left and right are ambiguous"),
        ("rotation", {"NumberOfFramesInRotation": 4}, "missing or repeated"),
        ("rotation", {"RotationDirection": ""}, "CW or CC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_files_are_refused_by_their_cause(tmp_path, where, attributes, message):
    dataset = two_heads()
    head, rotation = dataset.DetectorInformationSequence[1], dataset.RotationInformationSequence[0]
    {"file": dataset, "head": head, "rotation": rotation}[where].update(attributes)
    with pytest.raises(mp.InputError, match=rf"^\S*scan: [^/]*{message}"):
        mp.read_projections(save(tmp_path / "scan", dataset))


def test_a_missing_decoder_is_named(tmp_path):
    if pydicom.pixels.get_decoder(pydicom.uid.HTJ2KLossless).is_available:
        pytest.skip("a decoder for high-throughput JPEG 2000 is installed")
    compressed(dataset := two_heads())
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.HTJ2KLossless
    with pytest.raises(mp.InputError, match=r"High-Throughput JPEG 2000.*pylibjpeg"):
        mp.read_projections(save(tmp_path / "scan", dataset))


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    whole = save(tmp_path / "scan", place(two_heads(), (1, 2, 3))).read_bytes()
    for length in range(0, len(whole), 13):
        (tmp_path / "scan").write_bytes(whole[:length])
        with pytest.raises(mp.InputError):
            mp.read_projections(tmp_path / "scan")


def test_a_vendors_reconstruction_is_refused(data):
    with pytest.raises(mp.InputError, match="RECON TOMO"):
        mp.read_projections(data / "nmqc-jaszczak-recon")
