"""`jax.jit`, with less of the compiler's effort where that buys nothing."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax

from margpl.pytrees import is_concrete

_HASTY = "jax_disable_most_optimizations"


def is_transformed(*trees: Any) -> bool:
    """Whether anything in the trees is traced, or this runs inside `jit`, where even a new array is."""
    return not is_concrete(trees, jax.device_put(0.0))


def _options() -> tuple[tuple[str, Any], ...]:
    """LLVM's first level takes half the time, and its code is as fast."""
    is_usual = jax.default_backend() == "cpu" and not jax.config.values[_HASTY]
    return (("xla_backend_optimization_level", 1),) * is_usual


def jit[T](function: Callable[..., T], **settings: Any) -> Callable[..., T]:
    @functools.cache
    def compiled(options: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
        return jax.jit(function, compiler_options=dict(options), **settings)

    @functools.wraps(function)
    def run(*arguments: Any, **named: Any) -> T:
        # Only a whole program can have options.
        return compiled(() if is_transformed(arguments, named) else _options())(*arguments, **named)

    return run


@contextlib.contextmanager
def compiling_hastily() -> Iterator[None]:
    """For small work that runs once: it compiles in a third of the time, and runs a third as fast."""
    before = jax.config.values[_HASTY]
    jax.config.update(_HASTY, True)
    try:
        yield
    finally:
        jax.config.update(_HASTY, before)
