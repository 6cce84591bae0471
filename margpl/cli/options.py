"""The commands' options, most of which are made from the keys of a study."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from margpl.errors import InputError, printable
from margpl.studies.keys import Keys
from margpl.studies.wording import StudyError

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Function = Callable[..., None]


class Command(TyperCommand):
    """A command whose complaints about its arguments quote them as plain text."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer does not export the class of these.
            if "message" in vars(error):
                vars(error)["message"] = printable(vars(error)["message"])
            raise


def with_keys(table: type[Keys], argument: str) -> Callable[[Function], Function]:
    """Give a command an option for each key that has help, and pass what was typed as its `**keys`.

    The values stay text, for the table to parse and check as it does a study file's.
    """

    def decorate(command: Function) -> Function:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            try:
                command(**{name: value for name, value in given.items() if value not in (None, [])})
            except StudyError as error:
                raise InputError(error.as_options) from error

        own = [
            each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD
        ]
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in own] + [
            _parameter(name, field, name == argument)
            for name, field in table.model_fields.items()
            if field.description
        ]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _parameter(name: str, field: FieldInfo, is_argument: bool) -> inspect.Parameter:
    shown: dict[str, Any] = {"metavar": field.title, "help": field.description, "show_default": False}
    if is_argument:
        argument = Annotated[Path, typer.Argument(**shown)]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=argument)
    kind: Any = bool if field.default is False else list[str] if field.default == () else str
    option = Annotated[kind | None, typer.Option(f"--{name.replace('_', '-')}", **shown)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
