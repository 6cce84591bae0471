"""Running the same lines in NumPy on values that are at hand, and in JAX on traced ones.

In NumPy nothing is compiled, so an image's shape and a region's size cost nothing. The two agree to rounding.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from margpl.pytrees import is_concrete

AnyArray = Any  # Of NumPy or of JAX, whichever `namespace` gives.


def namespace(*trees: Any) -> Any:
    """`jax.numpy` if anything in the trees is traced, and otherwise `numpy`."""
    return np if is_concrete(trees) else jnp


def on_host[T](tree: T) -> T:
    """With NumPy arrays for all that are not traced, since each operation on a JAX array would compile."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if is_concrete(leaf) else leaf, tree)


@contextlib.contextmanager
def same_arithmetic() -> Iterator[None]:
    """JAX's `@` keeps all its digits on a GPU, and NumPy is as silent as JAX about 0 / 0."""
    with jax.default_matmul_precision("highest"), np.errstate(all="ignore"):
        yield


def ratio(top: Float[AnyArray, "..."], bottom: Float[AnyArray, "..."]) -> Float[AnyArray, "..."]:
    """top / bottom where bottom is positive, and zero elsewhere."""
    xp = namespace(top, bottom)
    return xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), 0)


def group_sums(
    values: Float[AnyArray, " item"], groups: Int[AnyArray, " item"], count: int
) -> Float[Array | np.ndarray, " group"]:
    if is_concrete(values, groups):
        return np.bincount(groups, values, count)
    return jnp.bincount(groups, values, length=count)


def scan[T](step: Callable[[T, Any], T], state: T, inputs: Any) -> T:
    """The state after a step for each entry along the first axis of `inputs`."""
    for index in range(_length(inputs)):
        if not is_concrete(state):
            remaining = _entry(inputs, slice(index, None))
            return jax.lax.scan(lambda state, each: (step(state, each), None), state, remaining)[0]
        state = step(state, _entry(inputs, index))
    return state


def map_batches[T](function: Callable[..., T], batches: Any, *shared: Any) -> T:
    """`function(batch, *shared)` for each entry along the first axis of `batches`, stacked.

    Outside `jit` the loop is Python's, so a jitted function compiles once, however many batches there are.
    """
    if _length(batches) > 1 and not is_concrete(batches, shared):
        return jax.lax.map(lambda batch: function(batch, *shared), batches)
    results = [on_host(function(_entry(batches, index), *shared)) for index in range(_length(batches))]
    return jax.tree.map(lambda *leaves: namespace(leaves).stack(leaves), *results)


def sum_batches[T](function: Callable[..., T], batches: Any, *shared: Any) -> T:
    return jax.tree.map(lambda terms: terms.sum(axis=0), map_batches(function, batches, *shared))


def _length(tree: Any) -> int:
    return len(jax.tree.leaves(tree)[0])


def _entry[T](tree: T, index: int | slice) -> T:
    return jax.tree.map(lambda leaf: leaf[index], tree)
