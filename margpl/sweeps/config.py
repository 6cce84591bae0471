"""What a sweep varies, as Python objects or as a TOML file."""

import dataclasses
import itertools
import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from margpl.boundary.spline import DEFAULT_KNOTS
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.images import read_image
from margpl.io.settings import NotNegative, Number, Positive, Table, first_problem, one_of, read_toml
from margpl.methods.solving import require_refinable
from margpl.methods.table import METHODS
from margpl.mri.inputs import ESTIMATORS
from margpl.penalties.schemes import SCHEMES
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.refine.priors import Priors
from margpl.simulation.phantoms import PHANTOMS, WATER_PER_CM, Phantom
from margpl.simulation.population.study import EVERY_KIND
from margpl.simulation.scene import FINENESS, LOW_ENERGY_COLLIMATOR, PET_BLUR_MM

T = TypeVar("T")
DEFAULT_MRI_NOISE = 0.25
SCALAR_PRIORS = [name for name, value in vars(Priors()).items() if not isinstance(value, tuple)]
PRIOR = "prior_"  # Begins the name of a prior's column.
PET_RADIUS_MM = 400.0
PET_WATER_PER_CM = 0.096


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) or np.ndim(value) else [value]


def _none_if_auto(value: Any) -> Any:
    return None if [str(each).lower() for each in _listed(value)] == ["auto"] else value


def _distinct(values: tuple[T, ...]) -> tuple[T, ...]:
    if len(set(values)) < len(values):
        raise ValueError("a value is listed twice")
    return values


Axis = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)]


