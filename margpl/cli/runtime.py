"""The process that a command runs in: its messages, its progress and its compiled code."""

import contextlib
import os
from collections.abc import Callable, Iterator

import jax
import platformdirs
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def keep_compiled_code() -> None:
    """Cache compiled code on disk, so that only the first run at each size waits for the compiler."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("margpl"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@contextlib.contextmanager
def stage(description: str) -> Iterator[Callable[[str], None]]:
    """Show that a step is running, and give a function to report on it. A log gets a line for each report."""
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    if not console.is_terminal:
        console.print(description)
        yield lambda detail: console.print(f"  {detail}")
        return
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task(description)
        yield lambda detail: progress.update(task, description=f"{description}: {detail}")
