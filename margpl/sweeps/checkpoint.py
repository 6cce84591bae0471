"""Finished batches on disk, so that a sweep that is killed can resume."""

import dataclasses
import hashlib
import json
import logging
import math
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.errors import InputError
from margpl.io.results.outputs import staged, versions, write_json
from margpl.simulation.phantoms import Phantom
from margpl.sweeps.config import Sweep

FORMAT_VERSION = 2  # Version 1 was not keyed by the code, and its batches did not name their sweep.
MANIFEST = "sweep.json"
_STAMP = "sweep"
_PACKAGE = Path(__file__).parents[1]
_WITHOUT_NUMBERS = ("cli", "plots", "reports")
_AFRESH = "Choose another --out, or pass --overwrite to start afresh."

Batch = dict[str, np.ndarray]


def _code_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        if path.relative_to(_PACKAGE).parts[0] not in _WITHOUT_NUMBERS:
            digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken on import, since it is the code as loaded that runs, however the files change afterwards.
_CODE = _code_digest()


def _settings(config: Sweep) -> dict[str, Any]:
    return config.model_dump(mode="json", exclude={"phantom": set(Phantom._fields)}, exclude_none=True)


def identity(config: Sweep, phantom: Phantom | None) -> dict[str, Any]:
    """All that decides a sweep's numbers. A user's phantom counts by its content, not its files' names."""
    digest = hashlib.sha256()
    digest.update(repr(jax.tree.structure(phantom)).encode())
    for values in jax.tree.leaves(phantom):
        digest.update(np.asarray(values, np.float32).tobytes())
    return _settings(config) | {
        "runs": len(config.cells()) * config.realisations,
        "phantom_images": digest.hexdigest() if phantom else None,
        "margpl": versions()["margpl"],
        "code": _CODE,
        "float64": jax.config.read("jax_enable_x64"),
    }


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A sweep's `identity`, and the batches that belong to it."""

    folder: Path
    sweep: dict[str, Any]
    batch_size: int

    @staticmethod
    def open(folder: Path, sweep: dict[str, Any], batch_size: int, overwrite: bool) -> "Checkpoint":
        """Resume the checkpoint in `folder`, at its own batch size, or begin one."""
        saved, new = _saved(folder), Checkpoint(folder, sweep, batch_size)
        if saved and not overwrite:
            saved._require_usable_for(sweep)
            return saved
        own = set(saved._files()) if saved else set()
        if in_the_way := sorted(set(new._files()) - own):
            raise InputError(
                f"{in_the_way[0]} is no batch of a sweep here. Move it, or choose another --out."
            )
        for stale in own:
            stale.unlink()
        manifest = {"format_version": FORMAT_VERSION, "sweep": sweep, "batch_size": batch_size}
        with staged(folder, [MANIFEST], overwrite=True) as scratch:
            write_json(scratch / MANIFEST, manifest | {"versions": versions()})
        return new

    @property
    def _count(self) -> int:
        return math.ceil(self.sweep["runs"] / self.batch_size)

    @property
    def _stamp(self) -> str:
        """What each batch carries, so that no other sweep takes it for its own."""
        if "code" not in self.sweep:
            return ""
        return hashlib.sha256(json.dumps([self.sweep, self.batch_size], sort_keys=True).encode()).hexdigest()

    def _files(self) -> list[Path]:
        """The files there are under the names of this sweep's batches."""
        numbered = ((path, path.stem.removeprefix("batch-")) for path in self.folder.glob("batch-*.npz"))
        return [
            path
            for path, number in numbered
            if number.isdecimal() and number == str(int(number)) and int(number) < self._count
        ]

    def _require_usable_for(self, sweep: dict[str, Any]) -> None:
        """Another release's sweep gives its table, but takes no new runs."""
        changed = [key for key in sweep | self.sweep if sweep.get(key) != self.sweep.get(key)]
        is_other_release = "code" not in self.sweep or "margpl" in changed
        if is_other_release:
            # Settings that came later count as their defaults.
            given = {key: value for key, value in self.sweep.items() if key in Sweep.model_fields}
            then = self.sweep | _settings(Sweep.model_validate(given))
            changed = [
                key for key in changed if sweep.get(key) != then.get(key) and key not in ("code", "margpl")
            ]
        if changed:
            raise InputError(f"{self.folder} holds a sweep with different {', '.join(changed)}. {_AFRESH}")
        if is_other_release:
            release = f"margpl {self.sweep['margpl']}"
            if any(self.load(index) is None for index in range(self._count)):
                raise InputError(
                    f"{self.folder} holds an unfinished sweep of {release}, and new runs are never mixed "
                    f"with its runs. Finish it with that release. Otherwise: {_AFRESH}"
                )
            logging.getLogger(__name__).warning(
                "These are the runs that %s saved, not this code's. Pass --overwrite to run them anew.",
                release,
            )

    def save(self, index: int, batch: Batch) -> None:
        if (now := _saved(self.folder)) is None or now._stamp != self._stamp:
            raise InputError(f"Another sweep has taken over {self.folder}. Give each its own folder.")
        with staged(self.folder, [f"batch-{index}.npz"], overwrite=True) as scratch:
            arrays = batch | {_STAMP: np.array(self._stamp)}
            np.savez(scratch / f"batch-{index}.npz", allow_pickle=False, **arrays)

    def load(self, index: int) -> Batch | None:
        """A finished batch, or None if it is missing, damaged or another sweep's, and must be run."""
        try:
            with (self.folder / f"batch-{index}.npz").open("rb") as file, np.load(file) as saved:
                batch = dict(saved)
        except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile):
            return None
        return batch if str(batch.pop(_STAMP, "")) == self._stamp else None


def _saved(folder: Path) -> Checkpoint | None:
    if not (folder / MANIFEST).exists():
        return None
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, sweep, batch_size = (
            manifest["format_version"],
            dict(manifest["sweep"]),
            manifest["batch_size"],
        )
        if version == 1:
            axes = ("counts", "mri_noise", "boundary_sd", "registration_sd")
            sweep["runs"] = sweep["realisations"] * math.prod(len(sweep.get(axis, [0])) for axis in axes)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged, or is not margpl's. Move it, or choose another --out."
        ) from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder} has format version {version}, and this margpl reads up to {FORMAT_VERSION}."
        )
    return Checkpoint(folder, sweep, batch_size)
