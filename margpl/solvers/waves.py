"""A loop under `vmap` whose slowest runs go on in a smaller batch, so that the rest do not wait for them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool

STRAGGLERS = 4  # The second wave has one run in so many.
FEWEST_STRAGGLERS = 8  # A product with fewer columns costs as much as with these.


def while_in_waves[T](goes_on: Callable[[T], Bool[Array, ""]], body: Callable[[T], T], state: T) -> T:
    """As `lax.while_loop`. `goes_on` may depend on nothing but the state."""
    traced, structure = jax.make_jaxpr(body)(state), jax.tree.structure(state)

    def step(closed_over: list[Any], state: T) -> T:
        return jax.tree.unflatten(
            structure, jax.core.eval_jaxpr(traced.jaxpr, closed_over, *jax.tree.leaves(state))
        )

    def alone(closed_over: list[Any], state: T) -> T:
        return jax.lax.while_loop(goes_on, lambda state: step(closed_over, state), state)

    loop = custom_vmap(alone)

    @loop.def_vmap
    def together(runs: int, is_batched: Any, closed_over: list[Any], state: T) -> tuple[T, T]:
        axes, few = [0 if each else None for each in is_batched[0]], runs // STRAGGLERS
        state = jax.tree.map(
            lambda x, has: x if has else jnp.broadcast_to(x, (runs, *jnp.shape(x))), state, is_batched[1]
        )
        finish, all_batched = jax.vmap(alone, (axes, 0)), jax.tree.map(lambda _: True, state)
        if few < FEWEST_STRAGGLERS:
            return finish(closed_over, state), all_batched

        def unless_done(closed_over: list[Any], state: T) -> T:
            return jax.tree.map(
                lambda new, old: jnp.where(goes_on(state), new, old), step(closed_over, state), state
            )

        state = jax.lax.while_loop(
            lambda state: jax.vmap(goes_on)(state).sum() > few,
            lambda state: jax.vmap(unless_done, (axes, 0))(closed_over, state),
            state,
        )
        slowest = jnp.argsort(~jax.vmap(goes_on)(state))[:few]
        theirs = [
            each if axis is None else each[slowest] for each, axis in zip(closed_over, axes, strict=True)
        ]
        finished = finish(theirs, jax.tree.map(lambda each: each[slowest], state))
        return jax.tree.map(lambda each, last: each.at[slowest].set(last), state, finished), all_batched

    return loop(list(traced.consts), state)
