"""One patient, in every format: the projections are rays traced in the patient's own coordinates."""

import dataclasses
import itertools

import numpy as np
import pytest

import margpl as mp
from tests.dicom_files import decimals, item, nm_dataset, outwards, place, rightwards, save
from tests.support import relative_error, world_points

BINS, ROWS, BIN_MM, ROW_MM, VIEWS, RADIUS = 24, 8, 4.0, 5.0, 12, 150.0
CENTRE = np.array([9.0, -14.0, 300.0])
TO_RAS = np.array([-1, -1, 1])
# Every view of every case is one of these, so that JAX compiles once.
EVERY_ANGLE = mp.SpectGeometry(
    np.radians(np.arange(0, 360, 10)), [RADIUS] * 36, BINS, ROWS, BIN_MM, ROW_MM, centre=(0.0, 0.0, 0.0)
)
ORBITS = list(itertools.product([1, 2, 3], [0, 180, 50], [30, -30]))
POSITIONS = ["HFS", "HFP", "FFS", "FFP", "HFDR", "HFDL", "FFDR", "FFDL"]


def activity(points):
    return np.exp(-0.5 * np.sum((points - CENTRE - [16, 9, 5]) ** 2, axis=-1) / 8**2)


def mu(points):
    return 0.6 * np.exp(-0.5 * np.sum((points - CENTRE - [-7, 16, 9]) ** 2, axis=-1) / 11**2)


def traced(towards, across, down):
    """The frame [row, column] of a detector, from its three directions in RAS."""
    row, column, depth = np.meshgrid(
        (np.arange(ROWS) - (ROWS - 1) / 2) * ROW_MM,
        (np.arange(BINS) - (BINS - 1) / 2) * BIN_MM,
        np.arange(-50, 50, 2.0),
        indexing="ij",
    )
    points = CENTRE + row[..., None] * down + column[..., None] * across + depth[..., None] * towards
    steps = mu(points) * 0.2
    ahead = np.cumsum(steps[..., ::-1], axis=-1)[..., ::-1] - steps / 2
    return np.sum(activity(points) * np.exp(-ahead), axis=-1) * 2 / BIN_MM


