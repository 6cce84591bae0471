"""A record of a run's inputs that does not identify the patient."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.errors import InputError, printable
from margpl.geometry.image import Image
from margpl.io.formats import format_by_name
from margpl.io.interfile.header import read_header
from margpl.io.scans.scan import Scan
from margpl.studies.keys import Keys, with_files
from margpl.studies.sources import Sources
from margpl.studies.values import ARRAYS


def anonymous(inputs: Mapping[str, Any], sources: Sources) -> dict[str, Any]:
    """The keys that are set. Files' names and dates often identify, so a file is known by its SHA-256."""

    def hidden(value: Any) -> Any:
        if isinstance(value, tuple) and all(isinstance(each, float) for each in value):
            return ",".join(f"{number:.12g}" for number in value)
        if isinstance(value, tuple):
            return list(map(hidden, value))
        if isinstance(value, (Path, Scan, Image, Boundary, *ARRAYS)):
            return sources.once(_digest, value)
        if dataclasses.is_dataclass(value):
            return vars(value)
        if isinstance(value, str):
            return printable(value)
        return "given" if isinstance(value, datetime) else value

    shown = {name: hidden(value) for name, value in inputs.items()}
    return {name: value for name, value in shown.items() if value not in (None, "") and value is not False}


def _digest(source: Any) -> str:
    digest = hashlib.sha256()
    if isinstance(source, Path):
        for file in filter(Path.is_file, [source, *sorted(source.rglob("*"))]):
            with file.open("rb") as content:
                hashlib.file_digest(content, lambda: digest)
    else:
        for values in jax.tree.leaves(
            (source.counts, source.scatter) if isinstance(source, Scan) else source
        ):
            digest.update(np.ascontiguousarray(values, "<f4").data)
    return f"sha256:{digest.hexdigest()}"


def files_read(keys: Keys) -> list[Path]:
    """The files that keys name, and the data files of those that are Interfile headers."""
    paths: list[Path] = []
    with_files(keys, paths.append)
    for path in list(filter(Path.is_file, paths)):
        if format_by_name(path) is None or path.suffix.lower() == ".hdr":
            with contextlib.suppress(InputError):
                paths += filter(None, [read_header(path).file_named_by("name of data file")])
    return paths
