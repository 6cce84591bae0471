"""The one exception that margpl raises on purpose, and users' text as it is safe to show."""

import contextlib
import re
from collections.abc import Iterator

# Controls, the separators of lines and paragraphs, marks that reverse text, and bytes that were not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""One line that any terminal or UTF-8 file takes as text, with odd characters spelled out.

    >>> print(printable("é \x1b[2J \udce9"))
    é \x1b[2J \xe9
    """
    return _UNPRINTABLE.sub(lambda odd: ascii(odd[0])[1:-1].replace("udc", "x"), text)


class InputError(ValueError):
    """The input cannot give a right answer. The message names the cause and, if there is one, the remedy."""


@contextlib.contextmanager
def about(subject: object) -> Iterator[None]:
    """Begin the message of any `InputError` in the block with the file, or whatever else, it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {str(error).removeprefix(f'{subject}: ')}") from error
