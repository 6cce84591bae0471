"""Every key of a study, in groups. The commands' options and their help are made from these alone."""

from collections.abc import Callable, Collection
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import numpy as np
import pydantic
from jaxtyping import Array, Float
from pydantic import Field

from margpl.boundary.level_set import Boundary
from margpl.geometry.image import Image
from margpl.io.scans.scan import Scan
from margpl.io.scans.windows import SCATTER_METHODS
from margpl.io.scans.writers import WRITERS
from margpl.io.settings import Integer, Number, Table, first_problem, one_of
from margpl.io.transforms import DIRECTIONS
from margpl.io.volumes.mask_values import KINDS
from margpl.methods.table import METHODS, default_method
from margpl.mri.inputs import ESTIMATORS, LARGEST_RADIUS
from margpl.penalties.schemes import SCHEMES
from margpl.projectors.collimator import Collimator
from margpl.refine.priors import Priors
from margpl.studies import values
from margpl.studies.values import each_parsed_by, file_or, numbers, parsed_by
from margpl.studies.wording import StudyError

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _TableType
else:
    _TableType = type(Table)

REGISTRATION_SD_MM = 2.0

ImageSource = Path | Image
BinsSource = Path | Float[Array | np.ndarray, "view *bins"]
AnImage = Annotated[ImageSource | None, parsed_by(file_or(Image))]
Bins = Annotated[BinsSource | None, parsed_by(file_or(*values.ARRAYS))]
Points = Annotated[tuple[tuple[float, ...], ...], pydantic.BeforeValidator(values.points)]
Time = Annotated[datetime | None, parsed_by(values.clock_time)]


def key(placeholder: str | None, text: str, default: Any = None, **limits: Any) -> Any:
    """`placeholder` stands for the value in the help. A default of () lets the option repeat."""
    return Field(default, title=placeholder, description=text, **limits)


def flag(text: str) -> Any:
    return key(None, text, False)


def choice(names: Collection[str], text: str, default: str | None = None) -> Any:
    field = key(f"[{'|'.join(names)}]", text, default)
    field.metadata.append(one_of(*names))
    return field


def _error_of(what: str, default: float) -> Any:
    return key("PERCENT", f"The standard error of {what}. Default: {100 * default:g}.", ge=0, le=50)


class _Absent:
    def __get__(self, *_: object) -> NoReturn:
        raise AttributeError


class _KeysType(_TableType):
    """Without `ABCMeta.register`, which pydantic would take for the default of the key of that name."""

    register = _Absent()


class Keys(Table, frozen=True, metaclass=_KeysType):
    """A table whose bad values raise `InputError`. A key that is None is left out."""

    def __init__(self, **given: Any) -> None:
        try:
            super().__init__(**{name: value for name, value in given.items() if value is not None})
        except pydantic.ValidationError as error:
            raise StudyError.about_key(*first_problem(error)) from None


def part[Group: Keys](keys: Keys, group: type[Group]) -> Group:
    """The keys of one group."""
    return group.model_construct(**{name: getattr(keys, name) for name in group.model_fields})


def with_files[Group: Keys](keys: Group, change: Callable[[Path], object]) -> Group:
    """A copy in which each path is `change(path)`."""

    def changed(value: Any) -> Any:
        if isinstance(value, Keys):
            return with_files(value, change)
        if isinstance(value, tuple):
            return tuple(map(changed, value))
        return change(value) if isinstance(value, Path) else value

    return keys.model_copy(update={name: changed(getattr(keys, name)) for name in keys.model_fields_set})


