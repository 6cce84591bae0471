"""A whole study as a scanner exports it, and as another scanner's MRI comes."""

import csv
import dataclasses
import html.parser
import json
import re
import shutil

import numpy as np
import pydicom
import pytest

import margpl as mp
from margpl.io.dicom.output import write_dicom
from tests.cli.studies import CENTRE, LESION, PSF, RADIUS, write_study
from tests.dicom_files import FRAME_OF_REFERENCE, write_nm
from tests.support import ellipsoid, relative_error

SHIFT = np.array([200.0, -30, 55])
SECRET = "TESTPATIENT"


def write_series(folder, image, frame, intercept=0):
    write_dicom(folder, mp.Image(image.values - intercept, image.grid))
    for path in folder.iterdir():
        dataset = pydicom.dcmread(path)
        dataset.FrameOfReferenceUID, dataset.RescaleIntercept, dataset.PatientName = frame, intercept, SECRET
        dataset.save_as(path)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Tc-99m at 10 and 40 kBq/mL at noon, seen by two heads of 200 counts/s per MBq, with 30% scatter."""
    folder = write_study(tmp_path_factory.mktemp(SECRET), 3)
    mu, true = (mp.read_image(folder / name) for name in ("mu.hv", "true.nii"))
    geometry = mp.read_projections(folder / "scan.hs").geometry.centred_on(mu.grid)
    projector = mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0.02, 1.5))
    seconds = 200 * 0.5 ** ((np.arange(24) % 12 + 0.5) * 200 / 3600 / 6.007)
    peak = projector.forward(true.values * 1e-3 * true.grid.voxel_ml) * 200 * seconds[:, None, None]
    scatter = np.full(peak.shape, 0.3 * peak.mean())
    counts = np.random.default_rng(0).poisson([scatter, peak + scatter])
    windows = ((112, 126), (126, 154))
    write_nm(folder / "NM", counts, geometry, windows=windows, seconds=200, PatientName=SECRET)
    write_series(folder / "CT", mp.Image(1000 * (mu.values / 0.1537 - 1), mu.grid), FRAME_OF_REFERENCE, -1000)

    away = np.eye(4)
    away[:3, 3] = SHIFT
    mri = mp.transformed(mp.read_image(folder / "mri.nii.gz"), away)
    write_series(folder / "MR", mri, "2.25.99", -1)
    np.savetxt(folder / "back.txt", np.linalg.inv(away))
    mask = mp.Image(1.0 * (ellipsoid(mri.grid, LESION + SHIFT, RADIUS) > 0.5), mri.grid)
    mp.write_image(folder / f"={SECRET}.nii", mask)
    return folder


def command(export, out, *more):
    return (
        "reconstruct",
        export / "NM",
        "--ct",
        export / "CT",
        *PSF,
        "--anatomy",
        export / "MR",
        "--out",
        out,
        *more,
    )


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_becquerels_from_dicom_with_no_identifier_in_the_report(margpl, export, tmp_path):
    region = ("--mask", export / f"={SECRET}.nii", "--refine-mask", "--transform", export / "back.txt")
    units = ("--calibration", 200, "--calibration-sd", 3, "--reference-time", "2020-01-02T05:59:35")
    assert margpl(*command(export, tmp_path, *region, *units, "--export-weights")) is None
    with (tmp_path / "uptake.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert row["region"] == f"'={SECRET}"
    mean, total = 2 * 40e3, 2 * 40e3 * 4 / 3 * np.pi * RADIUS**3 / 1000  # One half-life before the scan.
    assert float(row["mean"]) == pytest.approx(mean, rel=0.05)
    assert float(row["total"]) == pytest.approx(total, rel=0.05)
    half_width = (float(row["mean_high"]) - float(row["mean_low"])) / 2 / float(row["mean"])
    assert half_width * np.sqrt(float(row["share_calibration"])) == pytest.approx(1.96 * 0.03, rel=1e-3)

    series, image = (mp.read_image(tmp_path / name) for name in ("activity-dicom", "activity.nii.gz"))
    assert relative_error(mp.resample(series, image.grid), image.values) < 1e-3
    np.testing.assert_allclose(image.grid.centre, CENTRE, atol=1e-3)
    first = pydicom.dcmread(next((tmp_path / "activity-dicom").iterdir()))
    assert (first.FrameOfReferenceUID, first.PatientName, first.Units) == (FRAME_OF_REFERENCE, SECRET, "BQML")
    assert (tmp_path / "weights.nii.gz").exists()

    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert page.tags.count("img") == 4 and all(link.startswith("data:") for link in page.links)
    assert "6.007 h before the scan's start" in page.text
    for text in (page.text, (tmp_path / "run.json").read_text()):
        assert not any(word in text for word in (SECRET, "TEST-1", "2020-01", "20200102", "2.25."))


def test_a_name_from_a_file_stays_text(margpl, export, tmp_path):
    name, mask = "<script>$\\alert(1)$ 肝", mp.read_image(export / f"={SECRET}.nii")
    mp.write_image(tmp_path / "m.nrrd", mask)
    head, _, body = (tmp_path / "m.nrrd").read_bytes().partition(b"\n\n")
    segment = f"\nSegment0_Name:={name}\nSegment0_LabelValue:=1\nSegment0_Layer:=0\n\n"
    (tmp_path / "m.nrrd").write_bytes(head + segment.encode() + body)
    more = ("--mask", tmp_path / "m.nrrd", "--transform", export / "back.txt", "--method", "osem")
    assert margpl(*command(export, tmp_path, *more)) is None
    assert margpl(*command(export, tmp_path, *more, "--overwrite")) is None
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert name in page.text and "script" not in page.tags


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--seed-voxel", "16,14,13"), "differing frames of reference.*--transform FILE or --register"),
        (("--seed-voxel", "16,14,13", "--assume-registered"), "do not overlap"),
        (("--method", "osem", "--calibration-sd", 2), "need --calibration"),
        (("--method", "osem", "--collimator", "1,24,4"), "either --psf"),
        ((), "Mark a region"),
    ],
)
def test_what_is_ambiguous_is_refused(margpl, export, tmp_path, more, message):
    assert re.search(message, margpl(*command(export, tmp_path / "out", *more)))
    assert not (tmp_path / "out").exists()


def test_hounsfield_units_are_no_attenuation_map(margpl, export, tmp_path):
    assert "--ct" in margpl("reconstruct", export / "NM", "--mu", export / "CT", *PSF, "--out", tmp_path)


def test_regions_that_overlap_are_refused(margpl, export, tmp_path):
    twice = ("--mask", export / f"={SECRET}.nii") * 2
    assert "overlap" in margpl("boundary", export / "MR", *twice, "--out", tmp_path)


def test_pet_goes_through_the_same_commands(margpl, tmp_path):
    write_study(tmp_path, 2)
    geometry = mp.PetGeometry.cylindrical(1, 96, 150.0, 5.0, bins=32, bin_size=5.0)
    rng = np.random.default_rng(0)
    for name, values in [("norm", rng.uniform(0.5, 1.5, (48, 32))), ("randoms", np.full((48, 32), 20.0))]:
        mp.write_projections(tmp_path / f"{name}.hs", mp.Scan(values, geometry))
    physics = ("--mu", tmp_path / "mu.hv", "--norm", tmp_path / "norm.hs", "--psf", "0,2")
    like = ("--like", tmp_path / "norm.hs", "--out", tmp_path / "trues.hs")
    assert margpl("project", tmp_path / "true.nii", *physics, *like) is None
    trues, delayed = mp.read_projections(tmp_path / "trues.hs").counts, rng.poisson(20, (48, 32))
    mp.write_projections(tmp_path / "net.hs", mp.Scan(rng.poisson(trues + 20) - delayed, geometry))

    region = ("--anatomy", tmp_path / "mri.nii.gz", "--seed", "42,-32", "--method", "plugin", "--beta", 0.03)
    run = ("reconstruct", tmp_path / "net.hs", *physics, *region, "--width", 24, "--out", tmp_path / "out")
    assert "--subtracted-randoms" in margpl(*run)
    assert margpl(*run, "--subtracted-randoms", tmp_path / "randoms.hs") is None
    uptake = np.genfromtxt(tmp_path / "out/uptake.csv", delimiter=",", names=True, usecols=range(4))
    assert uptake["mean"] == pytest.approx(40, rel=0.08)
    assert json.loads((tmp_path / "out/run.json").read_text())["converged"]


def test_interfile_with_a_dicom_ct_and_a_saved_transform(margpl, export, tmp_path):
    shutil.copy(export / f"={SECRET}.nii", tmp_path / f"{SECRET}  two spaces.nii")
    shutil.copy(export / "back.txt", tmp_path / "anatomy.tfm")
    physics = ("--ct", export / "CT", "--energy", 140, *PSF, "--scan-start", "2020-01-02T12:34")
    region = ("--mask", tmp_path / f"{SECRET}  two spaces.nii", "--transform", tmp_path / "anatomy.tfm")
    more = ("--method", "osem", "--out", tmp_path, "--overwrite")
    assert margpl("reconstruct", export / "scan.hs", *physics, *region, *more) is None
    np.testing.assert_allclose(mp.read_transform(tmp_path / "anatomy.tfm")[:3, 3], -SHIFT, atol=1e-6)
    assert SECRET not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert pydicom.dcmread(next((tmp_path / "activity-dicom").iterdir())).AcquisitionTime == "123400"


def test_a_transform_moves_the_anatomy_and_not_the_field_of_view(margpl, export, tmp_path):
    np.savetxt(tmp_path / "up.txt", np.eye(4) + 20 * np.eye(4, k=3))
    more = ("--anatomy", export / "mri.nii.gz", "--transform", tmp_path / "up.txt", "--method", "osem")
    assert (
        margpl("reconstruct", export / "scan.hs", "--no-attenuation", *PSF, *more, "--out", tmp_path) is None
    )
    np.testing.assert_allclose(mp.read_image(tmp_path / "activity.nii.gz").grid.centre, LESION + 3, atol=1e-3)


def test_a_term_of_another_geometry_is_refused(margpl, export, tmp_path):
    scan = mp.read_projections(export / "scan.hs")
    mp.write_projections(
        tmp_path / "other.hs", mp.Scan(scan.counts, dataclasses.replace(scan.geometry, row_size=2.0))
    )
    more = ("--no-attenuation", *PSF, "--additive", tmp_path / "other.hs", "--out", tmp_path / "out")
    assert "pixel size" in margpl("reconstruct", export / "scan.hs", *more)
