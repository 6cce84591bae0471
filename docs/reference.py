"""Write api.md from the docstrings: `python -m docs.reference`."""

import functools
import inspect
import re
import sys
import typing
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pydantic

import margpl as mp
from margpl.studies.wording import as_keys

PAGE = Path(__file__).with_name("api.md")
TOPICS = {
    "Studies": ("studies", "reports"),
    "Files": ("io",),
    "Grids and images": ("geometry",),
    "System models": ("projectors",),
    "Boundaries": ("boundary", "mri"),
    "Weights and solvers": ("penalties", "solvers"),
    "Methods and uptake": ("methods", "refine", "uptake", "intervals"),
    "Simulation": ("simulation", "sweeps"),
    "Errors": ("errors",),
}
OPENING = """# API reference

Every name is in `margpl`, except the types that are marked with their module: functions return or take those,
and you need not import them. Lengths are in mm, angles in radians and attenuation per cm; the source gives
each array's shape. `python -m docs.reference` writes this page from the docstrings.
"""


def call(name: str, thing: object) -> str:
    """The signature, without types, and with only the defaults that are plain values."""
    if not callable(thing) or thing in (mp.InputError, mp.Study) or getattr(thing, "_is_protocol", False):
        return name
    if is_table(thing):
        return f"{name}({', '.join(thing.model_fields)})"
    signature = inspect.signature(thing)
    parameters = [
        each.replace(annotation=each.empty, default=each.default if is_plain(each.default) else ...)
        for each in signature.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "…")


def is_table(thing: object) -> bool:
    return inspect.isclass(thing) and issubclass(thing, pydantic.BaseModel)


def is_plain(default: object) -> bool:
    return default in (inspect.Parameter.empty, None, ()) or isinstance(default, int | float | str)


def text(thing: object) -> str:
    lines = re.sub(r"\n+>>> .*", "", inspect.cleandoc(thing.__doc__ or ""), flags=re.DOTALL)
    if inspect.isclass(thing) and lines.startswith(
        f"{thing.__name__}("
    ):  # Python's stand-in for a docstring.
        return ""
    lines = re.sub(r"^    (\w+(?:, \w+)*): ", r"- `\1`: ", lines, flags=re.MULTILINE)
    return re.sub(
        r"^ {4,8}", "  ", re.sub(r"^(Args|Attributes):\n", "", lines, flags=re.MULTILINE), flags=re.M
    )


def members(thing: object) -> dict[str, object]:
    """A class's public methods and properties, with those that it inherits from margpl's classes."""
    bases = [base for base in getattr(thing, "__mro__", ()) if base.__module__.startswith("margpl")]
    fields = getattr(thing, "__dataclass_fields__", ())
    found = {key: getattr(thing, key, None) for base in bases for key in vars(base) if key not in fields}
    return {
        key: each
        for key, each in found.items()
        if key == "__call__" or not key.startswith("_")
        if callable(each) or isinstance(each, property | functools.cached_property)
    }


def classes_in(annotation: object, module: str) -> Iterator[type]:
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        parts = [vars(sys.modules[module]).get(word) for word in re.findall(r"\b[A-Z]\w+", annotation)]
    elif typing.get_origin(annotation) is typing.Annotated:
        parts = [annotation.__origin__]
    else:
        parts = annotation if isinstance(annotation, list) else typing.get_args(annotation)
    if inspect.isclass(annotation) and annotation.__module__.startswith("margpl"):
        yield annotation
    for part in parts:
        yield from classes_in(part, module)


def types_met(thing: object) -> Iterator[type]:
    """Those that a function takes or returns, or that a class holds or its members take or return."""
    thing = getattr(thing, "fget", getattr(thing, "func", thing))
    if is_table(thing):
        annotations = {name: field.annotation for name, field in thing.model_fields.items()}
    else:
        annotations = inspect.get_annotations(inspect.unwrap(thing))
    for name, annotation in annotations.items():
        if not name.startswith("_"):
            yield from classes_in(annotation, thing.__module__)
    for member in members(thing).values():
        yield from types_met(member)


def unexported_types() -> list[type]:
    exported = [
        getattr(module, name)
        for module in (mp, mp.paper, mp.plots)
        for name in module.__all__
        if name != "paper"
    ]
    reached = list(exported)
    for thing in reached:  # It grows as types are met.
        reached += [each for each in dict.fromkeys(types_met(thing)) if each not in reached]
    return sorted(reached[len(exported) :], key=lambda each: each.__name__)


def placeholder(title: str | None) -> str:
    return "true" if title is None else title.strip("[]").replace("|", ", ") if "|" in title else title


def key_table() -> str:
    rows = [
        f"| `{name}` | {placeholder(field.title)} | {as_keys(field.description)} |"
        for name, field in mp.Study.model_fields.items()
        if field.description
    ]
    return "\n".join(["| Key | Value | Meaning |", "|---|---|---|", *rows])


def entry(name: str, thing: object, is_exported: bool = True) -> str:
    listed = [
        ": ".join([f"- `{call('.' + key, each)}`", *text(each).splitlines()[:1]])
        for key, each in members(thing).items()
    ]
    parts = [
        f"### `{call(name, thing)}`",
        "" if is_exported else f"In `{thing.__module__}`.",
        text(thing),
        key_table() if thing is mp.Study else "",
        "Methods and properties:\n\n" + "\n".join(listed) if listed else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def page() -> str:
    by_package = defaultdict(list)
    exported = [(name, getattr(mp, name), True) for name in mp.__all__ if name != "paper"]
    for name, thing, is_exported in [
        *exported,
        *((each.__name__, each, False) for each in unexported_types()),
    ]:
        by_package[thing.__module__.split(".")[1]].append(entry(name, thing, is_exported))
    parts = [OPENING]
    for title, packages in TOPICS.items():
        parts += [f"## {title}\n", *(each for package in packages for each in by_package.pop(package, ()))]
    assert not by_package, f"These packages have no topic: {list(by_package)}"
    for prefix, module in {"plots": mp.plots, "paper": mp.paper}.items():
        parts += [f"## `margpl.{prefix}`\n\n{module.__doc__}\n"]
        parts += [entry(f"{prefix}.{name}", getattr(module, name)) for name in module.__all__]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
