"""Files of one off-centre source, and where a scan that was read from one puts it."""

import numpy as np

from tests.dicom_files import item, nm_dataset, rightwards

SOURCE = np.array([-30.0, 18.0, 10.0])  # RAS mm from the middle of the field of view
BINS, ROWS, PIXEL, VIEWS = 20, 10, 7.0, 12


def frames(degrees):
    """[view, row, column], upright, at DICOM's angles: 0° is the back and 90° the left."""
    places = np.array([rightwards(angle) @ (SOURCE * [-1, -1, 1]) for angle in degrees])
    across, up = (np.arange(BINS) - (BINS - 1) / 2) * PIXEL, ((ROWS - 1) / 2 - np.arange(ROWS)) * PIXEL
    squares = (across - places[:, None, None]) ** 2 + (up[:, None] - SOURCE[2]) ** 2
    return np.rint(5000 * np.exp(-squares / (2 * 6.0**2)))


def source_in(scan):
    """In RAS mm, from the frames' centroids and the documented meaning of the geometry."""
    geometry, counts = scan.geometry, np.asarray(scan.counts, float)
    bins, rows = (np.arange(n) - (n - 1) / 2 for n in counts.shape[1:])
    across = geometry.bin_size * counts.sum(axis=2) @ bins / counts.sum(axis=(1, 2))
    directions = np.c_[np.cos(geometry.angles), -np.sin(geometry.angles)]
    place = np.linalg.lstsq(directions, across)[0]
    np.testing.assert_allclose(directions @ place, across, atol=0.1)
    height = geometry.row_size * counts.sum(axis=(0, 1)) @ rows / counts.sum()
    return np.array(geometry.axes) @ [*place, height] + (geometry.centre or 0)


def interfile(path, values, keys):
    """A header and its data. A key whose value is None is left out."""
    np.asarray(values, "<f4").tofile(path.with_suffix(".raw"))
    common = {
        "name of data file": path.with_suffix(".raw").name,
        "imagedata byte order": "LITTLEENDIAN",
        "!number format": "short float",
        "!number of bytes per pixel": 4,
        **{f"!matrix size [{axis}]": np.shape(values)[-axis] for axis in (1, 2)},
        **{f"scaling factor (mm/pixel) [{axis}]": PIXEL for axis in (1, 2)},
    }
    lines = (f"{key} := {value}\n" for key, value in (common | keys).items() if value is not None)
    path.write_text("".join(["!INTERFILE :=\n", *lines, "!END OF INTERFILE :=\n"]))
    return path


def projections(path, keys=(), first=180, step=30, values=None):
    """By default STIR's header for a whole turn that begins in front of the patient."""
    orbit = {
        "!number of projections": VIEWS,
        "!extent of rotation": 360,
        "!direction of rotation": "CCW" if step > 0 else "CW",
        "start angle": first,
        "radius": 150,
    }
    return interfile(
        path, frames(first + step * np.arange(VIEWS)) if values is None else values, orbit | dict(keys)
    )


def camera_file(first=180, step=30, heads=1, shares=(1,), **more):
    """A DICOM NM dataset with all that XMedCon needs. `more` are for `nm_dataset`."""
    values = frames(first + step * np.arange(VIEWS)).reshape(heads, -1, ROWS, BINS)
    starts = first + np.arange(heads) * 360 / heads
    dataset = nm_dataset(
        np.rint([share * values for share in shares]), starts, step, spacing=(PIXEL,) * 2, **more
    )
    dataset.update(item(NumberOfEnergyWindows=len(shares), NumberOfDetectors=heads, NumberOfRotations=1))
    dataset.FrameIncrementPointer = [0x00540010, 0x00540020, 0x00540050, 0x00540090]
    dataset.RotationInformationSequence[0].ActualFrameDuration = 30000
    for head in dataset.DetectorInformationSequence:
        head.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
    return dataset
