"""The user's own objects in a sweep's settings, given as they are or by an import path."""

import contextlib
import dataclasses
import importlib
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from margpl.io.settings import chosen_from
from margpl.methods.method import Method
from margpl.methods.table import METHODS
from margpl.penalties.schemes import SCHEMES
from margpl.simulation.phantoms import Lesion
from margpl.simulation.variant import IDEAL


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[None]:
    """Modules in the folder can be named. They come last, so that none takes the place of a library.

    They are then forgotten, so that an edit, or another folder's module of that name, is read anew.
    """
    folder, known = folder.resolve(), set(sys.modules)
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - known:
            file, top = Path(getattr(sys.modules[name], "__file__", None) or ""), name.partition(".")[0]
            if file == folder / f"{top}.py" or file.is_relative_to(folder / top):
                del sys.modules[name]


def _imported(given: Any) -> Any:
    """Text of the form "module:name" stands for that object."""
    if not (isinstance(given, str) and ":" in given):
        return given
    try:
        return pkgutil.resolve_name(given.strip())
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise ValueError(f"'{given}' cannot be imported: {error}") from error


def _required(given: Any, is_fit: bool, kind: str) -> Any:
    if not is_fit:
        raise ValueError(f"{given!r} is not {kind}, or the import path of one, as in 'module:name'")
    return given


def own_method(given: Any) -> str | Method:
    """A plain function is a method's `penalty`, and gives it its name."""
    if isinstance(found := _imported(given), str):
        return chosen_from((IDEAL, *METHODS), found)
    if isinstance(found, Method):
        return found
    return Method(name_of(_required(found, callable(found), "a method")), found)


def own_scheme(given: Any) -> Any:
    if isinstance(found := _imported(given), str):
        return chosen_from(tuple(SCHEMES), found)
    return _required(found, callable(found), "a weight scheme")


def own_metrics(given: Any) -> Any:
    return _required(found := _imported(given), callable(found), "a function of an estimate and the truth")


def own_projector(given: Any) -> Any:
    found = _imported(given)
    return _required(
        found, all(hasattr(found, name) for name in ("forward", "adjoint", "grid")), "a projector"
    )


def own_phantom(given: Any) -> Any:
    """A `Phantom`, or the settings of a built-in one."""
    if isinstance(found := _imported(given), Lesion):
        return dataclasses.asdict(found)
    return {"name": found} if isinstance(found, str) else found


def name_of(given: Any) -> str:
    """For a table."""
    return (
        given if isinstance(given, str) else getattr(given, "name", getattr(given, "__name__", repr(given)))
    )
