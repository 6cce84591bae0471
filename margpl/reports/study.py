"""All that there is to say of one reconstruction."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.methods.problem import Estimate
from margpl.solvers.result import Reconstruction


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
            f"{result.passes:g} passes" + (f", estimated error {error:.2%}" if error < math.inf else "")
        )


@dataclasses.dataclass(frozen=True)
class Study:
    """A method's estimate, in `units`, with what it came from.

    Attributes:
        names, public_names: The regions' names, and the same without any that came from a file's name.
        notes: What was assumed.
        inputs: The settings, without anything that identifies the patient.
    """

    method: str
    estimate: Estimate
    grid: Grid
    units: str
    measured: Float[Array, "view *bins"]
    predicted: Float[Array, "view *bins"]
    history: Sequence[Step]
    boundary: Boundary | None
    anatomy: Image | None
    mu: Image | None
    names: Sequence[str]
    public_names: Sequence[str]
    notes: Sequence[str]
    inputs: Mapping[str, Any]

    @property
    def image(self) -> Image:
        return Image(self.estimate.reconstruction.image, self.grid)
