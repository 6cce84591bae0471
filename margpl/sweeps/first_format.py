"""Checkpoints of version 1, which release 0.1.0 wrote. They give their runs, and take no new ones."""

import logging
import math
import zipfile
from pathlib import Path

import numpy as np

from margpl.errors import InputError
from margpl.simulation.phantoms import Phantom
from margpl.sweeps.checkpoint import AFRESH, Manifest, require_same
from margpl.sweeps.config import Sweep
from margpl.sweeps.identity import settings_of


def _config(manifest: Manifest) -> Sweep:
    given = {key: value for key, value in manifest.sweep.items() if key in Sweep.model_fields}
    return Sweep.model_validate({"beta": "auto"} | given)  # That one was saved as no value.


def batch_files(folder: Path, manifest: Manifest) -> list[Path]:
    then = _config(manifest)
    count = math.ceil(len(then.cells()) * then.realisations / (manifest.batch_size or 1))
    return [folder / f"batch-{index}.npz" for index in range(count)]


def saved_metrics(
    folder: Path, manifest: Manifest, config: Sweep, phantom: Phantom | None
) -> list[dict[str, np.ndarray]]:
    """For each of the sweep's settings, its metrics as arrays [cell, realisation, β]."""
    # Its digest of the user's images depended on JAX's version, so it only tells whether there were any.
    then = settings_of(_config(manifest)) | {"phantom_images": bool(manifest.sweep.get("phantom_images"))}
    now = settings_of(config) | {"phantom_images": phantom is not None}
    require_same(folder, then, now)
    release, batches = f"margpl {manifest.sweep.get('margpl')}", []
    for path in batch_files(folder, manifest):
        try:
            with path.open("rb") as file, np.load(file) as saved:
                batches.append(dict(saved))
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{folder} holds an unfinished sweep of {release}, and new runs are never mixed "
                f"with its runs. Finish it with that release. Otherwise: {AFRESH}"
            ) from error
    logging.getLogger(__name__).warning(
        "These are the runs that %s saved, not this code's. Pass --overwrite to run them anew.", release
    )
    shape, metrics = (len(config.cells()), config.realisations), dict[int, dict[str, np.ndarray]]()
    for key in batches[0]:
        setting, name = key.split(".", 1)
        values = np.concatenate([batch[key] for batch in batches])[: math.prod(shape)]
        metrics.setdefault(int(setting), {})[name] = values.reshape(*shape, -1)
    return [metrics[setting] for setting in sorted(metrics)]
