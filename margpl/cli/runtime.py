"""What a command shows: its messages and its progress."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from margpl.errors import printable

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(*lines: str) -> None:
    """Print results, which may hold the user's names."""
    print(*map(printable, lines), sep="\n")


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