class ScannerSettings(Table, frozen=True):
    """A circular SPECT orbit, or a PET ring with arc-corrected bins. What is left out follows the phantom."""

    modality: Annotated[str, one_of("spect", "pet")] = "spect"
    dimensions: Literal[2, 3] | None = None
    size: Annotated[int, Field(ge=16, le=512)] | None = None
    views: Annotated[int, Field(ge=1, le=1024)] = 60
    voxel_mm: Positive = 4.0
    radius_mm: Positive | None = None
    psf: tuple[NotNegative, NotNegative] = (LOW_ENERGY_COLLIMATOR.slope, LOW_ENERGY_COLLIMATOR.sigma0)
    additive_share: Annotated[Number, Field(ge=0, le=0.9)] = 0.0
    blur_mm: NotNegative = PET_BLUR_MM
    span: Annotated[int, Field(ge=1)] = 3

    @pydantic.model_validator(mode="after")
    def _one_modality(self) -> Self:
        others = {"psf"} if self.modality == "pet" else {"blur_mm", "span"}
        if misplaced := self.model_dump(include=others, exclude_defaults=True):
            raise ValueError(f"'{min(misplaced)}' does not apply where the modality is '{self.modality}'")
        return self

    @property
    def blur(self) -> Collimator | float:
        return self.blur_mm if self.modality == "pet" else Collimator(*self.psf)

    def geometry(self, to_cover: Grid | None = None) -> SpectGeometry | PetGeometry:
        if to_cover is None:
            bins = self.size or (32 if self.dimensions == 3 else 64)
            rows = bins if self.dimensions == 3 else 1
        elif self.dimensions not in (None, to_cover.ndim):
            raise InputError(f"scanner.dimensions is {self.dimensions}, but the phantom is {to_cover.ndim}D.")
        else:
            corners = to_cover.corners()
            voxels = [math.ceil(extent / self.voxel_mm - 1e-3) for extent in corners.max(0) - corners.min(0)]
            bins, rows = self.size or max(voxels[:2]), (*voxels, 1)[2]
        voxel = self.voxel_mm
        if self.modality == "spect":
            return SpectGeometry.circular(self.views, bins, rows, voxel, self.radius_mm or bins * voxel / 2)
        radius = self.radius_mm or max(PET_RADIUS_MM, bins * voxel)
        rings = PetGeometry.cylindrical(
            rows // 2 + 1, 2 * self.views, radius, 2 * voxel, span=self.span, bins=bins, bin_size=voxel
        )
        return dataclasses.replace(rings, bin_shift=(bins - 1) / 2 - bins // 2)


class PhantomSettings(Table, frozen=True):
    """A built-in phantom, with any changes to its `Lesion`; a `kind` of patient; or a `Phantom`'s files."""

    kind: Annotated[str, one_of(*EVERY_KIND)] | None = None
    volume_ml: Positive | None = None
    name: Annotated[str, one_of(*PHANTOMS)] | None = None
    contrast: Positive | None = None
    size: Annotated[float, Field(gt=0, le=0.25)] | None = None
    roughness: Annotated[float, Field(ge=0, le=0.2)] | None = None
    unevenness: Annotated[float, Field(ge=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=0)] | None = None
    activity: Path | None = None
    mu: Path | None = None
    region: Path | None = None
    anatomy: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        return self.model_dump(include=set(Phantom._fields), exclude_none=True)

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.files and self.files.keys() != self.model_dump(exclude_none=True).keys():
            raise ValueError("give files, or the settings of a built-in phantom, but not both")
        if self.files and not {"activity", "mu", "region"} <= self.files.keys():
            raise ValueError("a phantom from files needs activity, mu and region")
        given = self.model_dump(exclude_none=True).keys()
        if self.kind and (misplaced := given - {"kind", "volume_ml", "contrast", "seed"}):
            raise ValueError(f"'{min(misplaced)}' does not apply to a kind of patient")
        if self.volume_ml and not self.kind:
            raise ValueError("'volume_ml' needs a kind of patient. A built-in phantom has a 'size'")
        return self

    def load(self, scanner: ScannerSettings) -> tuple[Phantom, SpectGeometry | PetGeometry]:
        if self.files:
            images: dict[str, Any] = {name: read_image(path) for name, path in self.files.items()}
            phantom = Phantom(**images)
            return phantom, scanner.geometry(phantom.activity.grid)
        changes = self.model_dump(exclude={"name"}, exclude_none=True)
        lesion, geometry = dataclasses.replace(PHANTOMS[self.name or "hot"], **changes), scanner.geometry()
        phantom = lesion.render(geometry.grid(geometry.bins).refined(FINENESS))
        if scanner.modality == "pet" and (mu := phantom.mu):
            phantom = phantom._replace(mu=Image(mu.values * (PET_WATER_PER_CM / WATER_PER_CM), mu.grid))
        return phantom, geometry


class Sweep(Table, frozen=True):
    """Every combination of the listed values is run `realisations` times. See `Conditions` for the units.

    With `beta = "auto"`, each method chooses its own β from the data of each run. With
    `registered = true`, each run's boundary and anatomy are first shifted onto its scan. `priors` gives
    values for any of the numbers in `Priors`.

    >>> Sweep(beta=[0.01, 0.1], boundary_sd=1).cells()
    [{'counts': 100000.0, 'boundary_sd': 1.0}]
    """

    methods: Axis[Annotated[str, one_of("ideal", *METHODS)]] = ("ideal", "uniform", "plugin", "averaged")
    beta: Annotated[Axis[NotNegative] | None, BeforeValidator(_none_if_auto)] = (
        0.003,
        0.01,
        0.03,
        0.1,
        0.3,
        1.0,
    )
    counts: Axis[Annotated[float, Field(ge=100, le=1e10)]] = (1e5,)
    mri_noise: Axis[NotNegative] | None = None
    boundary_sd: Axis[NotNegative] | None = None
    registration_sd: Axis[NotNegative] | None = None
    knots: Axis[Annotated[int, Field(ge=4, le=400)]] | None = None
    weights: Axis[Annotated[str, one_of(*SCHEMES)]] | None = None
    estimator: Annotated[str, one_of(*ESTIMATORS)] = "spline"
    em_iterations: Annotated[int, Field(ge=1)] | None = None
    registered: bool | None = None
    priors: dict[Annotated[str, one_of(*SCALAR_PRIORS)], Axis[NotNegative]] | None = None
    realisations: Annotated[int, Field(ge=1)] = 32
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    phantom: Annotated[
        PhantomSettings, BeforeValidator(lambda given: {"name": given} if isinstance(given, str) else given)
    ] = PhantomSettings()
    scanner: ScannerSettings = ScannerSettings()

    @pydantic.model_validator(mode="after")
    def _refined_needs_smoothness(self) -> Self:
        for beta in self.beta or () if "refined" in self.methods else ():
            require_refinable(beta)
        return self

    @pydantic.model_validator(mode="after")
    def _patients_have_their_own_scanners(self) -> Self:
        others = self.scanner.model_dump(exclude={"modality"}, exclude_defaults=True)
        if self.phantom.kind and others:
            raise ValueError(
                f"a kind of patient has its own scanner, so 'scanner.{min(others)}' cannot be set"
            )
        return self

    def cells(self) -> list[dict[str, float]]:
        """Each combination of the conditions other than β. With no error of the boundary, it is fitted."""
        noise = self.mri_noise or (None if self.boundary_sd else (DEFAULT_MRI_NOISE,))
        axes = {
            "counts": self.counts,
            "mri_noise": noise,
            "boundary_sd": self.boundary_sd,
            "registration_sd": self.registration_sd,
        } | {PRIOR + name: values for name, values in (self.priors or {}).items()}
        given = {name: values for name, values in axes.items() if values}
        return [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())]

    def settings(self, ndim: int) -> list[dict[str, Any]]:
        """Each combination of a method, its weight scheme and the number of knots."""
        combinations = itertools.product(
            self.methods, self.weights or [None], self.knots or [DEFAULT_KNOTS[ndim]]
        )
        return [
            {"method": method, "weights": weights, "knots": knots} for method, weights, knots in combinations
        ]


def read_sweep(path: str | Path) -> Sweep:
    """Read a sweep from TOML. The phantom's files are relative to that file."""
    path = Path(path)
    try:
        if not (given := read_toml(path)):
            raise InputError(f"{path}: the file sets nothing. List at least the methods.")
        config = Sweep.model_validate(given)
    except pydantic.ValidationError as error:
        keys, problem = first_problem(error)
        where = ".".join(key for key in keys if isinstance(key, str))
        raise InputError(": ".join(filter(None, [str(path), where, problem]))) from error
    files = {name: path.parent / file for name, file in config.phantom.files.items()}
    return config.model_copy(update={"phantom": config.phantom.model_copy(update=files)})
