import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp

HEADER = """!INTERFILE :=
name of data file := scan.s
imagedata byte order := LITTLEENDIAN
!number format := float
!number of bytes per pixel := 4
!number of projections := 4
!extent of rotation := 360
!direction of rotation := CW
start angle := 180
Radius := 150
!matrix size [1] := 3
!scaling factor (mm/pixel) [1] := 2
!matrix size [2] := 2
!scaling factor (mm/pixel) [2] := 2.5
!END OF INTERFILE :=
"""
ON_DISK = np.arange(24).reshape(4, 2, 3)
FLOATS = ON_DISK.astype("<f4").tobytes()


def read(folder, header=HEADER, payload=FLOATS):
    (folder / "scan.s").write_bytes(payload)
    (folder / "scan.hs").write_bytes(header if isinstance(header, bytes) else header.encode())
    return mp.read_projections(folder / "scan.hs")


@pytest.mark.parametrize(
    ("header", "payload"),
    [
        (HEADER, FLOATS),
        (HEADER.replace("\n", "\r\n").encode("utf-8-sig"), FLOATS),
        (HEADER.upper().replace("SCAN.S", "scan.s").replace("!", "").replace(" := ", "\t:=  "), FLOATS),
        (
            HEADER.replace("Radius := 150", "; Müller\nRadii := {150, 150,\\\n150, 150} ; mm").encode(
                "latin-1"
            ),
            FLOATS,
        ),
        (HEADER.replace("Radius := 150", "Radius := 150\nradius:=150.0"), FLOATS),
        (
            HEADER.replace("[1] := 2\n", "[1] := +2.000000+00\n").replace("scan.s", r"C:\Exports\scan.s"),
            FLOATS,
        ),
        (
            HEADER.replace("LITTLE", "BIG")
            .replace("float", "signed integer")
            .replace("pixel := 4", "pixel := 2"),
            ON_DISK.astype(">i2").tobytes(),
        ),
        (HEADER.replace("start angle", "data offset in bytes := 5\nstart angle"), b"12345" + FLOATS),
    ],
    ids=["clean", "windows", "shouting", "comments", "repeated", "fortran", "integers", "offset"],
)
def test_headers_as_they_are_really_written_give_the_same_scan(tmp_path, header, payload):
    scan = read(tmp_path, header, payload)
    geometry = scan.geometry
    np.testing.assert_array_equal(scan.counts, ON_DISK.transpose(0, 2, 1))
    np.testing.assert_allclose(np.degrees(geometry.angles), [0, -90, -180, -270])
    assert (geometry.radii, geometry.bin_size, geometry.row_size) == ((150,) * 4, 2, 2.5)


@pytest.mark.parametrize(
    ("extent", "views", "step"), [(360, 120, 3), (270, 91, 3), (180, 32, 5.625), (360, 61, 360 / 61)]
)
def test_whether_the_extent_includes_its_end(tmp_path, extent, views, step):
    header = HEADER.replace("360", str(extent)).replace("projections := 4", f"projections := {views}")
    np.testing.assert_allclose(
        np.degrees(np.diff(read(tmp_path, header, bytes(24 * views)).geometry.angles)), -step
    )


@pytest.mark.parametrize(
    ("header", "payload", "message"),
    [
        (HEADER, FLOATS[:-4], "truncated"),
        (HEADER, FLOATS * 2, "too long"),
        (HEADER, np.full(24, np.nan, "<f4").tobytes(), "NaN"),
        (HEADER, np.full(24, -1, "<f4").tobytes(), "negative"),
        (HEADER.replace("Radius := 150", ""), FLOATS, "no 'radius'"),
        (HEADER.replace("Radius := 150", "Radii := {1, 2}"), FLOATS, "one positive radius, or 4"),
        (HEADER.replace("2.5", "2,5"), FLOATS, "decimal point"),
        (HEADER.replace("Radius", "start angle := 0\nRadius"), FLOATS, "several values"),
        (HEADER.replace("[1] := 3", "[1] := 3000000000000"), FLOATS, "The limit"),
        (HEADER.replace("scan.s", "gone.s"), FLOATS, "'gone.s' is missing"),
        (FLOATS, FLOATS, "not an Interfile header"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_files_are_refused_by_their_cause(tmp_path, header, payload, message):
    with pytest.raises(mp.InputError, match=message):
        read(tmp_path, header, payload)


def test_projections_survive_writing(tmp_path):
    scan = read(
        tmp_path, HEADER.replace("CW", "CCW").replace("start", "patient orientation := feet_in\nstart")
    )
    counts, geometry = scan.counts, dataclasses.replace(scan.geometry, radii=(100, 110.5, 120, 130))
    mp.write_projections(tmp_path / "my copy é.hs", mp.Scan(counts, geometry))
    again = mp.read_projections(tmp_path / "my copy é.hs")
    np.testing.assert_array_equal(again.counts, counts)
    assert again.geometry == geometry and np.diag(geometry.axes).tolist() == [1, -1, 1]


def test_image_axes_run_to_the_left_the_back_and_the_feet(tmp_path):
    grid = mp.Grid.centred((2, 3, 4), (1, 2, 3), (10, 20, 30), axes=np.eye(3)[:, [1, 0, 2]])
    image = mp.Image(jnp.arange(24.0).reshape(2, 3, 4), grid)
    mp.write_image(tmp_path / "image.hv", image)
    assert np.fromfile(tmp_path / "image.v", "<f4")[0] == 23  # The voxel farthest right, forward and up.
    np.testing.assert_allclose(
        mp.resample(mp.read_image(tmp_path / "image.hv"), grid), image.values, atol=1e-4
    )


def test_real_headers(data):
    assert mp.read_image(data / "auer-dat-phantom/DaT_Attenuation_72x90x77.h33").grid.spacing.tolist() == [
        2,
        2,
        2,
    ]
    assert mp.read_image(data / "lesion-study/mri.hv").grid.to_world([77, 54, 34]).tolist() == [-27, 19, -5]
    with pytest.raises(mp.InputError, match="an image, not"):
        mp.read_projections(data / "lesion-study/mu.hv")
    with pytest.raises(mp.InputError, match="projections, not"):
        mp.read_image(data / "lesion-study/projections.hs")


@pytest.mark.parametrize(("written", "spacing"), [("1", 2), ("1.5", 3), ("+2.000000+00", 2), ("2", None)])
def test_a_slice_thickness_in_pixels(tmp_path, written, spacing):
    keys = f"number of slices := 4\nslice thickness (pixels) := {written}"
    (tmp_path / "image.hv").write_text(HEADER.replace("!number of projections := 4", keys))
    (tmp_path / "scan.s").write_bytes(FLOATS)
    if spacing is None:
        with pytest.raises(mp.InputError, match="2 mm or 4 mm"):
            mp.read_image(tmp_path / "image.hv")
    else:
        assert mp.read_image(tmp_path / "image.hv").grid.spacing[2] == spacing
