"""Interfile from each program that writes it, and the keys that change geometry or scale."""

import dataclasses
import itertools
import shutil
import subprocess

import numpy as np
import pytest

import margpl as mp
from margpl.io.scans.orientation import require_orientation_fits
from tests.dicom_files import save
from tests.point_source import PIXEL, SOURCE, VIEWS, camera_file, frames, interfile, projections, source_in
from tests.support import ellipsoid

SIMIND = {"!originating system": "simind", "start angle": 0}
TURN = frames(180 + 30 * np.arange(VIEWS))
needs_medcon = pytest.mark.skipif(not shutil.which("medcon"), reason="XMedCon's medcon is not installed")


def assert_source_in_place(scan):
    np.testing.assert_allclose(source_in(scan), SOURCE, atol=0.1)


@pytest.mark.parametrize(("first", "step"), [(180, 30), (180, -30), (230, 30), (230, -30)])
@pytest.mark.parametrize(
    ("name", "keys", "start"),
    [
        ("unknown", {}, lambda first, _: first),
        ("stir", {"!version of keys": "STIR6.0", "originating system": "simind"}, lambda first, _: first),
        ("simind", SIMIND, lambda first, _: first - 180),
        ("stir", SIMIND | {"!number format": "float"}, lambda first, _: first),
        (
            "xmedcon",
            {"conversion program": "(X)MedCon", "patient rotation": "prone"},
            lambda first, _: 180 - first,
        ),
        ("gate", {"data description": "GATE simulation"}, lambda first, step: np.sign(step) * (first - 180)),
        ("unknown", {"data description": "Like the GATE simulation"}, lambda first, _: first),
    ],
)
def test_each_writers_angles(tmp_path, name, keys, start, first, step):
    path = projections(tmp_path / "scan.hs", keys | {"start angle": start(first, step) % 360}, first, step)
    assert_source_in_place(scan := mp.read_projections(path))
    assert scan.writer.name == name
    assert any("unverified" in note for note in scan.notes) == ((name, first, step) == ("simind", 230, -30))


def test_gates_two_heads_in_double_precision(tmp_path):
    path = projections(tmp_path / "gate.hdr", {"data description": "GATE simulation"}, step=-30)
    frames(180 - 30 * np.arange(VIEWS)).astype("<f8").tofile(path.with_suffix(".raw"))
    lines = [
        line for line in path.read_text().splitlines() if "INTERFILE" not in line and "radius" not in line
    ]
    head = "\n".join(lines).replace("short float", "double").replace("pixel := 4", "pixel := 8")
    head = head.replace("projections := 12", "projections := 6").replace("rotation := 360", "rotation := 180")
    heads = [head.replace("angle := 180", f"angle := {start}") for start in (0, 180)]
    path.write_text("\n".join(["number of detector heads := 2", *heads]))
    with pytest.raises(mp.InputError, match="--radius"):
        mp.read_projections(path)
    assert_source_in_place(scan := mp.read_projections(path, radius=150))
    assert scan.stops.tolist() == 2 * list(range(6))


def test_the_user_may_name_the_writer(tmp_path):
    assert_source_in_place(
        mp.read_projections(projections(tmp_path / "a.hs", {"start angle": 0}), writer="interfile")
    )
    path = projections(tmp_path / "a.hs", SIMIND | {"start angle": 180})
    assert_source_in_place(scan := mp.read_projections(path, writer="stir"))
    mp.write_projections(tmp_path / "ours.hs", scan)
    assert_source_in_place(ours := mp.read_projections(tmp_path / "ours.hs"))
    assert ours.writer.name == "margpl"
    with pytest.raises(mp.InputError, match="Interfile, so --writer must be one of margpl, stir"):
        mp.read_projections(path, writer="ge")


