"""Compiled code on disk, so that only the first run at each size waits for the compiler."""

import contextlib
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import platformdirs

_FAULT = r"Error (reading|writing) persistent compilation cache entry for '([^'/]+)'"


@contextlib.contextmanager
def keeping_compiled_code() -> Iterator[None]:
    """Use the cache, and mend it. JAX never replaces an entry that a full disk or a kill has cut short."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("margpl"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not (fault := re.match(_FAULT, str(message))):
            show(message, *arguments, **keywords)
        elif fault[1] == "reading":
            # The warning names only the function. JAX compiles it next, and then writes the entry anew.
            with contextlib.suppress(OSError):
                for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{fault[2]}-*-cache"):
                    entry.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _FAULT)
        warnings.showwarning = mend_or_show
        yield
