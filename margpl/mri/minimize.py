"""L-BFGS for a small problem that is already scaled so that its Hessian is near the identity."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from margpl.pytrees import choose

MOST_ITERATIONS = 40
GRADIENT_TOLERANCE = 0.02


class _Run(NamedTuple):
    position: Float[Array, " n"]
    value: Float[Array, ""]
    gradient: Float[Array, " n"]
    state: optax.OptState
    steps: Int[Array, ""]
    failures: Int[Array, ""]


def minimize(loss: Callable[[Array], Array], start: Float[Array, " n"]) -> Float[Array, " n"]:
    """Descend until the gradient is small, or until no step lowers the loss."""
    backtracking = optax.scale_by_backtracking_linesearch(
        6, decrease_factor=0.3, increase_factor=10, store_grad=True
    )
    solver = optax.lbfgs(scale_init_precond=False, linesearch=backtracking)

    def step(run: _Run) -> _Run:
        updates, state = solver.update(
            run.gradient, run.state, run.position, value=run.value, grad=run.gradient, value_fn=loss
        )
        value, gradient = optax.tree.get(state, "value"), optax.tree.get(state, "grad")
        moved = _Run(run.position + updates, value, gradient, state, run.steps + 1, jnp.zeros((), int))
        # Where the loss is not convex the memory misleads, and is dropped.
        restarted = run._replace(state=solver.init(start), steps=run.steps + 1, failures=run.failures + 1)
        return choose(value < run.value, moved, restarted)

    def unfinished(run: _Run) -> Array:
        return (
            (run.steps < MOST_ITERATIONS)
            & (run.failures < 2)
            & (jnp.abs(run.gradient).max() > GRADIENT_TOLERANCE)
        )

    none = jnp.zeros((), int)
    run = jax.lax.while_loop(
        unfinished, step, _Run(start, *jax.value_and_grad(loss)(start), solver.init(start), none, none)
    )
    return run.position
