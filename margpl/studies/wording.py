"""Messages name a command's options. For a study file and for Python, the same messages name keys."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from margpl.errors import InputError

# An option, and its placeholder if it has one. --out and --overwrite are options of `margpl study` too.
_OPTION = re.compile(
    r"(?<![^\s(])--(?!out\b|overwrite\b)(?P<name>[a-z][a-z-]*)(?![\w/-]|\.\w)"
    r"(?: (?P<value>(?:[A-Z][A-Z0-9_]*|0)(?:,[A-Z0-9_]+)*)\b)?"
)


def as_keys(message: str) -> str:
    """
    >>> as_keys("Give --psf SLOPE,SIGMA0_MM, and --mu FILE or --no-attenuation. Choose another --out.")
    "Give psf = [SLOPE, SIGMA0_MM], and 'mu' or 'no_attenuation'. Choose another --out."
    """

    def key(option: re.Match[str]) -> str:
        name, value = option["name"].replace("-", "_"), option["value"] or ""
        return f"{name} = [{value.replace(',', ', ')}]" if "," in value else f"'{name}'"

    return _OPTION.sub(key, message)


class StudyError(InputError):
    """An error that names keys. `as_options` is the same for someone who typed a command's options."""

    def __init__(self, as_options: str) -> None:
        super().__init__(as_keys(as_options))
        self.as_options = as_options

    @staticmethod
    def about_key(place: Sequence[int | str], problem: str) -> StudyError:
        problem = problem.removesuffix(".") + "."
        match place:
            case ("scan", int(index), *_):
                return StudyError(f"scan {index + 1}: {problem}")
            case (str(name), *_):
                gap = " " if problem.startswith("needs ") else ": "
                return StudyError(f"--{name.replace('_', '-')}{gap}{problem}")
        return StudyError(problem)


@contextlib.contextmanager
def naming_keys() -> Iterator[None]:
    try:
        yield
    except StudyError:
        raise
    except InputError as error:
        raise StudyError(str(error)).with_traceback(error.__traceback__) from None
