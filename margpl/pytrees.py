"""Frozen dataclasses that pass through `jit` and `vmap`, and helpers for trees of arrays."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


def static(**options: Any) -> Any:
    """Mark a field as hashable structure. Changing it compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields, unless `static`, are traced."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def is_concrete(*trees: Any) -> bool:
    """Whether the values are at hand, so that they can be checked or can decide an array's size."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def stacked[T](trees: Sequence[T]) -> T:
    """One tree, whose arrays have a new first axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def unstacked[T](tree: T) -> list[T]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]


def structure_and_shapes(tree: Any) -> Hashable:
    """Equal for trees that can be `stacked`."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(map(jnp.shape, leaves))


def map_alike[T](function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
    """`map`, for which `function` compiles once for each shape of its arguments, however many there are.

    Under `jit` those of one shape are stacked. Outside, a jitted `function` serves any number of them.
    """
    calls = list(zip(*arguments, strict=True))
    if is_concrete(arguments) or len(calls) == 1:
        return [function(*call) for call in calls]
    groups, results = defaultdict(list), dict[int, T]()
    for index, call in enumerate(calls):
        groups[structure_and_shapes(call)].append(index)
    for indices in groups.values():
        found = jax.lax.map(lambda call: function(*call), stacked([calls[index] for index in indices]))
        results |= zip(indices, unstacked(found), strict=True)
    return [results[index] for index in range(len(calls))]


def repeat_while[T](condition: Callable[[T], bool | Bool[Array, ""]], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, which outside `jit` runs in Python, so that the body's parts compile one by one."""
    while is_concrete(state):
        if not is_concrete(goes_on := condition(state)):
            break
        if not goes_on:
            return state
        state = body(state)
    return jax.lax.while_loop(condition, body, state)


def unfused[T](compute: Callable[[], T], index: Int[Array, ""]) -> T:
    """A branch that is always taken, since `index` is not negative, and whose result is stored.

    XLA would fuse across anything less, and so gather values and not rows, or compute them many times over.
    """
    shapes = jax.eval_shape(compute)
    return jax.lax.cond(index >= 0, compute, lambda: jax.tree.map(jnp.zeros_like, shapes))
