"""What the experiments share: their settings, their scene and their way of reporting."""

import dataclasses
import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import margpl as mp
from margpl.io.results.outputs import write_csv
from margpl.plots.style import save_figure
from margpl.simulation.scene import Scene
from margpl.sweeps.table import Row, at_best_beta, rms_and_error

BOUNDARY_SD_LABEL = "boundary error (emission pixels of 4 mm)"


@dataclasses.dataclass(frozen=True)
class Run:
    out: Path
    quick: bool
    seed: int
    peer_python: Path | None = None
    stir_python: Path | None = None
    data: Path | None = None
    parts: Sequence[str] = ()
    cache: Path | None = None
    share: tuple[int, int] = (1, 1)
    gate_python: Path | None = None
    release: Path | None = None

    def public_data(self) -> Path:
        if self.data is None:
            sys.exit("Give --data: the folder that holds the public data, such as ibsi-sarcoma.")
        return self.data.resolve()

    def size[T](self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def keys(self, full: int) -> jax.Array:
        return jax.random.split(jax.random.key(self.seed), self.size(full, 4))

    def config(self, realisations: int = 64, **axes: Any) -> mp.Sweep:
        """The study on which the claims are tested: the phantom `hot`, 64 × 64, 60 views, 10⁵ counts."""
        scanner = self.size({}, {"size": 32, "views": 12})
        return mp.Sweep(seed=self.seed, realisations=self.size(realisations, 4), scanner=scanner, **axes)

    def sweep(self, **axes: Any) -> mp.Runs:
        runs = mp.run_sweep(self.config(**axes))
        assert runs is not None
        return runs

    @functools.cached_property
    def scene(self) -> Scene:
        config = self.config()
        return mp.make_scene(*config.phantom.load(config.scanner))

    def table(self, name: str, rows: Sequence[Row], digits: int = 4) -> None:
        def rounded(value: Any) -> Any:
            return float(f"{value:.{digits}g}") if isinstance(value, float | np.floating) else value

        write_csv(
            self.out / f"{name}.csv", [{key: rounded(value) for key, value in row.items()} for row in rows]
        )

    def has_table(self, name: str) -> bool:
        return (self.out / f"{name}.csv").exists()

    def rows(self, name: str) -> list[Row]:
        return mp.read_table(self.out / f"{name}.csv")

    def keep(self, name: str, **arrays: Any) -> None:
        """The images that a figure shows."""
        np.savez_compressed(self.out / f"{name}.npz", **arrays)

    def kept(self, name: str) -> dict[str, np.ndarray]:
        with np.load(self.out / f"{name}.npz") as arrays:
            return dict(arrays)

    def figure(self, name: str, figure: Figure) -> None:
        save_figure(figure, self.out / name)


def with_error(name: str, value_and_error: Iterable[float]) -> Row:
    return dict(zip((name, f"{name}_se"), value_and_error, strict=True))


def select(rows: Sequence[Row], **wanted: Any) -> list[Row]:
    return [row for row in rows if all(row[key] == value for key, value in wanted.items())]


def curve(
    axes: Axes, rows: Sequence[Mapping[str, Any]], x: str, y: str, scale: float = 1, **style: Any
) -> None:
    """Column `y` against column `x`, with bars of one standard error."""
    xs, ys, errors = (np.array([row[key] for row in rows], float) for key in (x, y, f"{y}_se"))
    axes.errorbar(xs, scale * ys, scale * errors, **{"marker": ".", "capsize": 2} | style)


def best_beta_rows(runs: mp.Runs) -> list[Row]:
    return [
        setting
        | cell
        | with_error("rmse", rms_and_error(at_best_beta(metrics["uptake_error"][index])))
        | with_error("image_rmse", rms_and_error(at_best_beta(metrics["image_error"][index])))
        | {"not_converged": int(np.sum(~metrics["converged"][index]))}
        for setting, metrics in zip(runs.settings, runs.metrics, strict=True)
        for index, cell in enumerate(runs.config.cells())
    ]
