"""The activity around a region: a level, a random field, and whatever nobody outlined.

The field's variance follows the image. It is large at the skin and beside an organ, so that the region does
not change its shape to explain them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.numerics import divide, normal_cdf
from margpl.refine.box import CELLS, Box, Frame
from margpl.refine.fields import TERMS
from margpl.refine.observation import Observation
from margpl.refine.priors import Priors
from margpl.uptake import SHELL_VOXELS

TYPICAL_FACTOR = 1.5  # What differs more from the shell's median is another organ, or air.
AIR_SHARE = 0.05  # The activity expected in air, over that in the tissue beside it.
COARSE_OVER_FINE = 1.6  # The σ that parts a field's terms from its fine texture, over the latter's length.


class Surroundings(NamedTuple):
    """Images on the lattice, continued into the region.

    Attributes:
        smooth, neighbours: The activity that no region accounts for, and that of the other regions.
        coarse_sd, fine_sd: The uncertainty from structures in them.
        shell: Weights, which sum to one, that define the region's background.
    """

    smooth: Float[Array, "*cells"]
    neighbours: Float[Array, "*cells"]
    coarse_sd: Float[Array, "*cells"]
    fine_sd: Float[Array, "*cells"]
    shell: Float[Array, "*cells"]

    @property
    def activity(self) -> Float[Array, "*cells"]:
        return self.smooth + self.neighbours

    @property
    def level(self) -> Float[Array, ""]:
        return jnp.sum(self.shell * self.activity)


def fine_length(half_width: Float[Array, " dim"]) -> Float[Array, " dim"]:
    """The correlation length of what a field's terms leave out, over a box of this half-width."""
    return half_width / (2 * TERMS[len(half_width)])


def correlated_size(length: Float[Array, " dim"]) -> Float[Array, ""]:
    """The integral of a Gaussian correlation: white noise of this density averages as that field does."""
    return jnp.prod(np.sqrt(2 * np.pi) * length)


def half_width(box: Box) -> Float[Array, " dim"]:
    return box.cell * CELLS[box.ndim] / 2


def surroundings_of(
    box: Box,
    frame: Frame,
    observation: Observation,
    distance: Float[Array, "*cells"],
    clearance: Float[Array, ""],
    priors: Priors,
) -> Surroundings:
    """Within `clearance` mm of the region, the image may still hold its blur, and is not read."""
    scale, cell = COARSE_OVER_FINE * fine_length(half_width(box)), box.cell.mean()

    def continued(image: Array, weights: Array) -> Array:
        pair = jnp.stack([image * weights, weights])
        # Each wider average takes over only where the narrower ones have nothing to go on.
        near, far = box.smoothed(pair, scale / 2), box.smoothed(pair, 2 * scale)
        total, weight = near + 1e-2 * far + 1e-4 * pair.mean(axis=range(1, pair.ndim), keepdims=True)
        return divide(total, weight)

    clear = observation.field * jnp.clip(-(distance + clearance) / cell, 0, 1)
    outside = observation.field * normal_cdf(-distance / cell)
    matter = observation.matter + AIR_SHARE
    smooth = matter * divide(continued(observation.smooth_image, clear), continued(matter, clear))
    neighbours = continued(observation.neighbours_image, outside)
    shell = _shell(
        smooth + neighbours, distance / frame.spacing.mean(), observation.field, cell / frame.spacing.mean()
    )
    coarse, coarse_neighbours = box.smoothed(jnp.stack([smooth, neighbours]), scale)
    fine = continued((observation.smooth_image - coarse) ** 2, clear) * priors.unoutlined_sd**2
    fine += (priors.neighbour_sd * (neighbours - coarse_neighbours)) ** 2
    departure = box.smoothed((coarse - jnp.sum(shell * smooth)) ** 2, scale)
    return Surroundings(smooth, neighbours, priors.unoutlined_sd * jnp.sqrt(departure), jnp.sqrt(fine), shell)


def _shell(
    image: Float[Array, "*cells"], voxels: Float[Array, "*cells"], field: Float[Array, "*cells"], soft: Array
) -> Float[Array, "*cells"]:
    """From 1 to 4 `voxels` outside the region, where the image is near its median there."""
    shell = field * normal_cdf(-(voxels + 1) / soft * 2) * normal_cdf((voxels + 1 + SHELL_VOXELS) / soft * 2)
    values, weights = (each[(slice(None, None, 3),) * image.ndim].ravel() for each in (image, shell))
    order = jnp.argsort(values)
    median = values[order[jnp.argmax(jnp.cumsum(weights[order]) >= weights.sum() / 2)]]
    is_typical = (image >= median / TYPICAL_FACTOR) & (image <= median * TYPICAL_FACTOR)
    shell *= is_typical + 1e-6
    return divide(shell, shell.sum())
