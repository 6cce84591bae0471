"""A sweep's phantom and scanner, as they are set by hand."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.images import read_image
from margpl.io.settings import NotNegative, Number, Positive, Table, one_of
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.simulation.phantoms import PHANTOMS, WATER_PER_CM, Phantom
from margpl.simulation.population.study import EVERY_KIND
from margpl.simulation.scene import FINENESS, LOW_ENERGY_COLLIMATOR, PET_BLUR_MM

PET_RADIUS_MM = 400.0
PET_WATER_PER_CM = 0.096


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

    def on(self, grid: Grid) -> Phantom:
        """A built-in one is drawn to fill this grid. One from files has its own place."""
        if self.files:
            images: dict[str, Any] = {name: read_image(path) for name, path in self.files.items()}
            return Phantom(**images)
        changes = self.model_dump(exclude={"name"}, exclude_none=True)
        return dataclasses.replace(PHANTOMS[self.name or "hot"], **changes).render(grid.refined(FINENESS))

    def load(self, scanner: ScannerSettings) -> tuple[Phantom, SpectGeometry | PetGeometry]:
        """The phantom, and a scanner that holds it."""
        geometry = scanner.geometry()
        phantom = self.on(geometry.grid(geometry.bins))
        if self.files:
            return phantom, scanner.geometry(phantom.activity.grid)
        if scanner.modality == "pet" and (mu := phantom.mu):
            phantom = phantom._replace(mu=Image(mu.values * (PET_WATER_PER_CM / WATER_PER_CM), mu.grid))
        return phantom, geometry
