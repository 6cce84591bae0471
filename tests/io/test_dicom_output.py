import datetime
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.io.dicom.output import write_dicom
from tests.io.dicom_support import FRAME, assert_valid_pet, item, save

VALUES = np.random.default_rng(0).uniform(0, 3e5, (4, 5, 6))
IMAGE = mp.Image(VALUES, mp.Grid.centred(VALUES.shape, 2.0))
OBLIQUE = Rotation.from_rotvec([0.2, 0.1, -0.3]).as_matrix()


@pytest.fixture
def source(tmp_path):
    drug = item(
        Radiopharmaceutical="Ioflupane é", RadionuclideTotalDose=185, RadiopharmaceuticalStartTime="090000"
    )
    keys = {"PatientName": "TEST^FANTÔME", "PatientID": "7", "StudyInstanceUID": f"{FRAME}.1"}
    keys |= {"StudyDate": "20240229", "AcquisitionDate": "20240229", "AcquisitionTime": "120000"}
    keys |= {"SpecificCharacterSet": "ISO_IR 100", "RadiopharmaceuticalInformationSequence": [drug]}
    return pydicom.dcmread(save(tmp_path / "scan.dcm", Modality="NM", **keys))


@pytest.mark.parametrize("axes", [-np.eye(3), np.eye(3), np.eye(3)[:, [2, 1, 0]], OBLIQUE])
@pytest.mark.parametrize("ndim", [2, 3])
def test_itk_finds_each_value_at_its_place(tmp_path, axes, ndim):
    values = VALUES if ndim == 3 else VALUES[:, :, 0]
    axes = axes if ndim == 3 or abs(axes[2, 2]) == 1 else np.eye(3)[:, [1, 0, 2]]
    grid = mp.Grid.centred(values.shape, (2.0, 3.0, 4.42), (10, -20, -1300.123), axes)
    write_dicom(tmp_path, mp.Image(values, grid))
    names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))
    itk = sitk.ReadImage(names if ndim == 3 else names[0])
    assert np.linalg.det(np.reshape(itk.GetDirection(), (3, 3))) == pytest.approx(1)
    for index in np.ndindex(values.shape):
        lps = (grid.affine @ [*(*index, 0)[:3], 1])[:3] * [-1, -1, 1]
        found = np.array(itk.TransformPhysicalPointToContinuousIndex(lps.tolist()))
        np.testing.assert_allclose(found, found.round(), atol=1e-3)
        assert itk[found.round().astype(int).tolist()] == pytest.approx(values[index], abs=3e5 / 65000)
    assert mp.read_image(tmp_path).grid.voxel_ml == pytest.approx(grid.voxel_ml, rel=1e-5)
    with pytest.raises(mp.InputError, match="new or empty"):
        write_dicom(tmp_path, IMAGE)


@pytest.mark.parametrize(("description", "encoding"), [("margpl", "ISO_IR 100"), ("β = 1", "ISO_IR 192")])
def test_the_series_joins_the_scans_study(tmp_path, source, description, encoding):
    write_dicom(tmp_path / "out", IMAGE, source, description=description)
    slices = [pydicom.dcmread(path) for path in (tmp_path / "out").iterdir()]
    first = slices[0]
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "AcquisitionTime"):
        assert first[keyword].value == source[keyword].value
    assert (first.SeriesDescription, first.SpecificCharacterSet) == (description, encoding)
    assert len({each.SOPInstanceUID for each in [*slices, source]}) == 7
    assert len({each.SeriesInstanceUID for each in [*slices, source]}) == 2
    (drug,) = first.RadiopharmaceuticalInformationSequence
    assert (drug.Radiopharmaceutical, drug.RadionuclideTotalDose) == ("Ioflupane é", 185e6)
    assert source.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose == 185
    assert (first.Units, first.DecayCorrection) == ("CNTS", "NONE")


@pytest.mark.parametrize(
    ("hour", "kind", "series_hour", "factor"),
    [(12, "START", 12, 1), (9, "ADMIN", 12, 8), (11, "START", 11, 2)],
)
def test_the_time_of_the_decay_correction_is_stated(tmp_path, source, hour, kind, series_hour, factor):
    time = datetime.datetime(2024, 2, 29, hour)
    write_dicom(tmp_path / "out", IMAGE, source, "BQML", time, half_life=3600.0, corrections=["ATTN"])
    found = pydicom.dcmread(tmp_path / "out/0001.dcm")
    assert (found.DecayCorrection, int(found.SeriesTime[:2]), found.DecayFactor) == (
        kind,
        series_hour,
        factor,
    )
    assert found.DecayCorrectionDateTime == f"20240229{hour:02d}0000"
    assert (found.Units, found.CorrectedImage) == ("BQML", ["ATTN", "DECY", "DCAL"])


def careless_source():
    """The faults that cameras and anonymizers leave."""
    drug = item(
        RadionuclideCodeSequence=[item(CodeMeaning="99m Technetium")],
        RadiopharmaceuticalCodeSequence=[],
        AdministrationRouteCodeSequence=[item(CodeValue="", CodeMeaning="IV")],
        RadiopharmaceuticalStartDateTime="00000000",
    )
    keys = {"PatientName": "FANTÔME^É", "PatientBirthDate": "00000000", "PatientSex": "U", "PatientAge": "54"}
    keys |= {"StudyID": "longer than sixteen", "AccessionNumber": ["1", "2"], "PatientIdentityRemoved": "YES"}
    keys |= {"AcquisitionDate": "2024.02.29", "AcquisitionTime": "12:00:00", "PatientPosition": "HFP"}
    keys |= {"SpecificCharacterSet": "", "PatientOrientationCodeSequence": [item(CodeMeaning="recumbent")]}
    return item(Modality="NM", RadiopharmaceuticalInformationSequence=[drug], **keys)


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_a_sources_faults_are_not_inherited(tmp_path):
    write_dicom(tmp_path, IMAGE, careless_source())
    found = pydicom.dcmread(tmp_path / "0001.dcm")
    assert (found.PatientName, found.PatientBirthDate, found.StudyID) == ("FANTÔME^É", "", "")
    assert (found.AcquisitionDate, found.AcquisitionTime) == ("20240229", "120000")
    assert found.RadiopharmaceuticalInformationSequence[0].RadionuclideCodeSequence[0].CodeValue == "72454006"


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools' dciodvfy is not installed")
@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
@pytest.mark.parametrize("hour", [None, 9, 12])
@pytest.mark.parametrize("units", ["CNTS", "BQML"])
def test_dciodvfy_finds_no_error_whatever_the_source(tmp_path, source, units, hour):
    ct = item(Modality="CT", PatientPosition="FFDL", SpecificCharacterSet="ISO_IR 192", PatientName="肝^X")
    time = hour and datetime.datetime(2024, 2, 29, hour)
    for name, header in {"none": None, "nm": source, "ct": ct, "careless": careless_source()}.items():
        write_dicom(tmp_path / name, IMAGE, header, units, time, half_life=21600.0)
        assert_valid_pet(tmp_path / name / "0001.dcm")
