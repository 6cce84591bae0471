"""The kinds of value that a study's keys take: as text on a command line, from TOML, or as Python objects."""

import math
import os
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import GetPydanticSchema
from pydantic_core import core_schema

ARRAYS = (np.ndarray, jax.Array)


def parsed_by(parse: Callable[[Any], Any]) -> GetPydanticSchema:
    """Leave a key wholly to `parse`, since pydantic knows neither images nor arrays. None stays None."""
    schema = core_schema.no_info_plain_validator_function(parse)
    return GetPydanticSchema(lambda *_: core_schema.nullable_schema(schema))


def each_parsed_by(parse: Callable[[Any], Any]) -> GetPydanticSchema:
    """For a key that may repeat: one value, or a list of them."""
    schema = core_schema.no_info_plain_validator_function(lambda given: tuple(map(parse, listed(given))))
    return GetPydanticSchema(lambda *_: schema)


def listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def _shown(given: Any) -> str:
    is_plain = all(isinstance(each, str | int | float) for each in listed(given))
    return repr(given) if is_plain else f"this {type(given).__name__}"


def file_or(*kinds: type) -> Callable[[Any], Any]:
    """A file's name, or an object that stands for its content."""

    def parse(given: Any) -> Any:
        if isinstance(given, kinds):
            return given
        if not isinstance(given, str | os.PathLike) or given == "" or "\0" in str(given):
            raise ValueError(f"needs a file's name, not {_shown(given)}")
        return Path(given)

    return parse


def numbers(*counts: int) -> Callable[[Any], tuple[float, ...]]:
    """A list of numbers, or text with commas between them. With no `counts`, any count will do."""

    def parse(given: Any) -> tuple[float, ...]:
        words = given.split(",") if isinstance(given, str) else given
        try:
            values = [float(str(word)) for word in (words if np.iterable(words) else [words])]
        except ValueError:
            values = []
        if not values or (counts and len(values) not in counts) or not all(map(math.isfinite, values)):
            how_many = f"{counts[0]} numbers" if counts else "numbers"
            raise ValueError(f"needs {how_many} with commas between them, not {_shown(given)}")
        return tuple(values)

    return parse


def or_object(kind: type, parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda given: given if isinstance(given, kind) else parse(given)


def only(kind: type) -> Callable[[Any], Any]:
    def refuse(given: Any) -> None:
        raise ValueError(f"needs a {kind.__name__}, which only Python can give, not {_shown(given)}")

    return or_object(kind, refuse)


def points(given: Any) -> tuple[tuple[float, ...], ...]:
    """One point in 3D or 2D, or a list of them."""
    items = listed(given.tolist() if isinstance(given, ARRAYS) else given)
    is_one = any(not np.iterable(item) for item in items)
    return tuple(map(numbers(3, 2), [items] if is_one else items))


def matrix_or_file(given: Any) -> Path | np.ndarray:
    if not isinstance(given, (list, tuple, *ARRAYS)):
        return file_or()(given)
    rows = np.array([numbers(4)(row) for row in given])
    if rows.shape != (4, 4) or not np.allclose(rows[3], [0, 0, 0, 1]):
        raise ValueError("needs a file's name, or 4 rows of which the last is 0, 0, 0, 1")
    return rows


def name_or_number(given: Any) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int | np.integer):
        raise ValueError(f"needs a name or a whole number, not {_shown(given)}")
    return str(given)


def clock_time(given: Any) -> datetime:
    """A day and a time of day. A day alone is refused, since midnight would pass for the time."""
    try:
        time = datetime.fromisoformat(text := str(given).strip())
    except ValueError:
        time = None
    if time is None or ":" not in text or time.tzinfo:
        raise ValueError(
            f"needs a day and a time on the scanner's clock, as 2025-01-31T09:30 with no zone, not '{given}'"
        )
    return time
