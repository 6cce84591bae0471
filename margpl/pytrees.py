"""Frozen dataclasses that pass through `jit` and `vmap`, and helpers for trees of arrays."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

T = TypeVar("T")


def static(**options: Any) -> Any:
    """Mark a field as hashable structure. Changing it compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass whose fields, unless `static`, are traced."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))


def is_concrete(*trees: Any) -> bool:
    """Whether the values are at hand, so that they can be checked or can decide an array's size."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def stacked(trees: Sequence[T]) -> T:
    """One tree, whose arrays have a new first axis."""
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def unstacked(tree: T) -> list[T]:
    leaves, structure = jax.tree.flatten(tree)
    return [jax.tree.unflatten(structure, each) for each in zip(*leaves, strict=True)]


def map_alike(function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
    """`map` over trees of the same shapes. A jitted `function` compiles once, however many there are."""
    if is_concrete(arguments):
        return list(map(function, *arguments))
    return unstacked(jax.lax.map(lambda each: function(*each), [stacked(each) for each in arguments]))


def repeat_while(condition: Callable[[T], Bool[Array, ""]], body: Callable[[T], T], state: T) -> T:
    """`lax.while_loop`, which outside `jit` runs in Python, so that the body's parts compile one by one."""
    while is_concrete(state):
        if not condition(state):
            return state
        state = body(state)
    return jax.lax.while_loop(condition, body, state)


def choose(condition: Bool[Array, ""], if_true: T, if_false: T) -> T:
    """`jnp.where` for whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
