"""What the commands' options have in common."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from margpl.errors import InputError, printable

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
AssumeRegistered = Annotated[
    bool, typer.Option("--assume-registered", help="Take positions as they are, even in differing frames.")
]
RegistrationSd = Annotated[
    float,
    typer.Option(
        metavar="MM", min=0, help="The registration's error along each axis, with half a degree for each mm."
    ),
]


class Command(TyperCommand):
    """A command whose complaints about its arguments quote them as plain text."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer does not export the class of these.
            if "message" in vars(error):
                vars(error)["message"] = printable(vars(error)["message"])
            raise


def option(metavar: str | None, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False, **limits)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take dataclasses, whose fields are then its options."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if dataclasses.is_dataclass(p.annotation)
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in parameters.items()
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]
    vars(run)["__signature__"] = inspect.Signature(flat)
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run


def numbers(name: str, text: str, *counts: int) -> list[float]:
    try:
        values = [float(word) for word in text.split(",")]
    except ValueError:
        values = []
    if len(values) not in counts or not all(map(math.isfinite, values)):
        raise InputError(f"{name} needs {counts[0]} numbers with commas between them, not '{text}'.")
    return values
