"""All that there is to say of one reconstruction."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import region_labels
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.methods.problem import Estimate
from margpl.reports.tables import Row, findings, named, ratio_rows, uptake_lines, uptake_rows
from margpl.solvers.result import Reconstruction

REGION_FINENESS = 2  # Voxels of regions.nii.gz along one of the scan.


class Step(NamedTuple):
    """The work so far, how much the image last changed as a share of it, and the solver's estimated error."""

    passes: float
    change: float
    error: float


class History:
    """A solver's `progress` function, which keeps its steps and shows each."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.steps: list[Step] = []
        self._show = show
        self._image: np.ndarray | float = math.nan

    def __call__(self, result: Reconstruction) -> None:
        image, error = np.asarray(result.image, float), float(result.error)
        change = np.linalg.norm(image - self._image) / (np.linalg.norm(image) or 1)
        self.steps.append(Step(float(result.passes), float(change), error))
        self._image = image
        self._show(
            f"{float(result.passes):g} passes"
            + (f", estimated error {error:.2%}" if error < math.inf else "")
        )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ScanResult:
    """One scan's estimate, in `units`, with what it came from.

    Attributes:
        measured, predicted: The counts, and those that the image and the additive term give.
        history: At each step of the solver: the passes so far, the image's change, and its estimated error.
        boundary: The regions as they were given, placed, with the registration's error.
        names, public_names: The regions' names, and the same without any that came from a file's name.
        boundary_sources: For each region, the name of the function that found it, if that is known.
        assumptions: What the run assumed or left uncorrected, in sentences.
        inputs: The settings, without anything that identifies the patient.
    """

    method: str
    estimate: Estimate
    grid: Grid
    units: str
    hours: float | None
    measured: Float[np.ndarray, "view *bins"]
    predicted: Float[np.ndarray, "view *bins"]
    history: Sequence[tuple[float, float, float]]
    boundary: Boundary | None
    anatomy: Image | None
    mu: Image | None
    names: Sequence[str]
    public_names: Sequence[str]
    boundary_sources: Sequence[str | None]
    assumptions: Sequence[str]
    inputs: Mapping[str, Any]

    @property
    def image(self) -> Image:
        """The activity."""
        return Image(self.estimate.reconstruction.image, self.grid)

    @property
    def regions(self) -> Image | None:
        """The regions as they were measured, numbered from 1, in voxels half as wide as the scan's."""
        boundary = self.estimate.boundary or self.boundary
        return region_labels(boundary, self.grid.refined(REGION_FINENESS)) if boundary else None

    @property
    def uptake(self) -> list[Row]:
        """A row for each region."""
        return self.tables(self.names)[0]

    @property
    def ratios(self) -> list[Row]:
        """Each region's mean over its background's and over each other region's."""
        return self.tables(self.names)[1]

    @property
    def converged(self) -> bool:
        """Whether the solver converged. Those that stop after a set number of iterations never do."""
        return bool(self.estimate.reconstruction.converged)

    @property
    def status(self) -> str:
        """The method, its β, and how the solver ended."""
        beta, passes = self.estimate.beta, float(self.estimate.reconstruction.passes)
        if beta is None:
            return f"{self.method}, stopped after {passes:g} passes"
        outcome = "converged in" if self.converged else "NOT CONVERGED after"
        return f"{self.method}, relative β {float(beta):.3g}, {outcome} {passes:g} passes"

    @functools.cached_property
    def findings(self) -> list[str]:
        """What the checks found. A misfit that costs a region its interval is in that region's `note`."""
        return findings(self.estimate)

    @property
    def notes(self) -> list[str]:
        """The `assumptions`, then the `findings`."""
        return [*self.assumptions, *self.findings]

    @property
    def summary(self) -> str:
        """What the command prints."""
        return "\n".join([self.status, *self.findings, *uptake_lines(self.uptake, self.units)])

    def tables(self, names: Sequence[str]) -> tuple[list[Row], list[Row]]:
        """`uptake` and `ratios`, with these names for the regions."""
        uptake, ratios = self._numbered_rows
        return named(uptake, names, self.hours), named(ratios, names, self.hours)

    def __repr__(self) -> str:
        return self.summary

    @functools.cached_property
    def _numbered_rows(self) -> tuple[list[Row], list[Row]]:
        numbers = range(len(self.names))
        return uptake_rows(self.estimate, numbers), ratio_rows(self.estimate, numbers)
