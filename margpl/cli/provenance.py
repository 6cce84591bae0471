"""A record of a run's inputs that does not identify the patient."""

import hashlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.geometry.image import Image


def anonymous(inputs: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set. Files' names and dates often identify, so a file is known by its SHA-256."""
    return {
        name: _hidden(value) for name, value in inputs.items() if value is not None and value is not False
    }


def _hidden(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_hidden, value))
    if isinstance(value, Path):
        digest = hashlib.sha256()
        for file in filter(Path.is_file, [value, *sorted(value.rglob("*"))]):
            digest.update(file.read_bytes())
        return f"sha256:{digest.hexdigest()}"
    if isinstance(value, Image | jax.Array):  # A header's hash says nothing of the data beside it.
        values = np.asarray(getattr(value, "values", value), "<f4")
        return f"sha256:{hashlib.sha256(values.tobytes()).hexdigest()}"
    return "given" if isinstance(value, datetime) else value
