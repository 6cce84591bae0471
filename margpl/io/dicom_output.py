"""An activity image as DICOM: a PET-style series of slices, which is what viewers overlay and quantify."""

import copy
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
from pydicom.valuerep import DT, DSfloat

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.dicom.files import moment, reading
from margpl.io.frames import SWAP_LPS_RAS

# Taken from the source, and left empty if it lacks them: the standard wants them present.
_ALWAYS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("StudyInstanceUID", "AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID"),
    *("PositionReferenceIndicator", "AcquisitionDate", "AcquisitionTime", "ActualFrameDuration"),
    *("RadiopharmaceuticalInformationSequence", "PatientOrientationCodeSequence"),
    *("PatientGantryRelationshipCodeSequence", "Laterality"),
)
_IF_GIVEN = (
    *("SpecificCharacterSet", "IssuerOfPatientID", "PatientAge", "PatientSize", "PatientWeight"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("StudyDescription", "TimezoneOffsetFromUTC"),
)
# The parts of Patient Position, as SNOMED's codes (PS3.16, CID 20 and CID 21).
_ENDS = {"HF": ("102540008", "headfirst"), "FF": ("102541007", "feet-first")}
_SIDES = {
    "S": ("40199007", "supine"),
    "P": ("1240000", "prone"),
    "DR": ("102535000", "right lateral decubitus"),
    "DL": ("102536004", "left lateral decubitus"),
}
# With a shorter half-life, under a thousandth is left after a day, so the injection was within the last one.
_LONGEST_SAME_DAY_HALF_LIFE = 2.4 * 3600
_UNITS = {"BQML": ("Bq/ml", "Becquerels/milliliter"), "CNTS": ("{counts}", "Counts")}
_LARGEST_STORED = 2**15 - 1


def _decimals(values: Sequence[float] | np.ndarray) -> list[DSfloat]:
    """DICOM's decimal strings hold 16 characters."""
    return [DSfloat(f"{value + 0.0:.9g}") for value in values]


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


def _snomed(value: str, meaning: str) -> Dataset:
    code = Dataset()
    code.CodeValue, code.CodingSchemeDesignator, code.CodeMeaning = value, "SCT", meaning
    return code


def _state_position(study: Dataset, position: str) -> None:
    """A PET series has codes for how the patient lies, and may not have Patient Position beside them."""
    if position[:2] in _ENDS and position[2:] in _SIDES and not study.PatientOrientationCodeSequence:
        lying = _snomed("102538003", "recumbent")
        lying.PatientOrientationModifierCodeSequence = [_snomed(*_SIDES[position[2:]])]
        study.PatientOrientationCodeSequence = [lying]
        study.PatientGantryRelationshipCodeSequence = [_snomed(*_ENDS[position[:2]])]


def injected_at(
    source: Dataset, half_life: float | None, reference: datetime.datetime | None
) -> datetime.datetime | None:
    """When the tracer was given, if the day is certain. Many cameras note only the time of day."""
    drug = next(iter(source.get("RadiopharmaceuticalInformationSequence") or ()), Dataset())
    given, time = (
        str(drug.get("RadiopharmaceuticalStartDateTime") or ""),
        drug.get("RadiopharmaceuticalStartTime"),
    )
    if dated := moment(given[:8], given[8:14] or time):
        return dated
    if not (same_day := moment(source.get("AcquisitionDate"), time)):
        return None
    if reference and f"{reference:%H%M%S}" == f"{same_day:%H%M%S}":
        return reference.replace(tzinfo=None)
    acquired = moment(source.AcquisitionDate, source.get("AcquisitionTime"))
    if (
        acquired
        and (half_life or float(drug.get("RadionuclideHalfLife") or np.inf)) < _LONGEST_SAME_DAY_HALF_LIFE
    ):
        return same_day - datetime.timedelta(days=same_day > acquired)
    return None


def _state_injection(series: Dataset, injected: datetime.datetime | None) -> None:
    """Viewers take a time with no date for the scan's own day, so it is given with its date or not at all."""
    for number, drug in enumerate(series.RadiopharmaceuticalInformationSequence):
        if injected and number == 0:
            drug.RadiopharmaceuticalStartDateTime = f"{injected:%Y%m%d%H%M%S}"
            drug.RadiopharmaceuticalStartTime = f"{injected:%H%M%S}"
        for end in ("Start", "Stop"):
            if not drug.get(f"Radiopharmaceutical{end}DateTime"):
                drug.pop(f"Radiopharmaceutical{end}Time", None)


def _study(source: Dataset, half_life: float | None, has_tracer: bool) -> Dataset:
    """What the new series shares with the scan."""
    study = Dataset()
    for keyword in _ALWAYS + _IF_GIVEN:
        if keyword in source:
            study.add(copy.deepcopy(source[keyword]))
        elif keyword in _ALWAYS:
            setattr(study, keyword, None)
    study.remove_private_tags()
    study.decode()
    _state_position(study, str(source.get("PatientPosition") or ""))
    if has_tracer and not study.RadiopharmaceuticalInformationSequence:
        study.RadiopharmaceuticalInformationSequence = [Dataset()]
    study.StudyInstanceUID = study.StudyInstanceUID or generate_uid()
    study.FrameOfReferenceUID = study.FrameOfReferenceUID or generate_uid()
    for drug in study.RadiopharmaceuticalInformationSequence:
        drug.pop("CalibrationDataSequence", None)
        if not drug.get("RadiopharmaceuticalCodeSequence"):
            drug.pop("RadiopharmaceuticalCodeSequence", None)
        drug.setdefault("RadionuclideCodeSequence", [])
        if half_life:
            drug.RadionuclideHalfLife = _decimals([half_life])
        # NM gives the dose in MBq, and PET in Bq. Some cameras write Bq already: nobody is given 100 GBq.
        if source.get("Modality") == "NM" and 0 < (drug.get("RadionuclideTotalDose") or 0) < 1e5:
            drug.RadionuclideTotalDose = _decimals([drug.RadionuclideTotalDose * 1e6])
    return study


def _state_decay(
    series: Dataset, reference_time: datetime.datetime | None, injected: datetime.datetime | None
) -> None:
    """Viewers take START to mean corrected to the series' time, and ADMIN to the injection."""
    acquired = moment(series.AcquisitionDate, series.AcquisitionTime)
    start = reference_time and reference_time.replace(tzinfo=None)
    series.DecayCorrection, series.FrameReferenceTime = "NONE", 0
    if start:
        drug = next(iter(series.RadiopharmaceuticalInformationSequence), Dataset())
        elapsed = ((acquired or start) - start).total_seconds()
        series.DecayCorrectionDateTime = str(DT(start))
        series.DecayFactor = _decimals([2 ** (elapsed / float(drug.get("RadionuclideHalfLife") or np.inf))])
        if acquired and injected and abs((injected - start).total_seconds()) < 1 < elapsed:
            series.DecayCorrection, start = "ADMIN", acquired
        else:
            series.DecayCorrection, series.FrameReferenceTime = "START", _decimals([1000 * elapsed])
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


def acquired_at(source: Dataset, start: datetime.datetime | None) -> Dataset:
    """A copy that says the scan began at `start`. With None, the source's own series has no times left."""
    header = copy.deepcopy(source)
    for keyword in ("AcquisitionDateTime", "AcquisitionDate", "AcquisitionTime"):
        header.pop(keyword, None)
    if start is None:
        header.SeriesDate = header.SeriesTime = None
    else:
        header.AcquisitionDate, header.AcquisitionTime = f"{start:%Y%m%d}", f"{start:%H%M%S}"
    return header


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

    `reference_time` is the time that the values were decay-corrected to, if they were, and `half_life` is in
    seconds. `corrections` are DICOM's terms for the others that were made, such as "ATTN" and "SCAT".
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
    (slope,) = _decimals([np.abs(values).max() / _LARGEST_STORED or 1.0])
    with reading("The scan"):
        series = _study(source or Dataset(), half_life, bool(half_life or injection_time))
        injected = injection_time or injected_at(series, half_life, reference_time)
        _state_injection(series, injected)
        _state_decay(series, reference_time, injected)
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
        "CorrectedImage": [*corrections, *["DECY"] * bool(reference_time), *["DCAL"] * (units == "BQML")],
        "Units": units,
        "RealWorldValueMappingSequence": [_value_mapping(units, float(slope))],
        "RescaleSlope": slope,
        "RescaleIntercept": 0,
        "NumberOfSlices": values.shape[2],
        "PixelSpacing": _decimals(spacing[::-1]),
        "SliceThickness": _decimals([abs(affine[:3, 2] @ normal)]),
        "ImageOrientationPatient": _decimals(directions.ravel()),
    }
    for keyword, value in attributes.items():
        setattr(series, keyword, value)
    series.file_meta = FileMetaDataset()
    series.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    folder.mkdir(parents=True, exist_ok=True)
    for k, plane in enumerate(np.rint(values / float(slope)).astype("<i2").T):
        position = (affine @ [0, 0, k, 1])[:3]
        series.ImagePositionPatient, series.SliceLocation = (
            _decimals(position),
            _decimals([position @ normal]),
        )
        series.InstanceNumber = series.ImageIndex = k + 1
        series.set_pixel_data(plane, "MONOCHROME2", 16)  # With a new SOPInstanceUID.
        series.save_as(folder / f"{k + 1:04d}.dcm", enforce_file_format=True)