def angles(heads, start, step):
    return start + np.arange(heads)[:, None] * 360 / heads + step * np.arange(VIEWS // heads)


def dicom(heads, start, step, signs=(1, 1)):
    degrees, down = angles(heads, start, step), np.array([0, 0, -signs[1]])
    frames = [traced(TO_RAS * outwards(a), TO_RAS * rightwards(a) * signs[0], down) for a in degrees.ravel()]
    frames = np.reshape(frames, (1, heads, -1, ROWS, BINS))
    return nm_dataset(frames, degrees[:, 0], step, radii=RADIUS, spacing=(ROW_MM, BIN_MM))


def error(scan, attenuation=mu):
    """How far the scan is from our projection of the patient, on the grid that the reader gives."""
    geometry = scan.geometry.placed_on(mp.Grid.centred((2, 2, 2), 1.0, CENTRE + np.array([6, -8, 40])))
    if scan.geometry.centre is None:
        geometry = dataclasses.replace(geometry, centre=tuple(CENTRE))
    points = world_points(geometry.grid())
    projector = mp.spect_projector(
        EVERY_ANGLE, mu=mp.Image(attenuation(points), EVERY_ANGLE.grid()), collimator=mp.Collimator(0, 0)
    )
    tens = np.degrees(geometry.angles) / 10
    np.testing.assert_allclose(tens, tens.round(), atol=1e-6)
    np.testing.assert_allclose(np.abs(np.diff(tens)), 3)
    return relative_error(
        scan.counts, np.asarray(projector.forward(activity(points)))[tens.round().astype(int) % 36]
    )


def read(folder, dataset):
    return mp.read_projections(save(folder / "NM0001", dataset))


def test_the_comparison_sees_a_mirrored_map_and_a_shift(tmp_path):
    scan = read(tmp_path, place(dicom(2, 0, 30), CENTRE))
    for axis in np.eye(3):
        assert error(scan, lambda points, axis=axis: mu(CENTRE + (points - CENTRE) * (1 - 2 * axis))) > 0.1
        assert error(read(tmp_path, place(dicom(2, 0, 30), CENTRE + 2 * axis))) > 0.1


@pytest.mark.parametrize(("heads", "start", "step"), ORBITS)
def test_dicom_in_every_orbit_and_patient_position(tmp_path, heads, start, step):
    # A scanner may store its frames turned or mirrored, and then says so in their orientation.
    for position, signs in zip(POSITIONS, itertools.cycle([(1, 1), (1, -1), (-1, -1)])):
        dataset = place(dicom(heads, start, step, signs), CENTRE, signs, at_detector=len(position) == 4)
        dataset.PatientPosition = position
        scan = read(tmp_path, dataset)
        assert scan.geometry.centre is not None and error(scan) < 0.025, position


@pytest.mark.parametrize(("heads", "start", "step"), ORBITS)
@pytest.mark.parametrize("orientation", [None, [1, 0, 0, 0, 0, -1], [1, 0, 0, 0, 1, 0]])
def test_dicom_with_no_orientation_or_one_for_all_angles(tmp_path, heads, start, step, orientation):
    dataset, halves = dicom(heads, start, step), np.array([-46, -46, 17.5])
    dataset.PatientPosition = "FFS"
    dataset.RotationInformationSequence[0].TableHeight = CENTRE[1]
    for position in [None, [0, 0, 0], TO_RAS * CENTRE + halves, [-CENTRE[0], 0, CENTRE[2] + halves[2]]]:
        for head in dataset.DetectorInformationSequence:
            head.ImageOrientationPatient = orientation
            head.ImagePositionPatient = None if position is None else decimals(position)
        scan = read(tmp_path, dataset)
        assert (scan.geometry.centre is None) == (not np.any(position)) and error(scan) < 0.025, position


@pytest.mark.parametrize("heads", [2, 3])
def test_heads_are_placed_by_their_orientation_where_one_start_angle_is_given(tmp_path, heads):
    dataset = place(dicom(heads, 50, -30), CENTRE)
    for head in dataset.DetectorInformationSequence:
        del head.StartAngle
    scan = read(tmp_path, dataset)
    assert error(scan) < 0.025 and scan.geometry.other_centres == () and scan.notes == ()
    for head in dataset.DetectorInformationSequence:
        del head.ImageOrientationPatient, head.ImagePositionPatient
    if heads == 2:
        assert error(read(tmp_path, dataset)) < 0.025
    else:
        with pytest.raises(mp.InputError, match="where each of its 3 heads started"):
            read(tmp_path, dataset)


@pytest.mark.parametrize(
    ("position", "code", "up"), [("HFS", "", (0, 1)), ("FFP", "", (0, -1)), ("", "F-10319", (1, 0))]
)
def test_the_axis_lies_above_the_table(tmp_path, position, code, up):
    dataset = dicom(1, 0, 30)
    dataset.DetectorInformationSequence[0].ImagePositionPatient = [0, 0, 100]
    dataset.RotationInformationSequence[0].TableHeight, dataset.PatientPosition = 140, position
    modifier = item(PatientOrientationModifierCodeSequence=[item(CodeValue=code)])
    dataset.PatientOrientationCodeSequence = [modifier]
    assert read(tmp_path, dataset).geometry.centre == (140 * up[0], 140 * up[1], 82.5)


@pytest.mark.parametrize(("heads", "start", "step"), ORBITS)
def test_interfile_in_every_orbit_and_patient_position(tmp_path, heads, start, step):
    for end, side in itertools.product(["head_in", "feet_in"], ["supine", "prone"]):
        # The scanner's y is down and its z out of the gantry, and x = z × y.
        y, z = (
            np.array([0, -1 if side == "supine" else 1, 0]),
            np.array([0, 0, -1 if end == "head_in" else 1]),
        )
        x, degrees = np.cross(z, y), angles(heads, start, step)
        turns = np.radians(degrees.ravel() - 180)
        frames = [traced(-np.sin(a) * x - np.cos(a) * y, np.cos(a) * x - np.sin(a) * y, z) for a in turns]
        np.asarray(frames, ">f4").tofile(tmp_path / "scan.s")
        each_head = f"""matrix size [1] := {BINS}
            matrix size [2] := {ROWS}
            scaling factor (mm/pixel) [1] := {BIN_MM}
            scaling factor (mm/pixel) [2] := {ROW_MM}
            number of projections := {VIEWS // heads}
            extent of rotation := {360 / heads}
            direction of rotation := {"CCW" if step > 0 else "CW"}
            radius := {RADIUS}
            """
        (tmp_path / "scan.hs").write_text(
            f"""name of data file := scan.s
            number format := float
            number of bytes per pixel := 4
            patient orientation := {end}
            patient rotation := {side}
            number of detector heads := {heads}
            """
            + "".join(f"{each_head}start angle := {first}\n" for first in degrees[:, 0])
        )
        assert error(mp.read_projections(tmp_path / "scan.hs")) < 0.025, (end, side)


def test_the_projector_chooses_the_position_that_fits_the_map(tmp_path):
    # This far from the origin, the reading nearest to it is the wrong one.
    centre = (0.0, 150.0, 300.0)
    geometry = read(tmp_path, place(dicom(1, 180, 30), centre)).geometry
    air = mp.Image(np.zeros((2, 2, 2)), mp.Grid.centred((2, 2, 2), 1.0, (5, 140, 0)))
    projector = mp.spect_projector(geometry, mu=air, collimator=mp.Collimator(0, 0))
    assert geometry.centre != centre and tuple(projector.grid.centre) == centre
