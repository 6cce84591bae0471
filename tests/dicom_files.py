"""DICOM NM files, written from the standard with no code of the package's."""

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, NuclearMedicineImageStorage, generate_uid

FRAME_OF_REFERENCE = "2.25.1"
TC_PEAK = (126.0, 154.0)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def decimals(values):
    return np.round(np.asarray(values, float), 6).ravel().tolist()


def outwards(degrees):
    """From the axis to a detector, in LPS: 0° is the back and 90° the left."""
    return np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees)), 0])


def rightwards(degrees):
    """Across an upright frame. The anterior view has the patient's left on its right."""
    return np.array([-np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), 0])


def nm_dataset(frames, starts=(0,), step=30, *, radii=150, spacing=(4, 4), windows=(TC_PEAK,), nuclide=None):
    """Few attributes beyond those needed, and no position.

    `frames` are [window, head, view, row, column], `starts` each head's angle, and `step` is negative for CW.
    """
    count, heads, views, rows, columns = frames.shape
    vectors = np.indices((count, heads, views)).reshape(3, -1) + 1
    dataset = item(
        SOPClassUID=NuclearMedicineImageStorage,
        SOPInstanceUID=generate_uid(),
        Modality="NM",
        Manufacturer="TEST",
        ImageType=["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"],
        PixelSpacing=decimals(spacing),
        NumberOfFrames=count * heads * views,
        Rows=rows,
        Columns=columns,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=0,
        EnergyWindowVector=vectors[0].tolist(),
        DetectorVector=vectors[1].tolist(),
        RotationVector=[1] * vectors.shape[1],
        AngularViewVector=vectors[2].tolist(),
        EnergyWindowInformationSequence=[
            item(EnergyWindowRangeSequence=[item(EnergyWindowLowerLimit=low, EnergyWindowUpperLimit=high)])
            for low, high in windows
        ],
        DetectorInformationSequence=[
            item(CollimatorType="PARA", StartAngle=decimals(start % 360), RadialPosition=decimals(own))
            for start, own in zip(starts, np.broadcast_to(radii, (heads, views)), strict=True)
        ],
        RotationInformationSequence=[
            item(
                StartAngle=decimals(starts[0] % 360),
                AngularStep=decimals(abs(step)),
                RotationDirection="CC" if step > 0 else "CW",
                NumberOfFramesInRotation=views,
            )
        ],
    )
    if nuclide:
        code = item(CodeMeaning=nuclide)
        dataset.RadiopharmaceuticalInformationSequence = [item(RadionuclideCodeSequence=[code])]
    if np.any(frames != np.round(frames)) or frames.max() > 65535:
        dataset.RescaleSlope, dataset.RescaleIntercept = f"{frames.max() / 60000:.6e}", 0
        frames = frames / float(dataset.RescaleSlope)
    dataset.PixelData = np.round(frames).astype("<u2").tobytes()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return dataset


def place(dataset, centre, signs=(1, 1), at_detector=False):
    """Give each head its first frame's orientation and position, for a field of view about `centre` (RAS)."""
    for head in dataset.DetectorInformationSequence:
        across, down = signs[0] * rightwards(head.StartAngle), signs[1] * np.array([0, 0, -1])
        halves = (np.array([dataset.Rows, dataset.Columns]) - 1) / 2 * dataset.PixelSpacing
        depth = at_detector * np.ravel(head.RadialPosition)[0] * outwards(head.StartAngle)
        first = np.multiply(centre, [-1, -1, 1]) + depth - halves[0] * down - halves[1] * across
        head.ImageOrientationPatient, head.ImagePositionPatient = decimals([across, down]), decimals(first)
    return dataset


def save(path, dataset):
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_nm(path, counts, geometry, *, heads=2, windows=(TC_PEAK,), nuclide="Tc-99m", seconds=20, **more):
    """A whole file, of `counts` [view, bin, row] or [window, view, bin, row] in an evenly spaced `geometry`.

    The geometry must have the default axes. The scan starts at noon on 2 January 2020, and `more` are
    further attributes.
    """
    counts, degrees = np.asarray(counts), np.degrees(geometry.angles) + 180
    frames = counts.reshape(len(windows), heads, -1, geometry.bins, geometry.rows).swapaxes(3, 4)
    dataset = nm_dataset(
        frames,
        degrees.reshape(heads, -1)[:, 0],
        degrees[1] - degrees[0],
        radii=np.reshape(geometry.radii, (heads, -1)),
        spacing=(geometry.row_size, geometry.bin_size),
        windows=windows,
        nuclide=nuclide,
    )
    dataset.RotationInformationSequence[0].ActualFrameDuration = round(1000 * seconds)
    study = {"PatientName": "TEST^PHANTOM", "PatientID": "TEST-1", "PatientPosition": "HFS"}
    study |= {"StudyInstanceUID": "2.25.2", "SeriesInstanceUID": "2.25.3"}
    study |= {"StudyDate": "20200102", "StudyTime": "113000", "AcquisitionDate": "20200102"}
    dataset.update(study | {"AcquisitionTime": "120000", "FrameOfReferenceUID": FRAME_OF_REFERENCE} | more)
    return save(path, dataset if geometry.centre is None else place(dataset, geometry.centre))
