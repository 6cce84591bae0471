"""Finished runs on disk, each under the name of all that decides it, so that only new ones are computed."""

import dataclasses
import hashlib
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from margpl.errors import InputError
from margpl.io.results.outputs import staged, versions, write_json
from margpl.sweeps.devices import from_leader

FORMAT_VERSION = 3  # See `first_format` for version 1. No release wrote version 2.
MANIFEST = "sweep.json"
AFRESH = "Choose another --out, or pass --overwrite to start afresh."
# The numbers under this key were computed, and so depend on the device in their last digits.
PROBED, PROBE_TOLERANCE = "projector", 1e-5
_NUMBER = "_number"


class Run(NamedTuple):
    """`series` is a digest of all that decides the run, but for its number."""

    series: str
    number: int


Record = Mapping[str, Any]
Records = dict[Run, Record]


class Manifest(NamedTuple):
    """`sweep` is what all of a folder's runs share. Only version 1 has a `batch_size`."""

    version: int
    sweep: dict[str, Any]
    batch_size: int | None


def read_manifest(folder: Path) -> Manifest | None:
    if not (folder / MANIFEST).exists():
        return None
    try:
        saved = json.loads((folder / MANIFEST).read_bytes())
        manifest = Manifest(saved["format_version"], dict(saved["sweep"]), saved.get("batch_size"))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged, or is not margpl's. Move it, or choose another --out."
        ) from error
    if manifest.version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder} has format version {manifest.version}, and this margpl reads up to {FORMAT_VERSION}."
        )
    return manifest


def require_same(folder: Path, then: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    def is_same(key: str) -> bool:
        if isinstance(then.get(key), list) and isinstance(now.get(key), list) and key == PROBED:
            return np.allclose(then[key], now[key], 0, PROBE_TOLERANCE * np.abs(now[key]).max())
        return then.get(key) == now.get(key)

    if changed := [key for key in {**now, **then} if not is_same(key)]:
        raise InputError(f"{folder} holds a sweep with different {', '.join(changed)}. {AFRESH}")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Each file is named by the digest of its sweep and content, so a damaged or foreign one is unread."""

    folder: Path
    sweep: dict[str, Any]

    @staticmethod
    def open(folder: Path, sweep: dict[str, Any], overwrite: bool = False) -> Checkpoint:
        """Go on with the checkpoint in `folder`, whose runs must share `sweep`, or begin one."""
        saved, new = read_manifest(folder), Checkpoint(folder, sweep)
        if saved and not overwrite:
            if saved.version != FORMAT_VERSION:
                raise InputError(
                    f"{folder} has format version {saved.version}, and takes no new runs. {AFRESH}"
                )
            require_same(folder, saved.sweep, sweep)
            return Checkpoint(folder, saved.sweep)
        for stale in new._files() if saved else ():
            stale.unlink()
        with staged(folder, [MANIFEST], overwrite=True) as scratch:
            write_json(
                scratch / MANIFEST, {"format_version": FORMAT_VERSION, "sweep": sweep, "versions": versions()}
            )
        return new

    def _files(self) -> list[Path]:
        return sorted(
            path for path in self.folder.glob("runs-*") if re.fullmatch(r"runs-[0-9a-f]{32}\.npz", path.name)
        )

    def _name(self, content: bytes) -> str:
        digest = hashlib.sha256(json.dumps(self.sweep, sort_keys=True).encode() + content)
        return f"runs-{digest.hexdigest()[:32]}.npz"

    def save(self, records: Records) -> None:
        """The runs of one series must have the same names, with numbers, text or arrays of one shape."""
        by_series = defaultdict(list)
        for run, record in records.items():
            by_series[run.series].append({_NUMBER: run.number, **record})
        np.savez(
            buffer := io.BytesIO(),
            allow_pickle=False,
            **{name: _table(rows) for name, rows in by_series.items()},
        )
        name = self._name(buffer.getvalue())
        with staged(self.folder, [name], overwrite=True) as scratch:
            (scratch / name).write_bytes(buffer.getvalue())

    def load(self, runs: Iterable[Run]) -> Records:
        """Those of them that are finished."""
        wanted, found = set(runs), Records()
        series = {run.series for run in wanted}
        for path in self._files():
            if self._name(content := path.read_bytes()) != path.name:
                continue
            with np.load(io.BytesIO(content)) as saved:
                for name in series.intersection(saved.files):
                    table = saved[name]
                    for row in table:
                        if (run := Run(name, int(row[_NUMBER]))) in wanted:
                            found[run] = {
                                field: row[field] for field in table.dtype.names if field != _NUMBER
                            }
        return found


def _table(rows: Sequence[Record]) -> np.ndarray:
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    table = np.empty(len(rows), [(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
    for name, values in columns.items():
        table[name] = values
    return table


def resume(
    runs: Sequence[Run], compute: Callable[[set[Run]], Iterable[Records]], checkpoint: Checkpoint | None
) -> Records:
    """The records of these runs. `compute` is given those that are missing, and yields them in batches.

    Of several processes only the first has a checkpoint, and the others get only the new runs.
    """
    done = checkpoint.load(runs) if checkpoint else {}
    is_missing = from_leader(np.array([run not in done for run in runs], bool))
    for batch in compute({run for run, missing in zip(runs, is_missing, strict=True) if missing}):
        if checkpoint:
            checkpoint.save(batch)
        done |= batch
    return done