def converted(folder, dataset):
    save(folder / "nm.dcm", dataset)
    subprocess.run(
        ["medcon", "-w", "-f", "nm.dcm", "-c", "intf", "-o", "nm"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / "nm.h33"


@needs_medcon
@pytest.mark.parametrize("position", ["HFS", "HFP", "FFS", "FFP", "HFDR", "FFDL"])
def test_a_round_trip_through_medcon(tmp_path, position):
    for first, step, heads in itertools.product([0, 50, 180, 270], [30, -30], [1, 2]):
        dataset = camera_file(first, step, heads, nuclide="Tc-99m")
        dataset.PatientPosition = position
        scan = mp.read_projections(converted(tmp_path, dataset), radius=150)
        original = mp.read_projections(tmp_path / "nm.dcm")
        assert_source_in_place(scan)
        np.testing.assert_allclose(
            np.exp(1j * np.subtract(scan.geometry.angles, original.geometry.angles)), 1
        )
        assert np.array_equal(scan.counts, original.counts) and np.array_equal(scan.stops, original.stops)
        # medcon divides a view's time by the number of views.
        assert (scan.energy_kev, scan.seconds) == (original.energy_kev, None)


@needs_medcon
def test_what_medcon_loses_is_asked_for(tmp_path):
    with pytest.raises(mp.InputError, match=r"no 'radius'.*--radius"):
        mp.read_projections(converted(tmp_path, camera_file()))
    with pytest.raises(mp.InputError, match="where each of its 3 heads started"):
        mp.read_projections(converted(tmp_path, camera_file(heads=3)), radius=150)
    path = converted(tmp_path, camera_file(heads=2, shares=(0.2, 1), windows=((108, 126), (126, 154))))
    with pytest.raises(mp.InputError, match="--window"):
        mp.read_projections(path, radius=150)
    np.testing.assert_array_equal(mp.read_projections(path, radius=150, window=2).counts, TURN.swapaxes(1, 2))


@pytest.mark.parametrize(
    ("keys", "radii"),
    [
        ({"program version": "V7.0.1", "radius": None, ";#Radius": 15.5}, [155]),
        ({"program version": "V6.1", "radius": 15}, [150]),
        ({"program version": "V7.0", "radius": 150}, [150]),
        ({"program version": "V10.1", "radius": 35}, [35]),
        ({"orbit": "noncircular", ";# Non-Uniform Orbit File": "orbit.cor"}, 140 + 10 * np.arange(VIEWS)),
    ],
)
def test_siminds_radius_in_its_units(tmp_path, keys, radii):
    (tmp_path / "orbit.cor").write_text("".join(f" {14 + view}.0  10.5\n" for view in range(VIEWS)))
    remarks = {
        ";# Radionuclide": "lu177",
        ";energy window lower level": 187,
        ";energy window upper level": 229,
    }
    scan = mp.read_projections(projections(tmp_path / "scan.h00", SIMIND | keys | remarks))
    np.testing.assert_allclose(scan.geometry.radii, np.resize(radii, VIEWS))
    assert scan.energy_kev == 208.4


@pytest.mark.parametrize("radius", [None, 0, 15])
def test_the_user_may_give_the_radius(tmp_path, radius):
    path = projections(tmp_path / "scan.h00", SIMIND | {"radius": radius})
    with pytest.raises(mp.InputError, match="in mm, with --radius"):
        mp.read_projections(path)
    assert mp.read_projections(path, radius=140).geometry.radii == (140,) * VIEWS
    assert mp.read_projections(path, radius=range(100, 112)).geometry.radii == tuple(range(100, 112))


@pytest.mark.parametrize("step", [30, -30])
def test_the_standards_first_projection_angle(tmp_path, step):
    keys = {"start angle": 0, "first projection angle in data set": 60}
    path = projections(tmp_path / "scan.hs", keys, 180 + 2 * step, step)
    assert_source_in_place(mp.read_projections(path, writer="interfile"))
    with pytest.raises(
        mp.InputError, match=r"'first projection angle in data set' differs.*--writer interfile"
    ):
        mp.read_projections(path)


@pytest.mark.parametrize(("centre", "pixels"), [("Single_value", 1), ("Single_value", -1), ("Corrected", 0)])
def test_a_centre_of_rotation_offset(tmp_path, centre, pixels):
    keys = {"Centre_of_rotation": centre, "!X_offset": pixels * PIXEL or 5, "Y_offset": "0."}
    assert_source_in_place(
        mp.read_projections(projections(tmp_path / "scan.hs", keys, values=np.roll(TURN, pixels, 2)))
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"X_offset": 4},
        {"Y_offset": 4, "Centre_of_rotation": "Single_value"},
        {"Centre_of_rotation": "For_every_angle"},
        {"orbit": "non-circular"},
        {"data compression": "JPEG"},
        {"data encode": "uuencode"},
        {"type of data": "GSPECT"},
        {"number of time frames": 2},
        {"gantry tilt angle (degrees)": 15},
        {"matrix axis label [1]": "axial coordinate"},
        {"quantification units": 2, "image scaling factor [1]": 3},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_a_key_that_cannot_be_obeyed_is_named(tmp_path, keys):
    with pytest.raises(mp.InputError) as refusal:
        mp.read_projections(projections(tmp_path / "scan.hs", keys))
    assert f"'{next(iter(keys))}" in str(refusal.value)


def test_counts_that_are_corrected_for_decay_are_not_corrected_again(tmp_path):
    keys = {"isotope": "Tc-99m", "time per projection (sec)": 600, "decay corrected": "Y"}
    scan = mp.read_projections(projections(tmp_path / "scan.hs", keys))
    assert mp.Calibration.of(scan, 1.0).exposure == pytest.approx(600 * 0.5 ** (300 / 3600 / 6.007), rel=1e-3)


def test_windows_that_share_a_data_file(tmp_path):
    for number, share in enumerate([1, 0.25, 0.5]):
        keys = {"energy window lower level[1]": 126, "energy window upper level[1]": 154}
        keys |= {"data offset in bytes": number * TURN.size * 4}
        path = projections(tmp_path / "window.hdr", keys, values=np.concatenate([TURN, TURN / 4, TURN / 2]))
        np.testing.assert_array_equal(mp.read_projections(path).counts, share * TURN.swapaxes(1, 2))
    with pytest.raises(mp.InputError, match="too long"):
        mp.read_projections(
            projections(path, {"data offset in bytes": 0}, values=np.concatenate([TURN, TURN]))
        )


def test_a_siemens_sinogram_is_called_that(tmp_path):
    keys = {"%SMS-MI header name space": "sinogram subheader", "data format": "sinogram"}
    keys |= {f"matrix axis label [{n}]": label for n, label in enumerate(["bin", "projection", "plane"], 1)}
    with pytest.raises(mp.InputError, match=r"sinogram in Siemens' own layout.*STIR"):
        mp.read_projections(interfile(tmp_path / "mMR.s.hdr", TURN, keys))


def image(path, keys):
    slices = {"!matrix size [3]": 2, "scaling factor (mm/pixel) [3]": 3}
    return mp.read_image(interfile(path, np.full((2, 5, 4), 40), slices | keys))


@pytest.mark.parametrize(
    ("keys", "slices"),
    [
        ({"quantification units": 0.25}, [10, 10]),
        ({"quantification units": 0.25, "image scaling factor[1]": "{0.25, 0.25}"}, [10, 10]),
        (
            {"quantification units": "+2.5e-01", "NUD/rescale slope": 0.25, "NUD/rescale intercept": -3},
            [7, 7],
        ),
        ({"image scaling factor[1]": "{0.5, 2}"}, [20, 80]),
        ({"quantification units": "Bq/ml"}, [40, 40]),
    ],
)
def test_an_images_scale(tmp_path, keys, slices):
    np.testing.assert_array_equal(image(tmp_path / "a.hv", keys).values, np.broadcast_to(slices, (4, 5, 2)))


def test_siminds_map_has_its_slices_spacing_as_a_remark(tmp_path):
    keys = SIMIND | {"scaling factor (mm/pixel) [3]": None, ";# scaling factor (mm/pixel) [3]": 6.8}
    np.testing.assert_allclose(image(tmp_path / "map.hct", keys).grid.spacing, [PIXEL, PIXEL, 6.8])


def test_an_image_with_no_offsets_lies_where_its_writer_puts_it(tmp_path):
    stir = {"!version of keys": "STIR6.0"}
    offsets = {
        f"first pixel offset (mm) [{axis}]": mm for axis, mm in enumerate([-2 * PIXEL, -2 * PIXEL, 0], 1)
    }
    assert image(tmp_path / "a.hv", stir).grid == image(tmp_path / "a.hv", stir | offsets).grid
    assert image(tmp_path / "a.hv", {}).grid.centre.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "keys",
    [
        {"slice orientation": "Coronal"},
        {"oblique reconstruction": "Y"},
        {"matrix axis label [1]": "z"},
        {"patient orientation": "feet_in", "conversion program": "(X)MedCon"},
    ],
)
def test_an_image_whose_axes_are_in_doubt_is_refused(tmp_path, keys):
    with pytest.raises(mp.InputError) as refusal:
        image(tmp_path / "a.hv", keys)
    assert "'{} := {}'".format(*next(iter(keys.items()))) in str(refusal.value)


@pytest.fixture(scope="module")
def thorax():
    """Expected counts, geometry and map of a body with one large lung, that tapers to one end."""
    geometry = mp.SpectGeometry.circular(24, 24, 6, 14.0, 200.0)
    geometry = dataclasses.replace(geometry, angles=np.add(geometry.angles, 0.5), centre=(0.0, 0.0, 0.0))
    grid = geometry.grid()
    body = ellipsoid(grid, [0, -10, 25], [150, 100, 85], fineness=2)
    lung, hot = (
        ellipsoid(grid, at, size, fineness=2) for at, size in [([65, 10, 20], 50), ([-60, -40, 0], 25)]
    )
    mu = mp.Image((0.15 * body - 0.11 * lung).clip(0), grid)
    projector = mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0.02, 1.5))
    return np.asarray(projector.forward(5 * body + 30 * hot)), geometry, mu


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("start angle := 208", "start angle := 28", "turned by 180°.*--writer"),
        ("start angle := 208", "start angle := 151", "counted the other way"),
        ("CCW", "CW", "other direction"),
        ("head_in", "feet_in", "lies the other way round"),
        ("Radius := 200", "Radius := 20", "inside the body.*--radius"),
    ],
)
def test_a_header_that_the_attenuation_map_contradicts(tmp_path, thorax, old, new, message):
    counts, geometry, mu = thorax
    mp.write_projections(
        path := tmp_path / "a.hs", mp.Scan(np.random.default_rng(0).poisson(counts), geometry)
    )
    path.write_text(path.read_text().replace("margpl", "Acme").replace(old, new))
    with pytest.raises(mp.InputError, match=message):
        mp.scan_projector(mp.read_projections(path), mu=mu, blur=mp.Collimator(0.02, 1.5))


def test_a_named_writer_is_not_checked(tmp_path, thorax):
    counts, geometry, mu = thorax
    mp.write_projections(tmp_path / "a.hs", mp.Scan(counts[:, ::-1], geometry))
    scan = mp.read_projections(tmp_path / "a.hs", writer="stir")
    assert mp.scan_projector(scan, mu=mu, blur=mp.Collimator(0.02, 1.5)).data_shape == counts.shape


def test_other_faults_are_not_blamed_on_the_orientation(thorax):
    counts, geometry, mu = thorax
    rng, views = np.random.default_rng(0), np.arange(24)[:, None, None]
    for faulty in (
        rng.poisson(counts / 100),
        1e-4 * counts,
        counts + counts.mean(),
        counts * (views % 6 > 0),
    ):
        require_orientation_fits(faulty, geometry, mu)
    for values in (0.6 * mu.values, mu.values * (np.arange(6) < 4), np.roll(mu.values, 1, axis=0)):
        require_orientation_fits(counts, geometry, mp.Image(values, mu.grid))
