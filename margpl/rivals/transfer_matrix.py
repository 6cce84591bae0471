"""The geometric transfer matrix (Rousset, Ma and Evans, 1998), and from it the region-based voxel-wise
correction (Thomas and others, 2011).

The compartments are the regions and, for each, the tissue around it. A region's spread function is what the
reconstruction makes of it. Tissue around the regions is taken to be reconstructed as it is.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.geometry.neighbours import smoothed
from margpl.numerics import divide, einsum
from margpl.rivals.compartments import Compartments, normalized, sums

SHELL_VOXELS = (1.0, 2.5)
RIDGE = 1e-6  # A region with no tissue around it has an empty compartment.
# Ringing must not take the correction's divisor below these shares of the levels around and inside.
LEAST_OF_AROUND, LEAST_OF_INSIDE = 0.2, 0.01


class Levels(NamedTuple):
    inside: Float[Array, " region"]
    around: Float[Array, " region"]


@jit
def transfer_matrix_levels(
    image: Float[Array, "*grid"], regions: Compartments, spreads: Float[Array, "region *grid"]
) -> Levels:
    """The compartments' levels that would give the means that the image has in them."""
    shells = regions.shells(*SHELL_VOXELS)
    shells *= ~regions.hot_neighbours(image, regions.shells(SHELL_VOXELS[1] - 1, SHELL_VOXELS[1]))
    volumes = normalized(jnp.concatenate([regions.fractions, shells]))
    body = jnp.maximum(regions.body, regions.fractions.sum(axis=0))
    responses = jnp.concatenate([spreads, regions.is_nearest * body - spreads])
    matrix = einsum("a...,b...->ab", volumes, responses) + RIDGE * jnp.eye(len(volumes))
    return Levels(*jnp.split(jnp.linalg.solve(matrix, sums(volumes, image)), 2))


@jit
def voxelwise_correction(
    image: Float[Array, "*grid"], regions: Compartments, spreads: Float[Array, "region *grid"], levels: Levels
) -> tuple[Float[Array, "*grid"], Float[Array, " region"]]:
    """The image times s / (s as reconstructed), where s holds the levels; and its mean in each region.

    That mean is over the region's own part of each voxel, as if the correction were made on a finer grid.
    """
    inside, around = (level.clip(0) for level in levels)
    tissue = regions.spread(around) * jnp.maximum(regions.body, regions.fractions.sum(axis=0))
    sharp, blurred = (
        tissue + einsum("r,r...->...", inside - around, f) for f in (regions.fractions, spreads)
    )
    floor = regions.spread(LEAST_OF_AROUND * around + LEAST_OF_INSIDE * inside)
    # A spread function has the image's noise in it, so both get the post-filter that a user would apply.
    image, blurred = (smoothed(each, jnp.ones(image.shape, bool)) for each in (image, blurred))
    ratio = divide(image, jnp.maximum(blurred, floor))
    # Where both are below the floor, as in air, the image is only filtered.
    corrected = jnp.where(floor > 0, ratio * jnp.maximum(sharp, floor), image)
    return corrected, inside * sums(normalized(regions.fractions), ratio)
