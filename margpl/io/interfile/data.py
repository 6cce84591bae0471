"""The raw array that an Interfile header describes."""

import contextlib
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from margpl.errors import InputError
from margpl.io.interfile.header import Header
from margpl.io.limits import require_sane_size

OFFSET_KEYS = ("data offset in bytes", "data offset in bytes [1]", "data starting block")
_KINDS = {
    **dict.fromkeys(["float", "short float", "long float", "double"], "f"),
    "signed integer": "i",
    "unsigned integer": "u",
}
_BYTE_ORDERS = {"littleendian": "<", "bigendian": ">"}
_PLAIN_DATA = {"data compression": ("none",), "data encode": ("none",), "%compression": ("off",)}
_ONE_TIME = dict.fromkeys(
    ["number of time frames", "number of time windows", "number of frame groups"], ("0", "1")
)
# STIR's, XMedCon's and CASToR's names for one factor and one offset.
_SLOPES = (
    *("image scaling factor [1]", "image scaling factor", "quantification units"),
    *("NUD/rescale slope", "data rescale slope", "rescale slope"),
)
_INTERCEPTS = ("NUD/rescale intercept", "data rescale offset", "rescale intercept")


def _agreed(header: Header, synonyms: tuple[str, ...], neutral: float) -> list[float]:
    """The value of whichever synonyms are not neutral. Writers repeat one factor under several names."""
    given = {}
    for key in filter(header.has, synonyms):
        # These units may also be words, such as Bq/ml.
        with contextlib.suppress(*[InputError] * (key == "quantification units")):
            given[key] = header.numbers(key)
    given = {key: values for key, values in given.items() if set(values) != {neutral}}
    first = next(iter(given.values()), [neutral])
    if not all(np.allclose(np.unique(values)[:, None], first, atol=0) for values in list(given.values())[1:]):
        raise header.error(
            f"{' and '.join(map(repr, given))} scale the values differently. Keep the right one."
        )
    return first if len(set(first)) > 1 else first[:1]


def read_data(header: Header, shape: tuple[int, ...], *, may_share_file: bool = False) -> np.ndarray:
    """The header's data, rescaled, as float32 in C order.

    The file must hold exactly that many values or, if it may be shared, a whole number of such blocks.
    """
    header.require_neutral(_PLAIN_DATA, "Write the data as a plain array.")
    header.require_neutral(_ONE_TIME, "Write the one frame to use, or their sum, to its own file.")
    require_sane_size(header.path, shape)
    kind = header.choice("number format", _KINDS)
    size = header.count("number of bytes per pixel")
    if size not in ((4, 8) if kind == "f" else (1, 2, 4, 8)):
        raise header.error(f"there is no {header.text('number format')} of {size} bytes.")
    order = header.choice("imagedata byte order", _BYTE_ORDERS, default="bigendian")
    blocks = header.count("data starting block", 0, least=0)
    offset = header.count(header.first_of(*OFFSET_KEYS[:2]), 2048 * blocks, least=0)

    if (path := header.file_named_by("name of data file")) is None:
        raise header.error(f"its data file '{header.text('name of data file')}' is missing.")
    needed, found = math.prod(shape) * size, path.stat().st_size - offset
    if found < needed or (found % needed if may_share_file else found > needed):
        cause = "is truncated" if found < needed else "is too long (several windows, heads or frames?)"
        raise header.error(f"the data file {path.name} {cause}: it has {found} bytes, not {needed}.")
    values = np.fromfile(path, f"{order}{kind}{size}", math.prod(shape), offset=offset).reshape(shape)
    slopes, intercepts = _agreed(header, _SLOPES, 1.0), _agreed(header, _INTERCEPTS, 0.0)
    if (
        len(intercepts) > 1
        or 0 in slopes
        or len(slopes) not in (1, shape[0] if header.has("matrix size [3]") else 1)
    ):
        raise header.error("'image scaling factor' must be one number or one for each slice, and not zero.")
    with np.errstate(over="ignore", invalid="ignore"):  # The callers refuse what is not finite.
        values = values.astype(np.float32, copy=False)
        values *= np.array(slopes, np.float32).reshape(-1, *[1] * (len(shape) - 1))
        values += np.float32(intercepts[0])
    return values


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
    if set(";\r\n") & set(data_path.name):
        raise InputError(
            f"{path}: an Interfile name cannot hold ';', which starts a comment, or a line break."
        )
    np.asarray(values, "<f4").tofile(data_path)
    lines = (f"{key} := {value}\n" for key, value in {**common, **keys, "!END OF INTERFILE": ""}.items())
    path.write_text("".join(lines), encoding="utf-8", errors="surrogateescape")
