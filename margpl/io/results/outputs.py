"""Writing tables and records, so that nothing unfinished looks finished."""

import contextlib
import csv
import importlib.metadata
import json
import math
import platform
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from margpl.errors import InputError, printable

UNFINISHED = ".unfinished-"


@contextlib.contextmanager
def staged(folder: Path, names: Sequence[str], overwrite: bool) -> Iterator[Path]:
    """A scratch folder whose files, `names`, move into `folder` if the block succeeds.

    It takes no lock, and does not ask whose files it replaces. For a user's folder, see `results_folder`.
    """
    earlier = [name for name in names if (folder / name).exists()]
    if earlier and not overwrite:
        raise InputError(f"{folder / earlier[-1]} exists. Choose another --out, or pass --overwrite.")
    with made_if_used(folder), tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=folder) as scratch:
        yield Path(scratch)
        swap_in(Path(scratch), folder, names, earlier)


@contextlib.contextmanager
def made_if_used(folder: Path) -> Iterator[None]:
    """Make the folder if it is missing, and take it away again if the block leaves it empty."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def swap_in(scratch: Path, folder: Path, names: Sequence[str], earlier: Sequence[str]) -> None:
    """Move the `earlier` files out of `folder`, and those of `names` that were written into it.

    The last name vouches for the rest, so it is the first of the old to go and the last of the new to arrive.
    """
    for name in reversed(earlier):
        if (folder / name).exists():
            (folder / name).replace(scratch / f"earlier-{name}")
    for name in names:
        if (scratch / name).exists():
            (scratch / name).replace(folder / name)


def _plain(value: Any) -> Any:
    """Python's own types, with None for what is not a finite number."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "dtype"):
        array = np.asarray(value)
        # By way of text, so that a float32 keeps its short form: 0.1, not 0.10000000149.
        return _plain((array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(_plain(content), indent=2) + "\n", encoding="utf-8")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """One line for each row. A value that is missing or not finite leaves its cell empty."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({key: None for row in rows for key in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _inert(cell) for key, cell in row.items()} for row in _plain(list(rows)))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(tuple("=+-@")) + printable(cell)


def versions() -> dict[str, str]:
    packages = ("margpl", "jax", "jaxlib", "numpy", "scipy")
    return {"python": platform.python_version()} | {
        name: importlib.metadata.version(name) for name in packages
    }
