"""What `refined` makes of the side information, before it sees any counts."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.window import window_around
from margpl.geometry.grid import Grid
from margpl.penalties.quadratic import Weights, uniform_weights
from margpl.pytrees import pytree, static
from margpl.refine.box import Frame
from margpl.refine.priors import Priors
from margpl.refine.registration import motion_factors
from margpl.refine.shapes import Outline, Scales, outline_of

WINDOW_STEP = 16  # Few distinct sizes mean few compilations.

_size = jax.jit(lambda shape: shape.size())


@pytree
class Plan:
    """The regions, each in the same form, and the priors.

    Attributes:
        pivot: The point about which they turn.
        motion_factors: As `registration.motion_factors` gives them.
        ml_per_size: The volume of 1 mm³ or, in a slice, of 1 mm².
        windows: For each region, a box of voxels that is large enough to hold it, wherever it lies.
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
    windows: tuple[tuple[int, ...], ...] = static()

    @staticmethod
    def of(
        boundary: Boundary, grid: Grid, excess_blur: Sequence[float], priors: Priors, diagonals: bool = False
    ) -> "Plan":
        def window(region: int) -> tuple[int, ...]:
            shape = window_around(
                Boundary.exact(boundary.shapes[region]), grid, 2 * grid.voxel_size
            ).grid.shape
            return tuple(np.minimum(-(-max(shape) // WINDOW_STEP) * WINDOW_STEP, grid.shape).tolist())

        priors = jax.tree.map(lambda value: jnp.asarray(value, float), priors.checked())
        ml_per_size = jnp.asarray(grid.voxel_ml / grid.voxel_size**grid.ndim, float)
        frame, regions = Frame.of(grid, excess_blur), range(len(boundary.shapes))
        outlines, scales = zip(
            *(outline_of(boundary.shapes[r], boundary.shape_factor(r)) for r in regions), strict=True
        )
        return Plan(
            frame,
            list(outlines),
            list(scales),
            boundary.pivot,
            motion_factors(boundary.rigid_factor, frame, priors),
            uniform_weights(grid, diagonals),
            priors,
            ml_per_size,
            ml_per_size * jnp.stack([_size(shape) for shape in boundary.shapes]),
            tuple(map(window, regions)),
        )
