"""Finished batches on disk, so that a sweep that is killed can resume."""

import dataclasses
import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.errors import InputError
from margpl.io.outputs import staged, versions, write_json
from margpl.simulation.phantoms import Phantom
from margpl.sweeps.config import Sweep

FORMAT_VERSION = 1
MANIFEST = "sweep.json"

Batch = dict[str, np.ndarray]


def identity(config: Sweep, phantom: Phantom | None) -> dict[str, Any]:
    """All that decides a sweep's numbers. A user's phantom counts by its content, not its files' names."""
    digest = hashlib.sha256()
    digest.update(repr(jax.tree.structure(phantom)).encode())
    for values in jax.tree.leaves(phantom):
        digest.update(np.asarray(values, np.float32).tobytes())
    settings = config.model_dump(mode="json", exclude={"phantom": set(Phantom._fields)}, exclude_none=True)
    return settings | {
        "phantom_images": digest.hexdigest() if phantom else None,
        "margpl": versions()["margpl"],
        "float64": jax.config.read("jax_enable_x64"),
    }


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    folder: Path
    batch_size: int

    @staticmethod
    def open(folder: Path, sweep: dict[str, Any], batch_size: int, overwrite: bool) -> "Checkpoint":
        """Resume the checkpoint in `folder`, at its own batch size, or begin one."""
        if (folder / MANIFEST).exists() and not overwrite:
            return Checkpoint(folder, _saved_batch_size(folder, sweep))
        (folder / MANIFEST).unlink(missing_ok=True)
        for stale in folder.glob("batch-*.npz"):
            stale.unlink()
        manifest = {"format_version": FORMAT_VERSION, "sweep": sweep, "batch_size": batch_size}
        with staged(folder, [MANIFEST], overwrite=True) as scratch:
            write_json(scratch / MANIFEST, manifest | {"versions": versions()})
        return Checkpoint(folder, batch_size)

    def save(self, index: int, batch: Batch) -> None:
        with staged(self.folder, [f"batch-{index}.npz"], overwrite=True) as scratch:
            np.savez(scratch / f"batch-{index}.npz", allow_pickle=False, **batch)

    def load(self, index: int) -> Batch | None:
        """A finished batch, or None if it is missing or damaged and must be run."""
        try:
            with (self.folder / f"batch-{index}.npz").open("rb") as file, np.load(file) as saved:
                return dict(saved)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None


def _saved_batch_size(folder: Path, sweep: dict[str, Any]) -> int:
    remedy = "Choose another --out, or pass --overwrite to start afresh."
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, saved, batch_size = manifest["format_version"], manifest["sweep"], manifest["batch_size"]
    except (ValueError, KeyError) as error:
        raise InputError(f"{folder / MANIFEST} is damaged. {remedy}") from error
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} has format version {version}, and this margpl reads {FORMAT_VERSION}.")
    changed = [key for key in sweep | saved if sweep.get(key) != saved.get(key)]
    if changed:
        raise InputError(f"{folder} holds a sweep with different {', '.join(changed)}. {remedy}")
    return batch_size
