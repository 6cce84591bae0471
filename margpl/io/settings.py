"""Settings that people write by hand, in TOML or in Python, and what to tell them when one is wrong."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from margpl.errors import InputError


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed, not true or false")
    return value


def chosen_from(names: tuple[str, ...], name: str) -> str:
    if name.strip().lower() not in names:
        raise ValueError(f"'{name}' is not one of {', '.join(names)}")
    return name.strip().lower()


def one_of(*names: str) -> AfterValidator:
    return AfterValidator(lambda name: chosen_from(names, name))


Number = Annotated[float, BeforeValidator(_not_boolean)]
Integer = Annotated[int, BeforeValidator(_not_boolean)]
NotNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]


class Table(pydantic.BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """Keys and their values. A key that it does not know is a mistake."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                hint = (
                    f"Did you mean '{close[0]}'?" if close else f"The keys are {', '.join(cls.model_fields)}."
                )
                raise ValueError(f"there is no key '{key}'. {hint}")
        return given


def first_problem(error: pydantic.ValidationError) -> tuple[tuple[int | str, ...], str]:
    """The keys and positions that lead to the first bad value, and what is wrong with it."""
    first = error.errors()[0]
    found = "" if first["type"] == "value_error" else f", not {first['input']!r}"
    return first["loc"], first["msg"].removeprefix("Value error, ") + found


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: this is not valid TOML in UTF-8: {error}.") from error
    except tomllib.TOMLDecodeError as error:
        hint = " Put a path that has backslashes in single quotes." * ("\\" in text)
        raise InputError(f"{path}: this is not valid TOML in UTF-8: {error}.{hint}") from error
