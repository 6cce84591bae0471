"""Whether an image follows the paper's model. If it does not, that model's information is far too sure."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial import KDTree

from margpl.boundary.spline import dense_directions, radial_matrix
from margpl.geometry.image import Image
from margpl.mri.likelihood import Band, MriModel, inside_share, mean_image
from margpl.numerics import divide, matmul

TOLERANCE = 0.015  # Departures from the model by this share of the contrast do not count.


def noise_near(image: Image, seed: Float[Array, " dim"]) -> Float[Array, ""]:
    """A robust standard deviation, from differences between neighbours."""
    grid = image.grid
    shape = np.minimum(grid.shape, 16)
    first = grid.locate(seed).astype(int) - shape // 2
    patch = jax.lax.dynamic_slice(
        jnp.asarray(image.values, float), list(jnp.maximum(first, 0)), shape.tolist()
    )
    return jnp.median(jnp.abs(jnp.diff(patch, axis=int(grid.spacing.argmin())))) / (0.6745 * math.sqrt(2))


def has_texture(image: Image, seed: Float[np.ndarray, " dim"]) -> bool:
    """Whether even the flattest parts near the seed differ more over two voxels than over one."""
    middle = np.round(image.grid.to_indices(seed)).astype(int)
    patch = np.asarray(image.values[*(slice(max(index - 16, 0), index + 17) for index in middle)], float)

    def bending(lines: np.ndarray, lag: int) -> float:
        return np.quantile(np.abs(lines[: -2 * lag] - 2 * lines[lag:-lag] + lines[2 * lag :]), 0.25)

    along_axes = (np.moveaxis(patch, axis, 0) for axis in range(patch.ndim) if patch.shape[axis] > 8)
    return any(bending(lines, 2) > 1.6 * bending(lines, 1) + 1e-3 * np.ptp(patch) for lines in along_axes)


class Residuals(NamedTuple):
    """What a fit leaves in its band. Grey levels are in units of its contrast.

    Attributes:
        offsets: Each voxel's position from the spline's centre, in voxels.
        share: How much of it is inside.
        slopes: The change of its mean for each mm of radius.
        contrasts: The contrast in its direction.
    """

    values: Float[np.ndarray, " voxel"]
    offsets: Float[np.ndarray, "voxel dim"]
    share: Float[np.ndarray, " voxel"]
    slopes: Float[np.ndarray, " voxel"]
    contrasts: Float[np.ndarray, " voxel"]

    @staticmethod
    def of(model: MriModel, band: Band) -> "Residuals":
        used = np.asarray(band.used) > 0
        return Residuals(*(np.asarray(part, float)[used] for part in _residuals(model, band)))

    @property
    def patchiness(self) -> float:
        """The share of small blocks, clear of the edge, whose mean stands out. For white noise it is 1%."""
        clear = np.abs(self.share - 0.5) > 0.48
        blocks = np.unique(np.round(self.offsets[clear] / 3), axis=0, return_inverse=True)[1].ravel()
        return self._stand_out(self.values[clear], blocks, 2.5, TOLERANCE).mean() if clear.any() else 1.0

    def are_noise(self) -> bool:
        """Whether each side is plain, and the edge is a blurred step all round. Its place is not tested."""
        layers = np.round(10 * self.share).astype(int)
        rimmed = self._stand_out(self.values, layers, 4, 3 * TOLERANCE).any()
        return self.patchiness < 0.08 and not rimmed and bool(np.quantile(self.contrasts, 0.02) > 0.4)

    def _stand_out(self, values: np.ndarray, groups: np.ndarray, score: float, allowed: float) -> np.ndarray:
        counts = np.bincount(groups)
        limit = score * self.values.std() * np.sqrt(counts) + allowed * counts
        return np.abs(np.bincount(groups, values)) > limit

    def free_radii(
        self, coefficients: Float[Array, " knot"]
    ) -> tuple[Float[np.ndarray, " direction"], Float[np.ndarray, " direction"]]:
        """Where the radius in each dense direction would go on its own, to first order, and its precision."""
        directions = dense_directions(self.offsets.shape[1])
        lengths = np.linalg.norm(self.offsets, axis=1, keepdims=True) + 1e-9
        nearest = KDTree(directions).query(self.offsets / lengths)[1]
        pull, weight = (
            np.bincount(nearest, self.slopes * x, len(directions)) for x in (self.values, self.slopes)
        )
        radii = radial_matrix(*directions.shape, len(coefficients)) @ np.asarray(coefficients)
        return radii + pull / (weight + 1e-30), weight / (self.values.var() + TOLERANCE**2)


@jax.jit
def _residuals(model: MriModel, band: Band) -> tuple[Array, ...]:
    share, slopes = jax.jvp(
        lambda growth: inside_share(model._replace(coefficients=model.coefficients + growth), band),
        (0.0,),
        (1.0,),
    )
    contrast = model.inside - model.outside
    contrasts = 1 + (band.shading[0] - band.shading[1]) / contrast
    offsets = band.rays.directions * band.rays.lengths[:, None] / band.voxel_size
    return (band.values - mean_image(model, band)) / contrast, offsets, share, slopes * contrasts, contrasts


@jax.jit
def misfit_sd(image: Image, seed: Float[Array, " dim"], model: MriModel, band: Band) -> Float[Array, ""]:
    """A radial error to allow under `jit`: the edge's width where the residuals are far above white noise.

    It goes by the median sector, so that one neighbouring organ does not count.
    """
    sectors = band.rays.basis.value * band.used[:, None]
    squares = divide(matmul((band.values - mean_image(model, band)) ** 2, sectors), sectors.sum(axis=0))
    white = jnp.hypot(noise_near(image, seed), TOLERANCE * (model.inside - model.outside))
    width = jnp.hypot(jnp.exp(model.log_blur), band.voxel_size / 12**0.5)
    return width * jnp.clip(jnp.sqrt(jnp.median(squares)) / white - 2, 0, 1)
