"""Write api.md from the docstrings: `python -m docs.reference`."""

import dataclasses
import inspect
import re
from collections import defaultdict
from pathlib import Path

import margpl as mp

PAGE = Path(__file__).with_name("api.md")
TOPICS = {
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

Every name is in `margpl`. Lengths are in mm, angles in radians and attenuation per cm; the source gives each
array's shape. `python -m docs.reference` writes this page from the docstrings.
"""


def call(name: str, thing: object) -> str:
    """The signature, without types, and with only the defaults that are plain values."""
    if isinstance(thing, property) or thing is mp.InputError:
        return name
    if thing is mp.Sweep:
        return f"{name}({', '.join(mp.Sweep.model_fields)})"
    signature = inspect.signature(thing)
    parameters = [
        each.replace(annotation=each.empty, default=each.default if is_plain(each.default) else ...)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("Ellipsis", "…")


def is_plain(default: object) -> bool:
    return default in (inspect.Parameter.empty, None, ()) or isinstance(default, int | float | str)


def text(thing: object) -> str:
    lines = re.sub(r"\n+>>> .*", "", inspect.getdoc(thing) or "", flags=re.DOTALL)
    lines = re.sub(r"^    (\w+(?:, \w+)*): ", r"- `\1`: ", lines, flags=re.MULTILINE)
    return re.sub(
        r"^ {4,8}", "  ", re.sub(r"^(Args|Attributes):\n", "", lines, flags=re.MULTILINE), flags=re.M
    )


def entry(name: str, thing: object) -> str:
    fields = {field.name for field in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else ()
    own = vars(thing) if inspect.isclass(thing) else {}
    members = [getattr(thing, key) for key in own if not key.startswith("_") and key not in fields]
    methods = [each for each in members if callable(each) and each.__doc__]
    listed = [f"`{call('.' + each.__name__, each)}`: {text(each).splitlines()[0]}" for each in methods]
    return "\n\n".join([f"### `{call(name, thing)}`", text(thing), *listed]) + "\n"


def page() -> str:
    by_package = defaultdict(list)
    for name in mp.__all__:
        if name != "paper":
            by_package[getattr(mp, name).__module__.split(".")[1]].append(entry(name, getattr(mp, name)))
    parts = [OPENING]
    for title, packages in TOPICS.items():
        parts += [f"## {title}\n", *(each for package in packages for each in by_package.pop(package))]
    assert not by_package, f"These packages have no topic: {list(by_package)}"
    parts += [f"## `margpl.paper`\n\n{mp.paper.__doc__}\n"]
    return "\n".join(parts + [entry(f"paper.{name}", getattr(mp.paper, name)) for name in mp.paper.__all__])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
