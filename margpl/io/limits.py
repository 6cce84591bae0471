"""Judging a file's or a job's size before any memory is taken for it."""

import math
from collections.abc import Sequence
from pathlib import Path

import psutil

from margpl.errors import InputError

MOST_VALUES = 2**30
LONGEST_AXIS = 2**15
# A value as stored, in single precision, and JAX's copy of that.
_BYTES_TO_READ_A_VALUE = 12
_CGROUPS = Path("/sys/fs/cgroup")


def _container_limits() -> list[int]:
    """Those of this process's control group and its parents, which is how Docker and Slurm cap memory."""
    listing = Path("/proc/self/cgroup")
    groups = (
        [Path(line.split(":", 2)[2]) for line in listing.read_text().splitlines()] if listing.exists() else []
    )
    files = [
        root / folder.relative_to("/") / name
        for group in groups
        for folder in (group, *group.parents)
        for root, name in [(_CGROUPS, "memory.max"), (_CGROUPS / "memory", "memory.limit_in_bytes")]
    ]
    return [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]


def spare_bytes() -> float:
    """What this process can still take: the least that the machine, its container and `ulimit` allow."""
    process = psutil.Process()
    used = process.memory_info()
    spare = [psutil.virtual_memory().available + psutil.swap_memory().free]
    spare += [limit - used.rss for limit in _container_limits()]
    if psutil.LINUX:
        caps = [(psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)]
        spare += [cap - taken for kind, taken in caps if (cap := process.rlimit(kind)[0]) >= 0]
    return max(min(spare), 0)


def require_memory(needed_bytes: float, subject: str, remedy: str) -> None:
    if needed_bytes > (spare := spare_bytes()):
        raise InputError(
            f"{subject} would need about {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {spare / 1e9:.1f} GB is free. {remedy}"
        )


def dimensions(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape))


def require_sane_size(path: Path, shape: Sequence[int]) -> None:
    sizes = [int(size) for size in shape]
    if math.prod(sizes) > MOST_VALUES or max(sizes) > LONGEST_AXIS:
        raise InputError(
            f"{path}: the header claims {dimensions(sizes)} values. "
            f"The limit is {MOST_VALUES:,} in all, and {LONGEST_AXIS:,} along an axis."
        )
    require_memory(
        _BYTES_TO_READ_A_VALUE * math.prod(sizes),
        f"{path}: its {dimensions(sizes)} values",
        "Check the header, or crop or coarsen the data.",
    )
