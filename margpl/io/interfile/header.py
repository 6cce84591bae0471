"""Interfile's `key := value` headers."""

import codecs
import contextlib
import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

import numpy as np

from margpl.errors import InputError


def _plain(text: str) -> str:
    """Interfile ignores case, spaces, underscores and exclamation marks."""
    return re.sub(r"[\s_!]", "", text.lower())


def _as_numbers(text: str) -> tuple[float, ...]:
    # Fortran may leave the E out of an exponent: +2.000000+00.
    words = re.sub(r"(?<=[\d.])(?=[+-]\d)", "e", text).strip("{} ").replace(",", " ").split()
    try:
        return tuple(map(float, words))
    except ValueError:
        return ()


@dataclasses.dataclass(frozen=True)
class Header:
    """A header's values by key. A key may come several times. `remarks` are keys that are commented out."""

    path: Path
    entries: Mapping[str, list[str]]
    remarks: Mapping[str, list[str]] = dataclasses.field(default_factory=dict)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def has(self, key: str) -> bool:
        return _plain(key) in self.entries

    def text(self, key: str, default: str | None = None) -> str:
        values = self.entries.get(_plain(key), [] if default is None else [default])
        if not values:
            raise self.error(f"the header has no '{key}'.")
        if len({_as_numbers(value) or _plain(value) for value in values}) > 1:
            raise self.error(
                f"'{key}' has several values ({', '.join(values)}). "
                "Export one energy window, with the heads merged into one orbit."
            )
        return values[0]

    def choice[T](self, key: str, options: Mapping[str, T], default: str | None = None) -> T:
        value = self.text(key, default)
        for name, option in options.items():
            if _plain(name) == _plain(value):
                return option
        raise self.error(f"'{key}' is '{value}', but must be one of: {', '.join(options)}.")

    def numbers(self, key: str, default: float | None = None) -> list[float]:
        """A value, or a list of them with or without braces."""
        text = self.text(key, None if default is None else str(default))
        values = list(_as_numbers(text))
        if not values or not np.isfinite(values).all():
            raise self.error(f"'{key}' must be a number, not '{text}'.")
        return values

    def number(self, key: str, default: float | None = None) -> float:
        values = self.numbers(key, default)
        if len(values) > 1:
            raise self.error(f"'{key}' must be one number, with a decimal point, not '{self.text(key)}'.")
        return values[0]

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.number(key, default)
        if value < least or value != int(value):
            raise self.error(f"'{key}' must be a whole number of at least {least}, not {value:g}.")
        return int(value)

    def length(self, key: str) -> float:
        value = self.number(key)
        if not 1e-6 < value < 1e6:
            raise self.error(f"'{key}' must be positive, between 1e-6 and 1e6, not {value:g}.")
        return value

    def positive(self, *synonyms: str) -> float | None:
        """A positive number, if there is one. Writers put 0, −1 or a word for what they do not know."""
        with contextlib.suppress(InputError):
            return self.length(self.first_of(*synonyms))
        return None

    def values(self, key: str) -> list[str]:
        return self.entries.get(_plain(key), [])

    def says(self, key: str, *words: str) -> bool:
        return bool(set(map(_plain, self.values(key))) & set(map(_plain, words)))

    def require_neutral(self, neutral: Mapping[str, tuple[str, ...]], remedy: str) -> None:
        """Refuse any of these keys by name, unless it has one of the values that change nothing."""
        for key, allowed in neutral.items():
            for value in self.values(key):
                if (_as_numbers(value) or _plain(value)) not in [
                    _as_numbers(a) or _plain(a) for a in allowed
                ]:
                    raise self.error(f"'{key} := {value}' is not supported. {remedy}")

    def with_remarks(self, *keys: str) -> Header:
        """This header, with those of the keys that it has only as remarks."""
        remarked = {key: self.remarks[key] for key in map(_plain, keys) if key in self.remarks}
        return dataclasses.replace(self, entries={**remarked, **self.entries})

    def file_named_by(self, key: str) -> Path | None:
        name = self.text(key).strip('"')
        # Headers often keep the folder of the computer that wrote them, and names may be Latin-1 on disk too.
        names = [name, os.fsdecode(name.encode("latin-1", "replace"))]
        paths = [self.path.parent / each for one in names for each in (one, PureWindowsPath(one).name)]
        return next(filter(os.path.isfile, paths), None)  # Unlike Path's, this test takes any text.

    def first_of(self, *keys: str) -> str:
        """The first of these synonyms that the header has, or else the usual one."""
        return next(filter(self.has, keys), keys[0])


def _decoded(line: bytes) -> str:
    """Older programs write Latin-1, whose accents are never valid UTF-8."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")


def _entries(lines: Iterable[str]) -> dict[str, list[str]]:
    entries = defaultdict(list)
    for line in lines:
        key, assigned, value = line.partition(":=")
        if _plain(key) == "endofinterfile":
            break
        if assigned and value.strip():
            entries[_plain(key)].append(value.strip())
    return dict(entries)


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        # The data may follow the header in the same file.
        lines = file.read(2**20).removeprefix(codecs.BOM_UTF8).splitlines()
    parts = [line.partition(b";") for line in lines]
    text = re.sub(r"\\[ \t]*\n(?!.*:=)", "", "\n".join(_decoded(before) for before, _, _ in parts))
    remarks = [_decoded(after).lstrip("# ") for before, _, after in parts if not before.strip()]
    header = Header(path, _entries(text.split("\n")), _entries(remarks))
    if not header.has("name of data file"):
        raise header.error(
            "this is not an Interfile header in UTF-8 or ASCII: it has no 'name of data file'."
        )
    return header
