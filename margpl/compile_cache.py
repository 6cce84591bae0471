"""Compiled code on disk, so that only the first run at each size waits for the compiler."""

import contextlib
import logging
import os
import re
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 2**29
_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_FAULT = r"Error (reading|writing) persistent compilation cache entry for '([^'/]+)'"
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Use the cache within the block: the folder that JAX was given, or margpl's own, which is pruned."""
    before = {name: jax.config.values[name] for name in (_FOLDER, _LEAST_SECONDS)}
    is_ours = before[_FOLDER] is None and jax.config.values["jax_enable_compilation_cache"]
    folder = platformdirs.user_cache_dir("margpl") if is_ours else before[_FOLDER]
    if folder and "://" not in folder and not _make_private(Path(folder), is_ours):
        folder = ""
    _configure({_FOLDER: folder, _LEAST_SECONDS: 0})
    try:
        with _mending():
            yield
    finally:
        _configure(before)
        if is_ours and folder:
            prune(Path(folder), MOST_BYTES)


def _configure(options: dict[str, Any]) -> None:
    if options[_FOLDER] != jax.config.values[_FOLDER]:
        compilation_cache.reset_cache()  # Or JAX would go on using the first folder that it opened.
    for name, value in options.items():
        jax.config.update(name, value)


def _make_private(folder: Path, is_ours: bool) -> bool:
    """Whether it can be used. Its entries are run, so whoever can write there can run code as this user."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if os.name != "posix":  # Windows keeps a user's folders private by other means.
            return True
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            remedy = "Remove it if it is yours, or name a folder of your own in JAX_COMPILATION_CACHE_DIR."
            _log.warning("Others can write in %s, so compiled code is not kept there. %s", folder, remedy)
            return False
        if is_ours:
            folder.chmod(0o700)
    except OSError as error:
        _log.warning("Compiled code cannot be kept in %s: %s.", folder, error.strerror)
        return False
    return True


def prune(folder: Path, most_bytes: int) -> None:
    """Remove the entries that were used longest ago. JAX's own limit would list the folder at every write."""
    entries = []
    for path in folder.glob("*-cache"):
        with contextlib.suppress(OSError):  # Another run may be pruning too.
            status = path.stat()
            entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (most_bytes := most_bytes - size) < 0:
            with contextlib.suppress(OSError):
                path.unlink()


@contextlib.contextmanager
def _mending() -> Iterator[None]:
    """JAX never replaces an entry that a full disk or a kill has cut short."""
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (fault := re.match(_FAULT, str(message))):
            show(message, *arguments, **keywords)
        elif fault[1] == "reading":
            # The warning names only the function. JAX compiles it next, and then writes the entry anew.
            with contextlib.suppress(OSError):
                for entry in Path(jax.config.values[_FOLDER]).glob(f"{fault[2]}-*-cache"):
                    entry.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _FAULT)
        warnings.showwarning = mend_or_show
        yield
