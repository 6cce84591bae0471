"""DICOM NM as GE and Siemens write it, and nuclides with several lines or none."""

import numpy as np
import pydicom
import pytest
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.projectors.materials import attenuation_of
from tests.dicom_files import decimals, item, save
from tests.point_source import BINS, PIXEL, ROWS, SOURCE, VIEWS, camera_file, source_in

GE, SIEMENS = "GE MEDICAL SYSTEMS", "SIEMENS NM"
HALF_WIDTH, HALF_HEIGHT = (BINS - 1) / 2 * PIXEL, (ROWS - 1) / 2 * PIXEL


def made_by(manufacturer, position=None, **more):
    dataset = camera_file(**more)
    dataset.Manufacturer = manufacturer
    dataset.DetectorInformationSequence[0].ImagePositionPatient = position and decimals(position)
    return dataset


def read(folder, dataset, **choices):
    return mp.read_projections(save(folder / "scan", dataset), **choices)


def test_ge_gives_the_corner_of_the_volume(tmp_path):
    # The CT's field is nearer to where the frame would be, if it stood at the detector.
    dataset = made_by(GE, [3 - HALF_WIDTH, -80 - HALF_WIDTH, 100 + HALF_HEIGHT], radii=150)
    ct = mp.Grid.centred((2, 2, 2), 1.0)
    assert read(tmp_path, dataset).geometry.placed_on(ct).centre == (-3, 80, 100)
    assert read(tmp_path, dataset, writer="dicom").geometry.placed_on(ct).centre != (-3, 80, 100)


@pytest.mark.parametrize(
    ("manufacturer", "model", "choices", "heads"),
    [
        (GE, "Tandem_Discovery_670", {}, 2),
        (GE, "Brivo NM615", {}, 1),
        (GE, "", {"heads": 1}, 1),
        ("Acme", "", {"heads": 3}, 3),
    ],
)
def test_heads_that_are_stored_as_one_count_together(tmp_path, manufacturer, model, choices, heads):
    dataset = made_by(manufacturer, nuclide="Tc-99m")
    dataset.ManufacturerModelName = model
    exposure = mp.Calibration.of(read(tmp_path, dataset, **choices), 1.0).exposure
    assert exposure == pytest.approx(30 * 0.5 ** (30 * VIEWS / heads / 2 / 3600 / 6.007), rel=1e-5)


@pytest.mark.parametrize("syntax", [pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian])
def test_ges_private_radii_and_scale(tmp_path, syntax):
    dataset, detector, moves = made_by(GE, radii=200), item(), -5.0 * np.arange(VIEWS)
    offsets = detector.private_block(0x0013, "GEMS_GENIE_1", create=True)
    offsets.add_new(0x1E, "FD", np.outer(moves, [0, 0, 1]).ravel().tolist())
    dataset.private_block(0x0055, "GEMS_GENIE_1", create=True).add_new(0x22, "SQ", [detector])
    dataset.private_block(0x0011, "GEMS_GENIE_1", create=True).add_new(0x3B, "FD", 0.5)
    dataset.file_meta.TransferSyntaxUID = syntax
    scan = read(tmp_path, dataset)
    np.testing.assert_allclose(scan.geometry.radii, 200 + moves)
    np.testing.assert_array_equal(2 * np.asarray(scan.counts), read(tmp_path, made_by(GE)).counts)
    offsets[0x1E].value = [0.0, 0.0, 4.0]
    with pytest.raises(mp.InputError, match=r"\(0055,1022\).*--radius"):
        read(tmp_path, dataset)
    assert read(tmp_path, dataset, radius=180).geometry.radii == (180,) * VIEWS


@pytest.mark.parametrize("syntax", [pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian])
def test_siemens_matrix_takes_the_scan_to_the_ct(tmp_path, syntax):
    dataset, matrix = made_by(SIEMENS, [0, 0, 400 + HALF_HEIGHT]), np.eye(4)
    dataset.RotationInformationSequence[0].TableHeight = 150
    matrix[:3] = np.c_[Rotation.from_rotvec([0.01, -0.02, 0.2]).as_matrix(), [4, -7, 2]]
    block = dataset.private_block(0x0043, "SIEMENS MED NM", create=True)
    block.add_new(0x02, "FD", matrix.ravel().tolist())
    dataset.file_meta.TransferSyntaxUID = syntax
    in_camera = np.append(SOURCE * [-1, -1, 1] + [0, -150, 400], 1)
    np.testing.assert_allclose(
        source_in(read(tmp_path, dataset)) * [-1, -1, 1], (matrix @ in_camera)[:3], atol=0.1
    )
    assert read(tmp_path, dataset, writer="dicom").geometry.centre == (0, 150, 400)
    block[0x02].value = (matrix * [2, 1, 1, 1]).ravel().tolist()
    with pytest.raises(mp.InputError, match=r"\(0043,1002\) is not a rigid"):
        read(tmp_path, dataset)


