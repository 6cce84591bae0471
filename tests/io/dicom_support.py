"""Small DICOM files, written attribute by attribute from the standard's definitions."""

import subprocess

import numpy as np
import pydicom
from pydicom import uid

FRAME = "1.2.826.0.1.3680043.8.498.1"
TO_LPS = np.diag([-1.0, -1, 1, 1])


def item(**attributes):
    dataset = pydicom.Dataset()
    dataset.update(attributes)
    return dataset


def decimals(values):
    return [f"{value:.8g}" for value in np.ravel(values)]


def save(path, stored=None, **attributes):
    common = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT", "SeriesInstanceUID": f"{FRAME}.2"}
    dataset = item(
        **common | {"SOPInstanceUID": uid.generate_uid(), "FrameOfReferenceUID": FRAME} | attributes
    )
    if stored is not None:
        dataset.set_pixel_data(np.ascontiguousarray(stored, "i2"), "MONOCHROME2", 16)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, implicit_vr=stored is None, enforce_file_format=True)
    return path


def plane(affine, k):
    """Where slice k lies, given an affine in RAS."""
    lps = TO_LPS @ affine
    across, down = np.linalg.norm(lps[:3, :2], axis=0)
    return {
        "ImagePositionPatient": decimals((lps @ [0, 0, k, 1])[:3]),
        "ImageOrientationPatient": decimals([lps[:3, 0] / across, lps[:3, 1] / down]),
        "PixelSpacing": decimals([down, across]),
    }


def save_series(folder, values, affine, prefix="IM", **attributes):
    """Whole `values`, with a slope for each slice, a wrong thickness, and names out of order."""
    names = np.random.default_rng(0).permutation(values.shape[2])
    return [
        save(
            folder / f"{prefix}{name}",
            (values[:, :, k].T + 5) * 2 ** (k % 3),
            **plane(affine, k) | attributes,
            RescaleSlope=0.5 ** (k % 3),
            RescaleIntercept=-5,
            SliceThickness=7,
        )
        for k, name in enumerate(names)
    ]


def save_structures(path, rois):
    """`rois` are pairs of a name and outlines in RAS. An outline of one point is a marker."""

    def contour(points):
        kind = "POINT" if len(points) == 1 else "CLOSED_PLANAR"
        return item(ContourGeometricType=kind, ContourData=decimals(np.array(points) * [-1, -1, 1]))

    return save(
        path,
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        SpecificCharacterSet="ISO_IR 192",
        SeriesInstanceUID=f"{FRAME}.3",
        FrameOfReferenceUID=None,
        StructureSetROISequence=[
            item(ROINumber=n + 1, ROIName=name, ReferencedFrameOfReferenceUID=FRAME)
            for n, (name, _) in enumerate(rois)
        ],
        ROIContourSequence=[
            item(ReferencedROINumber=n + 1, ContourSequence=list(map(contour, outlines)))
            for n, (_, outlines) in enumerate(rois)
        ][::-1],
    )


def assert_valid_pet(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert "PETImage" in report and "Error" not in report, report
