"""A record of a run's inputs that does not identify the patient."""

import contextlib
import hashlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.errors import InputError, printable
from margpl.geometry.image import Image
from margpl.io.interfile.header import read_header


def anonymous(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set. Files' names and dates often identify, so a file is known by its SHA-256."""
    return {
        name: _hidden(value) for name, value in inputs.items() if value is not None and value is not False
    }


def files_read(*inputs: Any) -> list[Path]:
    """The files that options name, and the data files of those that are Interfile headers."""
    flat = [each for value in inputs for each in (value if isinstance(value, list) else [value])]
    paths = [path for path in flat if isinstance(path, Path)]
    for path in list(filter(Path.is_file, paths)):
        with contextlib.suppress(InputError):
            paths += filter(None, [read_header(path).file_named_by("name of data file")])
    return paths


def _hidden(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_hidden, value))
    if isinstance(value, Path):
        digest = hashlib.sha256()
        for file in filter(Path.is_file, [value, *sorted(value.rglob("*"))]):
            with file.open("rb") as content:
                hashlib.file_digest(content, lambda: digest)
        return f"sha256:{digest.hexdigest()}"
    if isinstance(value, Image | jax.Array):  # A header's hash says nothing of the data beside it.
        values = np.asarray(getattr(value, "values", value), "<f4")
        return f"sha256:{hashlib.sha256(values.tobytes()).hexdigest()}"
    if isinstance(value, str):
        return printable(value)
    return "given" if isinstance(value, datetime) else value
