"""A sweep's runs: the experiment function, batch by batch."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from margpl.penalties.schemes import SCHEMES
from margpl.refine.priors import Priors
from margpl.simulation.experiment import Conditions, Metrics, Variant, experiment
from margpl.simulation.phantoms import Phantom
from margpl.simulation.population.scene import patient_scene
from margpl.simulation.scene import Scene, make_scene
from margpl.sweeps.checkpoint import Batch, Checkpoint, identity
from margpl.sweeps.config import PRIOR, Sweep
from margpl.sweeps.devices import batch_size, failing_together, from_leader, on_every_device

Progress = Callable[[int, int], object]


class Runs(NamedTuple):
    """For each of `settings`, its metrics as arrays [cell, realisation, β]."""

    config: Sweep
    settings: list[dict[str, Any]]
    metrics: list[dict[str, np.ndarray]]


def run_sweep(
    config: Sweep,
    *,
    phantom: Phantom | None = None,
    checkpoint: str | Path | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Runs | None:
    """Every run of a sweep. Realisation k has the same random key in every cell.

    Args:
        phantom: Takes the place of the configuration's.
        checkpoint: A folder in which to keep finished batches, and from which to resume.
        overwrite: Discard what that folder holds.
        progress: Called with the number of runs that are done, and their total.

    Returns:
        The runs; but None on every process except the first, where there are several.
    """
    is_users = phantom is not None or bool(config.phantom.files)
    scene, phantom = _scene(config, phantom)
    settings, cells = config.settings(scene.outline.ndim), config.cells()
    variants = [
        Variant(
            s["method"],
            SCHEMES.get(s["weights"]),
            s["knots"],
            config.estimator,
            config.em_iterations,
            bool(config.registered),
        )
        for s in settings
    ]
    total = len(cells) * config.realisations

    size = batch_size(scene, len(variants), max(s["knots"] for s in settings), total)
    store = None
    with failing_together():
        if checkpoint is not None and jax.process_index() == 0:
            store = Checkpoint.open(
                Path(checkpoint), identity(config, phantom if is_users else None), size, overwrite
            )
    size = int(from_leader(np.array(store.batch_size if store else size)))

    batches = [store.load(index) if store else None for index in range(math.ceil(total / size))]
    pending = np.flatnonzero(from_leader(np.array([batch is None for batch in batches])))
    run_batches = _batch_runner(config, scene, variants, size)
    for first in range(0, len(pending), jax.device_count()):
        if progress:
            progress((len(batches) - len(pending) + first) * size, total)
        indices = pending[first : first + jax.device_count()]
        for index, batch in zip(indices, run_batches(indices), strict=True):
            batches[index] = batch
            if store:
                store.save(index, batch)
    if progress:
        progress(total, total)
    if jax.process_index() > 0:
        return None

    finished = list(filter(None, batches))
    metrics: list[dict[str, np.ndarray]] = [{} for _ in variants]
    for key in finished[0]:
        variant, name = key.split(".", 1)
        values = np.concatenate([batch[key] for batch in finished])[:total]
        metrics[int(variant)][name] = values.reshape(len(cells), config.realisations, -1)
    return Runs(config, settings, metrics)


def _scene(config: Sweep, phantom: Phantom | None) -> tuple[Scene, Phantom | None]:
    chosen, scanner = config.phantom, config.scanner
    if phantom is None and chosen.kind:
        return patient_scene(
            chosen.kind, chosen.seed or 0, scanner.modality, chosen.volume_ml, chosen.contrast
        ), None
    if phantom is None:
        phantom, geometry = chosen.load(scanner)
    else:
        geometry = scanner.geometry(phantom.activity.grid)
    return make_scene(phantom, geometry, scanner.blur, additive_share=scanner.additive_share), phantom


def _batch_runner(
    config: Sweep, scene: Scene, variants: list[Variant], size: int
) -> Callable[[np.ndarray], list[Batch]]:
    cells, priors = config.cells(), Priors() if config.phantom.kind else Priors().exact_physics()

    def one_run(
        shared: tuple[Scene, jax.Array | None, jax.Array], run: tuple[jax.Array, dict[str, jax.Array]]
    ) -> list[Metrics]:
        (scene, beta, seed), (realisation, cell) = shared, run
        key = jax.random.fold_in(jax.random.key(seed), realisation)
        swept: dict[str, Any] = {name: cell[PRIOR + name] for name in config.priors or ()}
        others = {name: value for name, value in cell.items() if not name.startswith(PRIOR)}
        return experiment(
            key, scene, Conditions(beta, priors=dataclasses.replace(priors, **swept), **others), variants
        )

    run_all = on_every_device(one_run, (scene, config.beta and np.array(config.beta), np.array(config.seed)))

    def run_batches(indices: np.ndarray) -> list[Batch]:
        # Spare devices and places repeat a run, so that every call has the same shape and compiles once.
        runs = (np.resize(indices, jax.device_count())[:, None] * size + np.arange(size)).ravel()
        cell, realisation = np.divmod(
            runs.clip(max=len(cells) * config.realisations - 1), config.realisations
        )
        results = run_all(
            (realisation, {name: np.array([cells[c][name] for c in cell]) for name in cells[0]})
        )
        flat = {
            f"{v}.{name}": values for v, metrics in enumerate(results) for name, values in metrics.items()
        }
        return [
            {key: values[i * size : (i + 1) * size] for key, values in flat.items()}
            for i in range(len(indices))
        ]

    return run_batches
