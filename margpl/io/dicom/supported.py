"""Refusing, by name, the kinds of DICOM NM acquisition that margpl does not model."""

import numpy as np
from pydicom import Dataset

from margpl.errors import InputError
from margpl.io.dicom.attributes import items, numbers, words

_OTHER_COLLIMATORS = {
    "PINH": "a pinhole collimator",
    "FANB": "a fan-beam collimator",
    "CONE": "a cone-beam collimator",
    "SLNT": "a slant-hole collimator",
    "ASTG": "an astigmatic collimator",
    "DIVG": "a diverging collimator",
    "NONE": "no collimator",
}
_MOST_TILT_DEGREES = 2.0


def require_supported(header: Dataset) -> None:
    _require_tomo(header)
    _require_parallel_holes(header)
    if "STARGUIDE" in "".join(words(header, "ManufacturerModelName")):
        raise InputError(
            "this is a StarGuide scan, whose heads swivel. margpl models only heads that face the axis."
        )
    if any(
        numbers(each, "ZoomCenter").any() for each in [header, *items(header, "DetectorInformationSequence")]
    ):
        raise InputError(
            "Zoom Center (0028,0032) is not zero, so the axis may be off the middle of the frames. Use a "
            "scan with no pan or, if the pan is only along the axis, set that attribute to zero."
        )
    mappings = items(header, "RealWorldValueMappingSequence")
    if items(header, "ModalityLUTSequence") or any("RealWorldValueLUTData" in each for each in mappings):
        raise InputError("its values pass through a look-up table (Modality LUT). Export the raw counts.")


def _require_tomo(header: Dataset) -> None:
    remedy = "Export the raw projections: modality NM, image type TOMO."
    modality, kind = words(header, "Modality"), words(header, "ImageType")[2:]
    if modality not in ([], ["NM"], ["ST"], ["OT"]):
        raise InputError(f"this is DICOM of modality {modality[0]}, not SPECT projections. {remedy}")
    if any(word.startswith("RECON") for word in kind) or (not kind and "SliceVector" in header):
        raise InputError(f"this is a reconstructed image (RECON TOMO), not projections. {remedy}")
    if "GATED TOMO" in kind or len(set(numbers(header, "TimeSlotVector"))) > 1:
        raise InputError("these projections are gated (GATED TOMO). Export the sum of their time slots.")
    if kind[:1] not in ([], ["TOMO"]) or "TRANSMISSION" in kind:
        raise InputError(f"this is an image of type {' '.join(kind)}, not emission projections. {remedy}")


def _require_parallel_holes(header: Dataset) -> None:
    for detector in [header, *items(header, "DetectorInformationSequence")]:
        kind = "".join(words(detector, "CollimatorType"))[:4]
        name = "".join(filter(str.isalpha, "".join(words(detector, "CollimatorGridName"))))
        other = _OTHER_COLLIMATORS.get(kind)
        if other is None and kind != "PARA":
            named = [_OTHER_COLLIMATORS[code] for code in ("PINH", "FANB", "CONE") if code in name]
            focused = ["a focusing collimator"] * bool(numbers(detector, "FocalDistance").any())
            other = next(iter(named + focused), None)
        if other:
            raise InputError(
                f"the scan was taken with {other}, and margpl models only parallel holes. "
                "Use a scan with a parallel-hole collimator."
            )
        if np.any(np.abs(tilt := numbers(detector, "GantryDetectorTilt")) > _MOST_TILT_DEGREES):
            raise InputError(
                f"a detector is tilted by {tilt[0]:g}°, and margpl models only ones parallel to the axis."
            )
