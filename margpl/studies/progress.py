"""How a run says what it is doing."""

import contextlib
from collections.abc import Callable, Iterator


class Progress:
    """Told what a run is doing. This one shows nothing: override its methods to follow a run."""

    @contextlib.contextmanager
    def stage(self, description: str) -> Iterator[Callable[[str], None]]:
        """A context that lasts as long as a step, and gives a function that is told how far it has come."""
        yield lambda detail: None

    def note(self, sentence: str) -> None:
        """Something that the run assumed, or which of several scans it has come to."""


SILENT = Progress()
