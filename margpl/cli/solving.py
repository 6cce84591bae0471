"""The options that choose a method, its settings and its grid."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Annotated, Any

import typer

from margpl.cli.options import option
from margpl.cli.regions import NONE_MARKED
from margpl.errors import InputError
from margpl.methods.problem import Options
from margpl.methods.table import METHODS, default_method, method_named
from margpl.penalties.schemes import SCHEMES
from margpl.refine.priors import Priors
from margpl.solvers.result import Reconstruction

SchemeName = enum.StrEnum("SchemeName", {name: name for name in SCHEMES})  # type: ignore[misc]
DEFAULTS = f"Default: {default_method(True)} with a region, else {default_method(False)}."
STATED_ERRORS = ("psf_sd", "additive_sd", "mu_sd")


def _error_of(what: str, default: float) -> Any:
    return option("PERCENT", f"The standard error of {what}. Default: {100 * default:g}.", min=0, max=50)


@dataclasses.dataclass(frozen=True)
class Solving:
    method: Annotated[str | None, option("NAME", f"One of {', '.join(METHODS)}. {DEFAULTS}")] = None
    beta: Annotated[float | None, option("B", "The relative β. Default: chosen from the data.")] = None
    resolution: Annotated[float | None, option("MM", "Choose β for this full width at half maximum.")] = None
    weights: Annotated[
        SchemeName | None, option(None, "The weight scheme. Default: binary; for taylor, smooth.")
    ] = None
    diagonals: Annotated[bool, typer.Option("--diagonals", help="Use 8 or 26 neighbours, not 4 or 6.")] = (
        False
    )
    iterations: Annotated[
        int | None, option("N", "For osem and kernel, how many (default 4). Otherwise, the most.", min=1)
    ] = None
    subsets: Annotated[
        int | None, option("N", "Default: 10 for osem and kernel, else one for every 4 to 8 views.", min=1)
    ] = None
    width: Annotated[
        int | None,
        option("N", "Voxels across the image. Default: as many as hold the body.", min=4, max=1024),
    ] = None
    voxel: Annotated[float | None, option("MM", "For PET, the voxels' width. Default: a bin's.", min=0.1)] = (
        None
    )

    psf_sd: Annotated[float | None, _error_of("the blur's width", Priors.psf_sd)] = None
    additive_sd: Annotated[float | None, _error_of("the scatter and randoms", Priors.additive_sd)] = None
    mu_sd: Annotated[float | None, _error_of("the attenuation map", Priors.mu_sd)] = None

    @property
    def _stated_errors(self) -> dict[str, Any]:
        return {name: getattr(self, name) / 100 for name in STATED_ERRORS if getattr(self, name) is not None}

    def name(self, has_anatomy: bool, has_regions: bool) -> str:
        """The method, which must have what it needs."""
        name = self.method or default_method(has_regions)
        method = method_named(name)
        if method.needs == "anatomy" and not has_anatomy:
            raise InputError(f"The method '{name}' needs --anatomy FILE.")
        if not has_regions and (method.needs == "boundary" or (has_anatomy and not self.method)):
            raise InputError(NONE_MARKED)
        if not method.has_beta and (self.beta, self.resolution) != (None, None):
            raise InputError(f"The method '{name}' has no β. Set its --iterations and --subsets instead.")
        if self._stated_errors and name != "refined":
            raise InputError(
                "--psf-sd, --additive-sd and --mu-sd are for the intervals of the method 'refined'."
            )
        return name

    def options(self, progress: Callable[[Reconstruction], object], has_window_scatter: bool) -> Options:
        scheme = None if self.weights is None else SCHEMES[self.weights]
        priors = Priors(**self._stated_errors).checked()
        return Options(
            scheme, self.diagonals, self.iterations, self.subsets, self.resolution, progress, priors
        )
