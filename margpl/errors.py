"""The one exception that margpl raises on purpose."""

import contextlib
from collections.abc import Iterator


class InputError(ValueError):
    """The input cannot give a right answer. The message names the cause and, if there is one, the remedy."""


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Begin the message of any `InputError` in the block with the file, or whatever else, it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {str(error).removeprefix(f'{subject}: ')}") from error
