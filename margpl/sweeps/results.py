"""A finished sweep, and the tables that are made from it."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.errors import InputError
from margpl.simulation.scene import Scene
from margpl.simulation.variant import method_of
from margpl.sweeps.config import Sweep, name_of
from margpl.sweeps.table import Row, at_best_beta, paired_differences, predictions, summarize

FIRST_COLUMNS = ("method", "beta", "mri_noise", "counts", "realisations", "bias", "sd", "rmse", "image_rmse")
ALWAYS_NAMED = ("boundary_sd", "registration_sd")
COMPARED = ("uptake_error", "image_error")


class Images(NamedTuple):
    """For each row of the table, over its realisations, in the units of its reconstructions."""

    mean: Float[np.ndarray, "row *grid"]
    bias: Float[np.ndarray, "row *grid"]
    variance: Float[np.ndarray, "row *grid"]


@dataclasses.dataclass(frozen=True)
class Runs:
    """What `run_sweep` gives. Its tables are lists of rows, ready for `pandas.DataFrame` and `margpl.plots`.

    Attributes:
        settings: Each combination of a method and its settings.
        metrics: For each of those, arrays [cell, realisation, β] by name. The cells are `config.cells()`.
    """

    config: Sweep
    settings: list[Row]
    scene: Scene
    metrics: list[dict[str, np.ndarray]]
    _predicted: list[dict[str, np.ndarray]]

    def _cells(self) -> Iterator[tuple[Row, int, Any]]:
        """For each row of the table: its labels, its setting's index, and its place in that one's arrays."""
        axes: tuple[Any, ...] = self.settings, self.config.cells(), self.config.beta or ["auto"]
        for (s, setting), (c, cell), (b, beta) in itertools.product(*map(enumerate, axes)):
            yield (
                dict.fromkeys((*FIRST_COLUMNS[:4], *ALWAYS_NAMED)) | setting | cell | {"beta": beta},
                s,
                np.s_[c, :, b],
            )

    def _numbers(self, setting: int, place: Any) -> dict[str, np.ndarray]:
        return {
            name: values[place] for name, values in sorted(self.metrics[setting].items()) if values.ndim == 3
        }

    def table(self) -> list[Row]:
        """A row for each method, β and cell. `bias`, `sd` and `rmse` are of the uptake, over the truth."""
        stops_early = {name_of(each) for each in self.config.methods if not method_of(each).has_beta}
        rows = []
        for labels, setting, place in self._cells():
            row = dict.fromkeys(FIRST_COLUMNS) | labels | {"realisations": self.config.realisations}
            if numbers := self._numbers(setting, place):
                row |= summarize(numbers) | (
                    {"not_converged": None} if labels["method"] in stops_early else {}
                )
            if predicted := self._predicted[setting]:
                row |= predictions(**{name: values[place] for name, values in predicted.items()})
            rows.append(row)
        return rows

    def rows(self) -> list[Row]:
        """A row for each run, with its cell's columns, `realisation` and every metric that is one number."""
        rows = []
        for labels, setting, place in self._cells():
            numbers = self._numbers(setting, place)
            for number, values in enumerate(zip(*(each.tolist() for each in numbers.values()), strict=True)):
                rows.append(labels | {"realisation": number} | dict(zip(numbers, values, strict=True)))
        return rows

    def paired(self, method: str | None = None, against: str | None = None) -> list[Row]:
        """How a method's errors differ from another's on the same noise. By default, for every two methods.

        There is a row for each β, and one in which each has its "best": either half of the realisations
        chooses that for the other half. Each difference has its standard error and a two-sided p-value.
        """
        names = list(map(name_of, self.config.methods))
        if unknown := {method, against} - {None, *names}:
            raise InputError(f"The sweep has no method '{unknown.pop()}'. It has {', '.join(names)}.")
        pairs = itertools.permutations(names, 2) if method or against else itertools.combinations(names, 2)
        return [
            row
            for first, second in pairs
            if method in (None, first) and against in (None, second) and self.config.realisations > 1
            for row in self._paired(first, second)
        ]

    def _paired(self, method: str, against: str) -> Iterator[Row]:
        own = (
            [s for s, each in enumerate(self.settings) if each["method"] == name]
            for name in (method, against)
        )
        for two, (c, cell) in itertools.product(zip(*own, strict=True), enumerate(self.config.cells())):
            errors = [[self.metrics[s][name][c] for s in two] for name in COMPARED]
            choices: dict[Any, Any] = {
                beta: np.array(errors)[..., b] for b, beta in enumerate(self.config.beta or ["auto"])
            }
            if len(choices) > 1:
                choices["best"] = np.array([list(map(at_best_beta, each)) for each in errors])
            for beta, (uptake, image) in choices.items():
                labels = {"method": method, "against": against, "beta": beta} | cell | self.settings[two[0]]
                yield labels | paired_differences(uptake, image)

    def images(self) -> Images:
        """The mean, bias and variance images of a sweep with `images=True`."""
        if not (self.config.images and self.config.realisations > 1):
            raise InputError("Set images = true in the sweep, with at least two realisations.")
        truth, found = np.asarray(self.scene.activity), []
        for labels, setting, place in self._cells():
            images = self.metrics[setting]["image"][place]
            found.append(
                [mean := images.mean(axis=0), mean - labels["counts"] * truth, images.var(axis=0, ddof=1)]
            )
        return Images(*np.swapaxes(found, 0, 1))
