"""The options that describe the scanner and the body, and those that pick a scan from its file."""

import dataclasses
import enum
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from margpl.cli.options import numbers, option
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.images import read_image
from margpl.io.projections import read_alike, read_projections
from margpl.io.scans.scan import Scan
from margpl.io.scans.windows import SCATTER_METHODS
from margpl.io.scans.writers import WRITERS
from margpl.projectors.attenuation import attenuation_from_ct
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet_geometry import PetGeometry

ScatterName = enum.StrEnum("ScatterName", {name: name for name in SCATTER_METHODS})  # type: ignore[misc]
WriterName = enum.StrEnum("WriterName", {name: name for name in WRITERS})  # type: ignore[misc]


@dataclasses.dataclass(frozen=True)
class Physics:
    mu: Annotated[Path | None, option("FILE", "The attenuation map, per cm.")] = None
    ct: Annotated[Path | None, option("FILE", "The CT, in Hounsfield units, in place of --mu.")] = None
    no_attenuation: Annotated[bool, typer.Option("--no-attenuation", help="Model no attenuation.")] = False
    psf: Annotated[
        str | None,
        option(
            "SLOPE,SIGMA0_MM",
            "The blur: σ = slope × distance + σ₀. 0,0 for none. For PET, 0,σ (default 0,0).",
        ),
    ] = None
    collimator: Annotated[
        str | None,
        option("HOLE,LENGTH,INTRINSIC", "In place of --psf: the holes' size and the crystal's FWHM, in mm."),
    ] = None
    energy: Annotated[
        float | None, option("KEV", "The photons' energy, for --ct and --collimator. Default: the file's.")
    ] = None
    window: Annotated[
        int | None, option("N", "The photopeak's energy window, from 1, if the file leaves a choice.", min=1)
    ] = None
    writer: Annotated[
        WriterName | None, option(None, "Whose conventions the projections follow. Default: whom they name.")
    ] = None
    radius: Annotated[
        str | None, option("MM[,MM…]", "The orbit's radius, or one for each view. Default: the file's.")
    ] = None
    heads: Annotated[
        int | None, option("N", "How many heads counted at the same time. Default: the file's.", min=1)
    ] = None
    additive: Annotated[Path | None, option("FILE", "Projections of the expected scatter and randoms.")] = (
        None
    )
    norm: Annotated[
        Path | None, option("FILE", "Each bin's efficiency, which multiplies: the inverse of STIR's factors.")
    ] = None

    @property
    def map_file(self) -> Path | None:
        return self.ct or self.mu

    def read(self, path: Path, **corrections: Any) -> Scan:
        radius = None if self.radius is None else numbers("--radius", self.radius, self.radius.count(",") + 1)
        return read_projections(
            path, window=self.window, writer=self.writer, radius=radius, heads=self.heads, **corrections
        )

    def attenuation(self, scan: Scan) -> Image | None:
        if (self.mu is not None) + (self.ct is not None) + self.no_attenuation != 1:
            raise InputError("Give one of --mu FILE, --ct FILE and --no-attenuation.")
        if self.ct is not None:
            return attenuation_from_ct(read_image(self.ct), self._energy(scan, "--ct"))
        return None if self.mu is None else read_image(self.mu)

    def blur(self, scan: Scan) -> Collimator:
        if isinstance(scan.geometry, PetGeometry):
            if self.collimator:
                raise InputError("A PET scanner has no collimator. Give its resolution as --psf 0,SIGMA_MM.")
            return Collimator(*numbers("--psf", self.psf or "0,0", 2))
        if self.psf and not self.collimator:
            return Collimator(*numbers("--psf", self.psf, 2))
        if self.collimator and not self.psf:
            hole, length, intrinsic = numbers("--collimator", self.collimator, 3)
            return Collimator.from_holes(hole, length, intrinsic, self._energy(scan, "--collimator"))
        raise InputError(
            "Give either --psf SLOPE,SIGMA0_MM (0,0 for no blur) or --collimator HOLE,LENGTH,INTRINSIC."
        )

    def extra_counts(self, scan: Scan) -> jax.Array | float:
        return 0.0 if self.additive is None else read_alike(self.additive, scan.geometry, self.writer)

    def efficiencies(self, scan: Scan) -> jax.Array | None:
        return None if self.norm is None else read_alike(self.norm, scan.geometry, self.writer)

    def _energy(self, scan: Scan, needy: str) -> float:
        energy = scan.energy_kev if self.energy is None else self.energy
        if energy is None:
            raise InputError(
                f"{needy} needs the photons' energy, which the projections do not give. Add --energy."
            )
        return energy


@dataclasses.dataclass(frozen=True)
class Corrections:
    scatter: Annotated[
        ScatterName | None,
        option(
            None, "Estimate scatter from the file's energy windows. Default: auto; with --additive, none."
        ),
    ] = None
    dew_weight: Annotated[
        float | None, option("K", "Take scatter as this multiple of the lower window's counts.")
    ] = None
    subtracted_randoms: Annotated[
        Path | None, option("FILE", "For a precorrected PET sinogram: a smooth estimate of its randoms.")
    ] = None

    def read(self, path: Path, physics: Physics) -> Scan:
        return physics.read(
            path,
            scatter=self.scatter or ("none" if physics.additive and not self.dew_weight else "auto"),
            dew_weight=self.dew_weight,
            subtracted_randoms=self.subtracted_randoms,
        )
