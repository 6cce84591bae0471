"""How far an iteration still has to go, judged from how its moves shrink."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.geometry.neighbours import smoothed
from margpl.numerics import divide
from margpl.solvers.start import Start

REMEMBERED_MOVES = 128
# Where the penalty's model changes, moves shrink unevenly, and two small ones in a row prove little.
FEWEST_MOVES, FEWEST_UNEVEN_MOVES = 4, 12


def move_size(change: Float[Array, "*grid"], start: Start) -> Float[Array, ""]:
    """The change's RMS over the object, or a quarter of its largest local mean, over the local level.

    The local mean stands for the regions, which the solver does not know.
    """
    change = divide(change, start.local_level)
    rms = jnp.sqrt(divide(jnp.sum(change**2 * start.in_object), jnp.sum(start.in_object)))
    return jnp.maximum(rms, jnp.max(jnp.abs(smoothed(change, start.in_object))) / 4)


def remaining_error(
    moves: Float[Array, " move"], count: Int[Array, ""], fewest: Int[Array, ""] | int = FEWEST_MOVES
) -> Float[Array, ""]:
    """The sum of the moves to come, if they shrink as the last `count` have. The newest is first.

    It compares the last quarter of the run with the quarter before, so a slow run is watched for longer.
    """
    window = jnp.clip(count // 4, 1, len(moves) // 2)
    age = jnp.arange(len(moves))
    recent = jnp.sum(moves * (age < window))
    earlier = jnp.sum(moves * ((age >= window) & (age < 2 * window)))
    recent = jnp.maximum(recent, earlier / 8)  # A sudden drop may be luck.
    ratio = jnp.minimum(divide(recent, earlier), 0.95)
    return jnp.where(count >= fewest, recent * jnp.maximum(ratio / (1 - ratio), 1), jnp.inf)