class Physics(Keys, frozen=True):
    """The scanner and the body, and how to read the projections."""

    mu: AnImage = key("FILE", "The attenuation map, per cm.")
    ct: AnImage = key("FILE", "The CT, in Hounsfield units, in place of --mu.")
    no_attenuation: bool = flag("Model no attenuation.")
    psf: Annotated[
        tuple[float, ...] | Collimator | None, parsed_by(values.or_object(Collimator, numbers(2)))
    ] = key(
        "SLOPE,SIGMA0_MM", "The blur: σ = slope × distance + σ₀. 0,0 for none. For PET, 0,σ (default 0,0)."
    )
    collimator: Annotated[tuple[float, ...] | None, parsed_by(numbers(3))] = key(
        "HOLE,LENGTH,INTRINSIC", "In place of --psf: the holes' size and the crystal's FWHM, in mm."
    )
    energy: Number | None = key("KEV", "The photons' energy, for --ct and --collimator. Default: the file's.")
    window: Integer | None = key(
        "N", "The photopeak's energy window, from 1, if the file leaves a choice.", ge=1
    )
    writer: str | None = choice(WRITERS, "Whose conventions the projections follow. Default: whom they name.")
    radius: Annotated[tuple[float, ...] | None, parsed_by(numbers())] = key(
        "MM[,MM…]", "The orbit's radius, or one for each view. Default: the file's."
    )
    heads: Integer | None = key("N", "How many heads counted at the same time. Default: the file's.", ge=1)
    additive: Bins = key("FILE", "Projections of the expected scatter and randoms.")
    norm: Bins = key("FILE", "Each bin's efficiency, which multiplies: the inverse of STIR's factors.")


class Corrections(Keys, frozen=True):
    """What the projections' own file says of scatter and randoms."""

    scatter: str | None = choice(
        SCATTER_METHODS,
        "Estimate scatter from the file's energy windows. Default: auto; with --additive, none.",
    )
    dew_weight: Number | None = key("K", "Take scatter as this multiple of the lower window's counts.")
    subtracted_randoms: Annotated[Path | None, parsed_by(file_or())] = key(
        "FILE", "For a precorrected PET sinogram: a smooth estimate of its randoms."
    )


class Frames(Keys, frozen=True):
    assume_registered: bool = flag("Take positions as they are, even in differing frames.")


class Placement(Frames, frozen=True):
    """Where the anatomy and its regions lie in the scan's frame."""

    anatomy: AnImage = key("FILE", "The MRI.")
    transform: Annotated[Path | Float[np.ndarray, "4 4"] | None, parsed_by(values.matrix_or_file)] = key(
        "FILE",
        "Place the anatomy and regions: ITK's transform, or a 4 × 4 matrix from anatomy to scan (RAS).",
    )
    transform_direction: str | None = choice(
        DIRECTIONS,
        "Which way --transform takes points. NiftyReg's and greedy's matrices are scan-to-anatomy.",
    )
    register: bool = flag("Place them by registering the anatomy to the CT.")


class Marks(Keys, frozen=True):
    """Regions that are marked by seeds or masks."""

    seed: Points = key("X,Y,Z", "A point in a region, in the anatomy's mm (RAS). May repeat.", ())
    seed_voxel: Points = key(
        "I,J,K", "A voxel of the anatomy in a region, from 0, in the file's order. May repeat.", ()
    )
    mask: Annotated[tuple[ImageSource, ...], each_parsed_by(file_or(Image))] = key(
        "FILE", "A binary mask, label map, probability map, DICOM SEG or RTSTRUCT. May repeat.", ()
    )
    label: Annotated[tuple[str, ...], each_parsed_by(values.name_or_number)] = key(
        "NAME", "A label or ROI of the mask to use. May repeat. Default: all.", ()
    )
    mask_values: str | None = choice(KINDS, "What the masks hold. Default: whichever they plainly do.")
    mask_sd: Number | None = key(
        "MM", "The masks' RMS error. Default: a tenth of the thickness, from 0.5 to 2."
    )
    refine_mask: bool = flag("Move the masks, within their error, to the anatomy's edges.")
    knots: Integer | None = key(
        "N", "A seed's spline coefficients. Default: chosen from the anatomy.", ge=1, le=400
    )
    estimator: str = choice(ESTIMATORS, "How to find a seed's boundary. Default: spline.", "spline")
    largest_radius: Number = key(
        "MM",
        f"The largest mean radius that a seed's region may have. Default: {LARGEST_RADIUS:g}.",
        LARGEST_RADIUS,
        gt=0,
    )


