"""What a command shows: its messages and its progress."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from margpl.errors import printable
from margpl.studies import progress

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def say(*lines: str) -> None:
    """Print results, which may hold the user's names."""
    print(*map(printable, lines), sep="\n")


class ConsoleProgress(progress.Progress):
    @contextlib.contextmanager
    def stage(self, description: str) -> Iterator[Callable[[str], None]]:
        """A terminal shows a spinner, and a log gets a line for each report."""
        columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
        if not console.is_terminal:
            console.print(description)
            yield lambda detail: console.print(f"  {detail}")
            return
        with Progress(*columns, console=console, transient=True) as spinner:
            task = spinner.add_task(description)
            yield lambda detail: spinner.update(task, description=f"{description}: {detail}")

    def note(self, sentence: str) -> None:
        console.print(sentence)


SHOWN = ConsoleProgress()
