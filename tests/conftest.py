import gc
import os
import sys
from pathlib import Path

import jax
import pytest

from margpl.cli import main

# The tests' time goes to compiling, which this flag halves.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")

MEMORY_MAPS = Path("/proc/self/maps")
SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """One for all the workers and the commands that they start, and never the user's own."""
    own = tmp_path_factory.getbasetemp()
    shared = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled"
    folder = os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(shared))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def few_enough_programs():
    """Each compiled kernel is mapped into memory, and Linux allows a process only 65,530 maps."""
    if MEMORY_MAPS.exists() and MEMORY_MAPS.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the peers' and public data in ../shared/data are absent")
    return SHARED_DATA


@pytest.fixture
def margpl(monkeypatch):
    """Run a command. Give its error message, or None if it succeeds."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["margpl", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or None

    return run


@pytest.fixture
def compilations():
    """The names of the functions that JAX compiles."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details["fun_name"].removeprefix("jit(").removesuffix(")"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
