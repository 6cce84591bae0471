"""The DICOM series that `reconstruct` writes, from each kind of source."""

import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest

import margpl as mp
from tests.dicom_files import item, write_nm
from tests.io.dicom_support import FRAME, assert_valid_pet, save_series

GEOMETRY = mp.SpectGeometry.circular(8, 12, 1, 5.0, 60.0)
RUN = ("--psf", "0,0", "--ct", "ct", "--method", "osem", "--subsets", 2, "--calibration", 9, "--out", "out")


@pytest.fixture(autouse=True)
def ct(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = np.pad(np.zeros((8, 8, 1)), [(2, 2), (2, 2), (0, 0)], constant_values=-1000)
    save_series(Path("ct"), body, mp.Grid.centred(body.shape, 5.0).affine, PatientPosition="FFS")


def result():
    """The first slice, which must pass dciodvfy where that is installed."""
    if shutil.which("dciodvfy"):
        assert_valid_pet(Path("out/activity-dicom/0001.dcm"))
    return pydicom.dcmread("out/activity-dicom/0001.dcm")


def test_from_interfile_and_a_dicom_ct(margpl):
    mp.write_projections("scan.hs", mp.Scan(np.ones((8, 12)), GEOMETRY))
    assert (
        margpl("reconstruct", "scan.hs", *RUN, "--energy", 208, "--seconds-per-view", 9, "--half-life", 160)
        is None
    )
    found = result()
    assert found.FrameOfReferenceUID == FRAME and "PatientPosition" not in found
    assert found.PatientGantryRelationshipCodeSequence[0].CodeMeaning == "feet-first"
    assert found.RadiopharmaceuticalInformationSequence[0].RadionuclideHalfLife == 160 * 3600
    assert found.DecayCorrection == "START"
    assert "needs --scan-start" in margpl(
        "reconstruct", "scan.hs", *RUN, "--overwrite", "--injection-time", "2020-01-02T09:00"
    )


@pytest.mark.parametrize(
    ("options", "injected"),
    [
        ((), None),
        (("--injection-time", "2019-12-29T09:00"), "20191229090000"),
        (("--reference-time", "2019-12-29T09:00"), "20191229090000"),
    ],
)
def test_an_injections_time_is_given_only_with_its_day(margpl, capsys, options, injected):
    drug = item(
        Radiopharmaceutical="Lu-177", RadiopharmaceuticalStartTime="090000", RadionuclideTotalDose=7400
    )
    more = {"RadiopharmaceuticalInformationSequence": [drug], "FrameOfReferenceUID": None}
    write_nm(Path("nm"), np.ones((8, 12, 1)), GEOMETRY, windows=[(187, 229)], **more)
    assert margpl("reconstruct", "nm", *RUN, *options) is None
    (drug,) = (found := result()).RadiopharmaceuticalInformationSequence
    assert drug.get("RadiopharmaceuticalStartDateTime") == injected
    assert (
        ("RadiopharmaceuticalStartTime" in drug)
        == bool(injected)
        != ("--injection-time" in capsys.readouterr().err)
    )
    assert found.FrameOfReferenceUID == FRAME
    assert found.DecayCorrection == ("ADMIN" if "--reference-time" in options else "START")
