"""Interfile's `key := value` headers, and the raw arrays that they describe."""

import codecs
import dataclasses
import math
import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import numpy as np

from margpl.errors import InputError
from margpl.io.limits import require_sane_size

T = TypeVar("T")

_KINDS = {"float": "f", "short float": "f", "long float": "f", "signed integer": "i", "unsigned integer": "u"}
_BYTE_ORDERS = {"littleendian": "<", "bigendian": ">"}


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
    """A header's values by key. A key may come several times."""

    path: Path
    entries: Mapping[str, list[str]]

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

    def choice(self, key: str, options: Mapping[str, T], default: str | None = None) -> T:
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

    def first_of(self, *keys: str) -> str:
        """The first of these synonyms that the header has, or else the usual one."""
        return next(filter(self.has, keys), keys[0])


def _decoded(line: bytes) -> str:
    """Older programs write Latin-1, whose accents are never valid UTF-8."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        # The data may follow the header in the same file.
        lines = file.read(2**20).removeprefix(codecs.BOM_UTF8).splitlines()
    text = "\n".join(_decoded(line.partition(b";")[0]) for line in lines)
    entries = defaultdict(list)
    for line in re.sub(r"\\[ \t]*\n(?!.*:=)", "", text).split("\n"):
        key, assigned, value = line.partition(":=")
        if _plain(key) == "endofinterfile":
            break
        if assigned and value.strip():
            entries[_plain(key)].append(value.strip())
    header = Header(path, dict(entries))
    if not header.has("name of data file"):
        raise header.error(
            "this is not an Interfile header in UTF-8 or ASCII: it has no 'name of data file'."
        )
    return header


def read_data(header: Header, shape: tuple[int, ...]) -> np.ndarray:
    """The header's data as float32, in C order. The file must hold exactly that many values."""
    require_sane_size(header.path, shape)
    kind = header.choice("number format", _KINDS)
    size = header.count("number of bytes per pixel")
    if size not in ((4, 8) if kind == "f" else (1, 2, 4, 8)):
        raise header.error(f"there is no {header.text('number format')} of {size} bytes.")
    order = header.choice("imagedata byte order", _BYTE_ORDERS, default="bigendian")
    blocks = header.count("data starting block", 0, least=0)
    offset_key = header.first_of("data offset in bytes", "data offset in bytes [1]")
    offset = header.count(offset_key, 2048 * blocks, least=0)

    name = header.text("name of data file").strip('"')
    # Headers often keep the folder of the computer that wrote them. Unlike Path's, this test takes any text.
    paths = [header.path.parent / each for each in (name, PureWindowsPath(name).name)]
    path = next(filter(os.path.isfile, paths), None)
    if path is None:
        raise header.error(f"its data file '{name}' is missing.")
    needed, found = math.prod(shape) * size, path.stat().st_size - offset
    if found != needed:
        cause = "is truncated" if found < needed else "is too long (several windows, heads or frames?)"
        raise header.error(f"the data file {path.name} {cause}: it has {found} bytes, not {needed}.")
    values = np.fromfile(path, f"{order}{kind}{size}", offset=offset).reshape(shape)
    scale = header.number("image scaling factor [1]", 1.0)
    with np.errstate(over="ignore", invalid="ignore"):  # The callers refuse what is not finite.
        return values.astype(np.float32) * np.float32(scale)


def write_interfile(path: Path, data_path: Path, keys: Mapping[str, object], values: np.ndarray) -> None:
    """Write `values` as float32 in C order, and then the header, so that no header lacks its data."""
    common = {
        "!INTERFILE": "",
        "!imaging modality": "nucmed",
        "!version of keys": "3.3",
        "name of data file": data_path.name,
        "!GENERAL DATA": "",
        "!GENERAL IMAGE DATA": "",
        "!type of data": "Tomographic",
        "imagedata byte order": "LITTLEENDIAN",
        **({} if keys.get("!type of data") == "PET" else {"!SPECT STUDY (General)": ""}),
        "!number format": "float",
        "!number of bytes per pixel": 4,
    }
    if ";" in data_path.name:
        raise InputError(f"{path}: an Interfile name cannot hold ';', which starts a comment.")
    np.asarray(values, "<f4").tofile(data_path)
    lines = (f"{key} := {value}\n" for key, value in {**common, **keys, "!END OF INTERFILE": ""}.items())
    path.write_text("".join(lines), encoding="utf-8")