@pytest.mark.parametrize(
    ("manufacturer", "x"), [(SIEMENS, 0), (SIEMENS, -HALF_WIDTH), ("Acme", 0), ("Acme", 2)]
)
def test_no_table_height_is_no_position(tmp_path, manufacturer, x):
    scan = read(tmp_path, made_by(manufacturer, [x, 0, 400]))
    assert scan.geometry.centre is None and "no Table Height" in scan.notes[-1]


def test_a_file_for_each_window_is_one_scan(tmp_path):
    for name, window, share in [("EM", (126, 154), 1), ("SC", (112, 126), 0.25)]:
        save(tmp_path / name, last := made_by(GE, shares=[share], windows=[window], nuclide="Tc-99m"))
    scan = mp.read_projections(tmp_path)
    np.testing.assert_array_equal(scan.counts, mp.read_projections(tmp_path / "EM").counts)
    assert np.sum(np.asarray(scan.scatter)) / np.sum(np.asarray(scan.counts)) == pytest.approx(0.25, rel=0.01)
    last.AcquisitionDate, last.AcquisitionTime = "20200102", "120000"
    save(tmp_path / "SC", last)
    with pytest.raises(mp.InputError, match="2 DICOM files of SPECT projections: EM, SC"):
        mp.read_projections(tmp_path)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"ZoomCenter": [0, 20]}, "Zoom Center"),
        ({"ManufacturerModelName": "StarGuide"}, "StarGuide"),
        ({"ModalityLUTSequence": [item(ModalityLUTType="US")]}, "Modality LUT"),
        ({"CorrectedImage": ["UNIF", "ATTN"]}, "attenuation is corrected already"),
    ],
)
def test_an_attribute_that_cannot_be_obeyed_is_named(tmp_path, attributes, message):
    (dataset := made_by(GE)).update(attributes)
    mu = mp.Image(np.full((2, 2, 2), 0.15), mp.Grid.centred((2, 2, 2), 20.0))
    with pytest.raises(mp.InputError, match=message):
        mp.scan_projector(read(tmp_path, dataset), mu=mu, blur=mp.Collimator(0, 0))


@pytest.mark.parametrize(
    ("nuclide", "ranges", "shares"),
    [
        ("201 Thallium", [(60, 82), (150, 184)], {70.8: 0.92, 167.4: 0.08}),
        (None, [(60, 82), (150, 184)], {70.8: 0.92, 167.4: 0.08}),
        ("Ga-67", [(83, 103), (166, 203), (270, 330)], {93.3: 0.62, 184.6: 0.26, 300.2: 0.12}),
        ("In-111", [(154, 188), (221, 270)], {171.3: 0.57, 245.4: 0.43}),
    ],
)
def test_summed_photopeaks_are_attenuated_by_their_counts(tmp_path, nuclide, ranges, shares):
    dataset = made_by("Acme", nuclide=nuclide)
    dataset.EnergyWindowInformationSequence[0].EnergyWindowRangeSequence = [
        item(EnergyWindowLowerLimit=low, EnergyWindowUpperLimit=high) for low, high in ranges
    ]
    energy = read(tmp_path, dataset).energy_kev
    for depth, tolerance in [(5, 0.03), (10, 0.005), (15, 0.03)]:
        escaping = sum(
            share * np.exp(-depth * attenuation_of("water", line)) for line, share in shares.items()
        )
        assert np.exp(-depth * attenuation_of("water", energy)) == pytest.approx(escaping, rel=tolerance)


def test_bremsstrahlung_has_no_scatter_windows(tmp_path):
    windows = {"windows": [(60, 105), (105, 195), (195, 285)], "shares": [1, 1, 0.6]}
    scan = read(tmp_path, made_by("Acme", nuclide="90 Yttrium", **windows), window=2)
    assert scan.scatter is None and scan.energy_kev == 150
    with pytest.raises(mp.InputError, match=r"bremsstrahlung.*--additive"):
        read(tmp_path, made_by("Acme", nuclide="Y-90", **windows), window=2, scatter="tew")
    with pytest.raises(mp.InputError, match=r"130% of the counts.*--scatter none"):
        read(tmp_path, made_by("Acme", **windows), window=2)