def _registration_sd(default: str) -> Any:
    text = "The registration's error along each axis, with half a degree for each mm."
    return key("MM", f"{text} Default: {default}.", ge=0)


class Regions(Marks, frozen=True):
    """A study's regions."""

    boundary: Annotated[Path | Boundary | None, parsed_by(file_or(Boundary))] = key(
        "FILE", "Regions that `margpl boundary` saved: its boundary.json."
    )
    registration_sd: Number | None = _registration_sd(
        f"that which --boundary holds, or {REGISTRATION_SD_MM:g}"
    )


class Solving(Keys, frozen=True):
    """The method, its settings and its grid."""

    method: str | None = key(
        "NAME",
        f"One of {', '.join(METHODS)}. Default: {default_method(True)} with a region, "
        f"else {default_method(False)}.",
    )
    beta: Number | None = key("B", "The relative β. Default: chosen from the data.")
    resolution: Number | None = key("MM", "Choose β for this full width at half maximum.")
    weights: str | None = choice(SCHEMES, "The weight scheme. Default: binary; for taylor, smooth.")
    diagonals: bool = flag("Use 8 or 26 neighbours, not 4 or 6.")
    iterations: Integer | None = key(
        "N", "For osem and kernel, how many (default 4). Otherwise, the most.", ge=1
    )
    subsets: Integer | None = key(
        "N", "Default: 10 for osem and kernel, else one for every 4 to 8 views.", ge=1
    )
    width: Integer | None = key(
        "N", "Voxels across the image. Default: as many as hold the body.", ge=4, le=1024
    )
    voxel: Number | None = key("MM", "For PET, the voxels' width. Default: a bin's.", ge=0.1)
    psf_sd: Number | None = _error_of("the blur's width", Priors.psf_sd)
    additive_sd: Number | None = _error_of("the scatter and randoms", Priors.additive_sd)
    mu_sd: Number | None = _error_of("the attenuation map", Priors.mu_sd)
    priors: Annotated[Priors | None, parsed_by(values.only(Priors))] = None
    export_weights: bool = flag("Also write the averaged weights, for other software.")


class Units(Keys, frozen=True):
    """What takes an image to becquerels."""

    calibration: Number | None = key(
        "CPS_PER_MBQ", "One head's sensitivity in air, for results in Bq/mL and Bq."
    )
    calibration_sd: Number | None = key("PERCENT", "The sensitivity's standard uncertainty.", ge=0, le=50)
    seconds_per_view: Number | None = key("S", "How long a view was counted. Default: the file's.")
    nuclide: str | None = key("NAME", "The radionuclide, as Lu-177, for its half-life. Default: the file's.")
    half_life: Number | None = key("HOURS", "Default: that of the radionuclide.")
    scan_start: Time = key("TIME", "As 2025-01-31T09:30. Default: the file's.")
    reference_time: Time = key("TIME", "Correct decay to this time. Default: the scan's start.")
    injection_time: Time = key("TIME", "For the DICOM result's SUV. Default: the file's.")


class Acquisition(Keys, frozen=True):
    """The scan itself."""

    projections: Annotated[Path | Scan | None, parsed_by(file_or(Scan))] = key(
        "PROJECTIONS", "SPECT projections (DICOM NM or Interfile), or a PET sinogram (Interfile)."
    )
    hours: Number | None = key("HOURS", "The time since the injection, for a column of the tables.", ge=0)


class BoundaryKeys(Frames, Marks, frozen=True):
    """Those of `margpl boundary`."""

    anatomy: AnImage = key("ANATOMY", "The MRI, as DICOM, NIfTI, NRRD or Interfile.")
    registration_sd: Number | None = _registration_sd("0")


class ProjectKeys(Frames, Physics, frozen=True):
    """Those of `margpl project`."""

    image: AnImage = key("IMAGE", "The activity, as DICOM, NIfTI, NRRD or Interfile.")
    like: Annotated[Path | Scan | None, parsed_by(file_or(Scan))] = None
