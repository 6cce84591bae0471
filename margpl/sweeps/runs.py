"""Running a sweep: which runs it has, and those that are still to do, batch by batch."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.boundary.level_set import RIGID_PARAMETERS
from margpl.compile_cache import keeping_compiled_code
from margpl.methods.prediction import node_count
from margpl.simulation.phantoms import Phantom
from margpl.simulation.population.scene import patient_scene
from margpl.simulation.scene import Scene, make_scene
from margpl.simulation.variant import Variant, method_of
from margpl.sweeps import first_format
from margpl.sweeps.checkpoint import Checkpoint, Records, Run, read_manifest, resume
from margpl.sweeps.config import Sweep
from margpl.sweeps.devices import batch_size, failing_together, from_leader
from margpl.sweeps.hessians import SharedHessians
from margpl.sweeps.identity import has_own_functions, series_digest, shared_by_all, variant_digest
from margpl.sweeps.results import Runs
from margpl.sweeps.size import require_sweep_fits
from margpl.sweeps.stages import Columns, NoiseFreeStages, Place, Stages, Task
from margpl.sweeps.table import Row

Progress = Callable[[int, int], object]


def sweep(config: Sweep, **options: Any) -> list[Row]:
    """Run a sweep, and return its table: `run_sweep(config, **options).table()`.

    Processes other than the first get no rows.
    """
    runs = run_sweep(config, **options)
    return [] if runs is None else runs.table()


@keeping_compiled_code()
def run_sweep(
    config: Sweep,
    *,
    phantom: Phantom | None = None,
    checkpoint: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Runs | None:
    """Every run of a sweep; but None on each process except the first, where there are several.

    Args:
        phantom: Takes the place of the configuration's.
        checkpoint: A folder that keeps finished runs, so that only the others are computed.
        overwrite: Discard what that folder holds.
        progress: Called with the number of simulated studies that are done, and their total.
    """
    config = config if phantom is None else config.model_copy(update={"phantom": phantom})
    store, released = None, None
    with failing_together():
        require_sweep_fits(config)
        scene, own_phantom = _scene(config)
        settings, variants = zip(*config.settings(scene.outline.ndim), strict=True)
        if any(has_own_functions(variant, config) for variant in variants):
            jax.clear_caches()  # What they refer to may have changed since JAX last traced them.
        # Without a checkpoint nothing is kept, so the user's functions need not be traced to know them again.
        digests = {variant: str(index) for index, variant in enumerate(variants)}
        if checkpoint is not None and jax.process_index() == 0:
            digests = {variant: variant_digest(variant, config, scene) for variant in digests}
            store, released = _opened(Path(checkpoint), config, own_phantom, overwrite)
    result = functools.partial(Runs, config, list(settings), scene)
    if from_leader(np.array(released is not None)):
        return result(released, [{} for _ in variants]) if released else None

    hessians, knots = SharedHessians(scene), max(setting["knots"] for setting in settings)
    nodes = node_count(knots + RIGID_PARAMETERS[scene.outline.ndim]) if config.predict else 0
    cells, runs = len(config.cells()), config.realisations
    predicted = _Grid(
        NoiseFreeStages(config, scene, hessians), digests, nodes, batch_size(scene, knots, nodes * cells, 1)
    )
    simulated = _Grid(
        Stages(config, scene, hessians), digests, runs, batch_size(scene, knots, runs * cells), progress
    )
    records = resume(
        [*simulated.runs, *predicted.runs],
        lambda missing: itertools.chain(simulated.compute(missing), predicted.compute(missing)),
        store,
    )
    if jax.process_index() > 0:
        return None
    return result(
        *([grid.metrics(records, variant) for variant in variants] for grid in (simulated, predicted))
    )


def _opened(
    folder: Path, config: Sweep, phantom: Phantom | None, overwrite: bool
) -> tuple[Checkpoint, None] | tuple[None, list[Columns]]:
    """The checkpoint or, if release 0.1.0 wrote the folder, its runs."""
    if (saved := read_manifest(folder)) and saved.version == 1:
        if not overwrite:
            return None, first_format.saved_metrics(folder, saved, config, phantom)
        for batch in first_format.batch_files(folder, saved):
            batch.unlink(missing_ok=True)
    return Checkpoint.open(folder, shared_by_all(config, phantom), overwrite), None


def _scene(config: Sweep) -> tuple[Scene, Phantom | None]:
    """Also the phantom, if it is the user's."""
    chosen, scanner = config.phantom, config.scanner
    if not isinstance(chosen, Phantom) and chosen.kind:
        return patient_scene(
            chosen.kind, chosen.seed or 0, scanner.modality, chosen.volume_ml, chosen.contrast
        ), None
    if isinstance(chosen, Phantom):
        phantom, is_own = chosen, True
    else:
        phantom = chosen.on(config.projector.grid) if config.projector else chosen.load(scanner)[0]
        is_own = bool(chosen.files)
    if config.projector:
        scene = make_scene(phantom, config.projector, additive_share=scanner.additive_share)
    else:
        geometry = scanner.geometry(phantom.activity.grid if is_own else None)
        scene = make_scene(phantom, geometry, scanner.blur, additive_share=scanner.additive_share)
    return scene, phantom if is_own else None


