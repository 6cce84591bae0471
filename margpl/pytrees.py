"""Frozen dataclasses that pass through `jit` and `vmap`, and helpers for trees of arrays."""

import dataclasses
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


def choose(condition: Bool[Array, ""], if_true: T, if_false: T) -> T:
    """`jnp.where` for whole trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)
