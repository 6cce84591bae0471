"""An activity image as DICOM: a PET-style series of slices, which is what viewers overlay and quantify."""

import datetime
import importlib.metadata
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float
from nibabel import orientations
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, PositronEmissionTomographyImageStorage, generate_uid
from pydicom.valuerep import DT

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.dicom.attributes import decimals
from margpl.io.dicom.files import moment, reading
from margpl.io.dicom.inherited import inherited
from margpl.io.dicom.injection import injected_at, state_injection
from margpl.io.frames import SWAP_LPS_RAS

_UNITS = {"BQML": ("Bq/ml", "Becquerels/milliliter"), "CNTS": ("{counts}", "Counts")}
_LARGEST_STORED = 2**15 - 1


def _axial(image: Image) -> tuple[Float[np.ndarray, "x y z"], Float[np.ndarray, "4 4"]]:
    """The voxels reordered to run left, back and up as nearly as they can, and their affine in LPS."""
    values, affine = np.atleast_3d(np.asarray(image.values, float)), SWAP_LPS_RAS @ image.grid.affine
    turn = orientations.io_orientation(affine)
    affine = affine @ orientations.inv_ornt_aff(turn, values.shape)
    if abs(affine[:, 0] @ affine[:, 1]) > 1e-4 * np.prod(np.linalg.norm(affine[:, :2], axis=0)):
        raise InputError("DICOM cannot hold slices whose rows and columns are not at right angles.")
    if not np.isfinite(values).all():
        raise InputError("DICOM cannot hold voxels that are NaN or infinite.")
    return orientations.apply_orientation(values, turn), affine


def _state_decay(
    series: Dataset,
    is_corrected: bool,
    reference_time: datetime.datetime | None,
    injected: datetime.datetime | None,
) -> None:
    """Viewers take START to mean corrected to the series' time, and ADMIN to the injection."""
    acquired = moment(series.AcquisitionDate, series.AcquisitionTime)
    start = reference_time and reference_time.replace(tzinfo=None)
    series.DecayCorrection, series.FrameReferenceTime = "START" if is_corrected else "NONE", 0
    if is_corrected:
        series.DecayFactor = 1
    if start:
        drug = next(iter(series.RadiopharmaceuticalInformationSequence), Dataset())
        elapsed = ((acquired or start) - start).total_seconds()
        series.DecayCorrectionDateTime = str(DT(start))
        series.DecayFactor = decimals([2 ** (elapsed / float(drug.get("RadionuclideHalfLife") or np.inf))])
        if acquired and injected and abs((injected - start).total_seconds()) < 1 < elapsed:
            series.DecayCorrection, start = "ADMIN", acquired
        else:
            series.FrameReferenceTime = decimals([1000 * elapsed])
    start = start or acquired or datetime.datetime.now()
    series.SeriesDate, series.SeriesTime = f"{start:%Y%m%d}", f"{start:%H%M%S.%f}"


def _value_mapping(units: str, slope: float) -> Dataset:
    code, mapping = Dataset(), Dataset()
    code.CodeValue, code.CodeMeaning = _UNITS[units]
    code.CodingSchemeDesignator = "UCUM"
    mapping.LUTLabel, mapping.LUTExplanation = units, code.CodeMeaning
    mapping.MeasurementUnitsCodeSequence = [code]
    mapping.add_new("RealWorldValueFirstValueMapped", "SS", -_LARGEST_STORED)
    mapping.add_new("RealWorldValueLastValueMapped", "SS", _LARGEST_STORED)
    mapping.RealWorldValueSlope, mapping.RealWorldValueIntercept = slope, 0.0
    return mapping


def write_dicom(
    folder: str | Path,
    image: Image,
    source: Dataset | None = None,
    units: Literal["BQML", "CNTS"] = "CNTS",
    reference_time: datetime.datetime | None = None,
    description: str = "margpl",
    *,
    half_life: float | None = None,
    corrections: Sequence[str] = (),
    injection_time: datetime.datetime | None = None,
) -> None:
    """Write one file a slice into a new or empty folder, in the patient, study and frame of `source`.

    `reference_time` is the time that the values were decay-corrected to. Without it, becquerels that have a
    `half_life`, in seconds, are those of the scan's start. `corrections` are DICOM's terms for the others
    that were made, such as "ATTN" and "SCAT".
    `injection_time` takes the place of the source's, which is left out if its day is in doubt.
    """
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists. A DICOM series needs a new or empty folder.")
    if units not in _UNITS:
        raise InputError(f"The units must be one of {', '.join(_UNITS)}, not {units!r}.")
    values, affine = _axial(image)
    spacing = np.linalg.norm(affine[:3, :2], axis=0)
    directions = (affine[:3, :2] / spacing).T
    normal = np.cross(*directions)
    # One slope for the series, since some viewers apply the first slice's to all.
    (slope,) = decimals([np.abs(values).max() / _LARGEST_STORED or 1.0])
    is_corrected = bool(reference_time or (units == "BQML" and half_life))
    with reading("The scan"):
        series = inherited(source or Dataset(), half_life, bool(half_life or injection_time))
        injected = injection_time or injected_at(series, half_life, reference_time)
        state_injection(series, injected)
        _state_decay(series, is_corrected, reference_time, injected)
    if not description.isascii():
        series.SpecificCharacterSet = "ISO_IR 192"
    attributes = {
        "SOPClassUID": PositronEmissionTomographyImageStorage,
        "Modality": "PT",
        "Manufacturer": "margpl",
        "SoftwareVersions": importlib.metadata.version("margpl"),
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": 1000,
        "SeriesDescription": " ".join(description.replace("\\", "/").split())
        .encode()[:64]
        .decode(errors="ignore"),
        "SeriesType": ["STATIC", "IMAGE"],
        "ImageType": ["DERIVED", "PRIMARY"],
        "CountsSource": "EMISSION",
        "CollimatorType": None,
        "CorrectedImage": [*corrections, *["DECY"] * is_corrected, *["DCAL"] * (units == "BQML")],
        "Units": units,
        "RealWorldValueMappingSequence": [_value_mapping(units, float(slope))],
        "RescaleSlope": slope,
        "RescaleIntercept": 0,
        "NumberOfSlices": values.shape[2],
        "PixelSpacing": decimals(spacing[::-1]),
        "SliceThickness": decimals([abs(affine[:3, 2] @ normal)]),
        "ImageOrientationPatient": decimals(directions.ravel()),
    }
    for keyword, value in attributes.items():
        setattr(series, keyword, value)
    series.file_meta = FileMetaDataset()
    series.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    folder.mkdir(parents=True, exist_ok=True)
    for k, plane in enumerate(np.rint(values / float(slope)).astype("<i2").T):
        position = (affine @ [0, 0, k, 1])[:3]
        series.ImagePositionPatient, series.SliceLocation = (
            decimals(position),
            decimals([position @ normal]),
        )
        series.InstanceNumber = series.ImageIndex = k + 1
        series.set_pixel_data(plane, "MONOCHROME2", 16)  # With a new SOPInstanceUID.
        series.save_as(folder / f"{k + 1:04d}.dcm", enforce_file_format=True)
