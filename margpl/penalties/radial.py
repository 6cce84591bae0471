"""The radial parameterization, and averaging in the pixel domain (§6)."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary, LevelSet
from margpl.boundary.spline import Spline, dense_directions
from margpl.boundary.window import Window
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.numerics import divide, matmul, norm
from margpl.penalties.pairs import Pairs
from margpl.penalties.quadratic import Weights
from margpl.penalties.schemes import BINARY, Scheme

PAPER_TRUNCATION = math.sqrt(3)  # |(r − r̂)ᵀξ|² ≤ 3/λ
RANK_TOLERANCE = 1e-5
MOST_NODES = 2**20


class RadialPosterior(NamedTuple):
    """One region's radii r̂ in the dense directions, in mm, and their information matrix F_r."""

    centre: Float[Array, " dim"]
    radii: Float[Array, " direction"]
    information: Float[Array, "direction direction"]

    def covariance(self) -> Float[Array, "direction direction"]:
        """F_r⁺, which is B F⁻¹ Bᵀ."""
        return jnp.linalg.pinv(self.information, rtol=RANK_TOLERANCE, hermitian=True)


def radial_posterior(boundary: Boundary, region: int = 0) -> RadialPosterior:
    """Radii r = B θ have covariance B F⁻¹ Bᵀ. Their information is its pseudo-inverse, not B F Bᵀ."""
    spline = boundary.shapes[region]
    if not isinstance(spline, Spline):
        raise InputError("Only a spline has radii, and this region is a mask.")
    inverse_factor = jnp.linalg.pinv(boundary.radial_loadings()[region], rtol=math.sqrt(10 * RANK_TOLERANCE))
    radii = spline.radius(dense_directions(spline.ndim))
    return RadialPosterior(spline.centre, radii, matmul(inverse_factor.T, inverse_factor))


def pixel_domain_weights(
    posterior: RadialPosterior,
    grid: Grid,
    scheme: Scheme = BINARY,
    *,
    components: int = 4,
    steps: int = 7,
    truncation: float = PAPER_TRUNCATION,
) -> Weights:
    """The paper's sum over radii: Σ w(r) exp(−½ (r − r̂)ᵀ F_r (r − r̂)), normalized.

    The radii move jointly along the `components` least certain eigenvectors of F_r, each through `steps`
    even steps that cover `truncation` standard deviations either way. Each voxel takes the radius of the
    nearest direction, and distances are radial.
    """
    if steps**components > MOST_NODES:
        raise InputError(
            f"{steps} steps along {components} components are more than {MOST_NODES} weight maps."
        )
    precisions, axes = jnp.linalg.eigh(posterior.information)
    kept = precisions > RANK_TOLERANCE * precisions[-1]
    sds = jnp.sqrt(divide(kept.astype(float), precisions))
    widest = jnp.argsort(-sds)[:components]

    offsets = grid.points() - posterior.centre
    nearest = jnp.argmax(matmul(offsets, dense_directions(grid.ndim).T), axis=-1)
    level_set = LevelSet(
        posterior.radii[nearest][None] - norm(offsets), (axes * sds)[:, widest][nearest][None]
    )
    ticks = truncation * ((2 * np.arange(steps) + 1) / steps - 1)
    nodes = jnp.asarray(ticks[np.indices([steps] * components).reshape(components, -1).T])
    pairs = Pairs.of(level_set, Window.of(grid), scheme, diagonals=False)
    return pairs.average(nodes, jnp.exp(-0.5 * jnp.sum(nodes**2, axis=1)))
