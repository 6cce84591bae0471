"""The physicist's baseline: the excess over background in a wide volume, shared out over the drawn one.

Blur moves counts but keeps them, so a volume that is wide enough needs no model of the blur.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.numerics import divide
from margpl.rivals.compartments import Compartments, normalized, sums

# These did best on the population's kinds for tuning. With the PSF in the model, little spreads further.
MARGIN_VOXELS = 1.0
SHELL_VOXELS = 1.5


@jit
def wide_volume_means(image: Float[Array, "*grid"], regions: Compartments) -> Float[Array, " region"]:
    """(Σ λ over the wide volume − background × the other tissue in it) / the drawn volume."""
    shells = regions.shells(MARGIN_VOXELS, MARGIN_VOXELS + SHELL_VOXELS)
    kept = ~regions.hot_neighbours(image, shells)
    background = sums(normalized(shells * kept), image)
    wide = jnp.maximum(regions.within(MARGIN_VOXELS) * kept, regions.fractions)
    other_tissue = sums(wide - regions.fractions, regions.body)
    return divide(sums(wide, image) - background * other_tissue, regions.voxels)
