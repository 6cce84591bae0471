"""What `refined` makes of the side information, before it sees any counts."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import volumes_ml
from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.numerics import matmul
from margpl.penalties.quadratic import Weights, uniform_weights
from margpl.pytrees import map_alike, pytree
from margpl.refine.box import Frame
from margpl.refine.priors import Priors
from margpl.refine.registration import motion_factors
from margpl.refine.shapes import Outline, Scales, outline_of


@pytree
class Plan:
    """The regions, each in the same form, and the priors.

    Attributes:
        pivot: The point about which they turn.
        motion_factors: As `registration.motion_factors` gives them.
        ml_per_size: The volume of 1 mm³ or, in a slice, of 1 mm².
    """

    frame: Frame
    outlines: list[Outline]
    scales: list[Scales]
    pivot: Float[Array, " dim"]
    motion_factors: Float[Array, "2 rigid rigid"]
    uniform: Weights
    priors: Priors
    ml_per_size: Float[Array, ""]
    drawn_ml: Float[Array, " region"]

    @staticmethod
    def of(
        boundary: Boundary, grid: Grid, excess_blur: Sequence[float], priors: Priors, diagonals: bool = False
    ) -> Plan:
        priors = jax.tree.map(lambda value: jnp.asarray(value, float), priors.checked())
        frame, errors = Frame.of(grid, excess_blur), _covariances(boundary)
        outlines, scales = zip(*map_alike(outline_of, boundary.shapes, errors), strict=True)
        return Plan(
            frame,
            list(outlines),
            list(scales),
            boundary.pivot,
            motion_factors(boundary.rigid_factor, frame, priors),
            uniform_weights(grid, diagonals),
            priors,
            jnp.asarray(grid.ml_per_size, float),
            volumes_ml(boundary, grid),
        )


@jit
def _covariances(boundary: Boundary) -> list[Float[Array, "knot knot"]]:
    return boundary.map_regions(lambda _, factor: matmul(factor, factor.T))