@dataclasses.dataclass(frozen=True)
class _Grid:
    """`count` runs of every task in every cell. A device takes `size` at once."""

    stages: Stages
    digests: dict[Variant, str]
    count: int
    size: int
    progress: Progress | None = None

    def _tasks(self, variant: Variant) -> list[Task]:
        """One for each β. They are all the same for a method that has none."""
        has_beta = method_of(variant.method).has_beta
        return [Task(variant, beta if has_beta else None) for beta in self.stages.config.beta or [None]]

    @functools.cached_property
    def _series(self) -> dict[tuple[int, Task], str]:
        """By the cell's index and the task."""
        config = self.stages.config
        kind = {
            "stages": type(self.stages).__name__,
            "images": config.images,
            "tolerance": config.tolerance,
            "nodes": isinstance(self.stages, NoiseFreeStages) and self.count,
        }
        return {
            (index, task): series_digest(variant=digest, beta=task.beta, cell=cell, **kind)
            for index, cell in enumerate(config.cells())
            for variant, digest in self.digests.items()
            for task in self._tasks(variant)
        }

    @property
    def runs(self) -> list[Run]:
        return [Run(series, number) for series in self._series.values() for number in range(self.count)]

    def compute(self, missing: set[Run]) -> Iterator[Records]:
        """Simulated studies that lack the same tasks go into a batch together."""
        lacking, groups = defaultdict(list), defaultdict(list)
        for ((cell, task), series), number in itertools.product(self._series.items(), range(self.count)):
            if Run(series, number) in missing:
                lacking[cell, number].append(task)
        for place, tasks in sorted(lacking.items(), key=lambda item: item[0]):
            groups[tuple(tasks)].append(place)
        cells, at_once = self.stages.config.cells(), self.size * jax.device_count()
        total, report = len(cells) * self.count, self.progress or (lambda *_: None)
        report(done := total - len(lacking), total)
        for alike, places in groups.items():
            for batch in (places[first : first + at_once] for first in range(0, len(places), at_once)):
                # Spare places repeat runs, so that every batch has the same shape and compiles once.
                indices, numbers = np.resize(batch, (at_once, 2)).T
                values = {name: np.array([cells[index][name] for index in indices]) for name in cells[0]}
                found = self.stages.run(Place(numbers, values), alike)
                yield {
                    Run(self._series[cell, task], number): {
                        name: each[row] for name, each in found.get(task, {}).items()
                    }
                    for row, (cell, number) in enumerate(batch)
                    for task in alike
                }
                report(done := done + len(batch), total)

    def metrics(self, records: Records, variant: Variant) -> Columns:
        """As arrays [cell, number, β]."""
        shape = (len(self.stages.config.cells()), self.count, len(tasks := self._tasks(variant)))
        found = [records[Run(self._series[cell, tasks[b]], number)] for cell, number, b in np.ndindex(shape)]
        return {
            name: np.array([record[name] for record in found]).reshape(*shape, *np.shape(first))
            for name, first in (found[0].items() if found else ())
        }
