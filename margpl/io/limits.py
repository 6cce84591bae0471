"""The largest array that a file may describe, so that a wrong header cannot exhaust the memory."""

import math
from collections.abc import Sequence
from pathlib import Path

from margpl.errors import InputError

MOST_VALUES = 2**30
LONGEST_AXIS = 2**15


def require_sane_size(path: Path, shape: Sequence[int]) -> None:
    sizes = [int(size) for size in shape]
    if math.prod(sizes) > MOST_VALUES or max(sizes) > LONGEST_AXIS:
        raise InputError(
            f"{path}: the header claims {' × '.join(map(str, sizes))} values. "
            f"The limit is {MOST_VALUES:,} in all, and {LONGEST_AXIS:,} along an axis."
        )
