"""What a new PET series takes from the scan's header, less whatever breaks the standard there."""

import copy
import datetime

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_has_tag, dictionary_VM
from pydicom.uid import generate_uid
from pydicom.valuerep import STR_VR, validate_value

from margpl.io.dicom.attributes import decimals, nuclide_names
from margpl.io.scans.nuclides import nuclides_named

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
# An archive files the series by these, so they stay as they are, valid or not.
_IDENTITY = ("PatientName", "PatientID", "StudyInstanceUID", "FrameOfReferenceUID")
_ENUMERATED = {
    "PatientSex": ("M", "F", "O"),
    "Laterality": ("L", "R"),
    "PatientIdentityRemoved": ("YES", "NO"),
}
_CODE_PARTS = ("CodeValue", "CodingSchemeDesignator", "CodeMeaning")
# Before 1993, dates and times had separators.
_OLD_SEPARATORS = {"DA": ".", "TM": ":"}


def _is_valid(element: DataElement) -> bool:
    if element.VM > 1:
        return not dictionary_has_tag(element.tag) or dictionary_VM(element.tag) != "1"
    if element.VR in STR_VR:
        try:
            validate_value(element.VR, str(element.value), config.RAISE)
        except ValueError:
            return False
    return element.value in _ENUMERATED.get(element.keyword, [element.value])


def _keep_valid(dataset: Dataset) -> None:
    """Remove private, empty and malformed attributes, and codes that lack a part."""
    for element in list(dataset):
        if element.VR == "SQ":
            for each in element.value:
                _keep_valid(each)
            if element.keyword.endswith("CodeSequence"):
                element.value = [code for code in element.value if all(map(code.get, _CODE_PARTS))]
        elif element.VR in _OLD_SEPARATORS and element.VM == 1:
            element.value = str(element.value).replace(_OLD_SEPARATORS[element.VR], "")
        if element.is_private or element.is_empty or not (element.keyword in _IDENTITY or _is_valid(element)):
            del dataset[element.tag]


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


def _state_tracer(drug: Dataset, names: list[str], half_life: float | None, is_nm: bool) -> None:
    drug.pop("CalibrationDataSequence", None)
    if "RadionuclideCodeSequence" not in drug:
        named = [
            nuclide for nuclide in nuclides_named(names) if nuclide.codes and nuclide.codes[-1].isdecimal()
        ]
        drug.RadionuclideCodeSequence = [_snomed(one.codes[-1], one.name) for one in named if len(named) == 1]
    if half_life:
        drug.RadionuclideHalfLife = decimals([half_life])
    # NM gives the dose in MBq, and PET in Bq. Some cameras write Bq already: nobody is given 100 GBq.
    if is_nm and 0 < (drug.get("RadionuclideTotalDose") or 0) < 1e5:
        drug.RadionuclideTotalDose = decimals([drug.RadionuclideTotalDose * 1e6])


def inherited(source: Dataset, half_life: float | None, has_tracer: bool) -> Dataset:
    """The patient, study, frame of reference and tracer of `source`."""
    study = Dataset()
    for keyword in filter(source.__contains__, _ALWAYS + _IF_GIVEN):
        study.add(copy.deepcopy(source[keyword]))
    study.decode()
    if has_tracer and not study.get("RadiopharmaceuticalInformationSequence"):
        study.RadiopharmaceuticalInformationSequence = [Dataset()]
    drugs = [
        (drug, nuclide_names([drug])) for drug in study.get("RadiopharmaceuticalInformationSequence") or ()
    ]
    _keep_valid(study)
    for keyword in _ALWAYS:
        study.setdefault(keyword, None)
    if not all(str(each.value).isascii() for each in study.iterall() if each.VR in STR_VR):
        study.setdefault("SpecificCharacterSet", "ISO_IR 192")
    if study.get("PatientIdentityRemoved") == "YES" and "DeidentificationMethodCodeSequence" not in study:
        study.setdefault("DeidentificationMethod", "Not stated in the source")
    _state_position(study, str(source.get("PatientPosition") or ""))
    study.StudyInstanceUID = study.StudyInstanceUID or generate_uid()
    study.FrameOfReferenceUID = study.FrameOfReferenceUID or generate_uid()
    for drug, names in drugs:
        _state_tracer(drug, names, half_life, source.get("Modality") == "NM")
    return study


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
