"""The one description of an uncertain boundary: d(x) = m(x) + l(x)ᵀz with z ~ N(0, I), inside if d > 0."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float

from margpl.boundary.spline import Crossing, Spline, crossing
from margpl.geometry.grid import Grid
from margpl.numerics import Scalar, matmul, norm, square_root
from margpl.pytrees import pytree

ROTATION_PER_MM = math.radians(0.5)  # A registration good to 2 mm is taken as good to 1°.
RIGID_PARAMETERS = {2: 3, 3: 6}


class LevelSet(NamedTuple):
    """Each region's signed distance m at some points, and its loadings l on the standard normal z. In mm."""

    mean: Float[Array, "region *points"]
    loadings: Float[Array, "region *points z"]

    @property
    def sd(self) -> Float[Array, "region *points"]:
        return norm(self.loadings)

    def draw(self, z: Float[Array, " z"]) -> Float[Array, "region *points"]:
        return self.mean + matmul(self.loadings, z)


@pytree
class Boundary:
    """A Gaussian posterior over the boundaries of one region or several, independent of any grid.

    Attributes:
        splines: The regions' mean boundaries.
        factor: Takes z to the errors: first of each spline's coefficients, then of the shift (mm) and
            the rotation (radians, about the regions' centre) that all the regions share.
    """

    splines: tuple[Spline, ...]
    factor: Float[Array, "parameter z"]

    @staticmethod
    def gaussian(spline: Spline, covariance: Float[Array, "knot knot"]) -> "Boundary":
        """One region, with θ ~ N(θ̂, covariance). Theorem 1 has F⁻¹ for the covariance, which may be 0."""
        rigid = jnp.zeros((RIGID_PARAMETERS[spline.ndim], spline.knots))
        return Boundary((spline,), jnp.concatenate([square_root(jnp.asarray(covariance, float)), rigid]))

    @staticmethod
    def exact(*splines: Spline) -> "Boundary":
        """Regions with no uncertainty."""
        parameters = sum(spline.knots for spline in splines) + RIGID_PARAMETERS[splines[0].ndim]
        return Boundary(splines, jnp.zeros((parameters, 1)))

    @staticmethod
    def joined(boundaries: Sequence["Boundary"]) -> "Boundary":
        """Regions whose shapes are independent. Add registration error afterwards, since they share it."""
        rigid = RIGID_PARAMETERS[boundaries[0].ndim]
        shapes = block_diag(*(boundary.factor[:-rigid] for boundary in boundaries))
        motions = jnp.concatenate([boundary.factor[-rigid:] for boundary in boundaries], axis=1)
        return Boundary(sum((b.splines for b in boundaries), ()), jnp.concatenate([shapes, motions]))

    @property
    def ndim(self) -> int:
        return self.splines[0].ndim

    @property
    def pivot(self) -> Float[Array, " dim"]:
        return jnp.stack([spline.centre for spline in self.splines]).mean(axis=0)

    @property
    def rigid_factor(self) -> Float[Array, "rigid z"]:
        return self.factor[-RIGID_PARAMETERS[self.ndim] :]

    def shape_factor(self, region: int) -> Float[Array, "knot z"]:
        first = sum(earlier.knots for earlier in self.splines[:region])
        return self.factor[first : first + self.splines[region].knots]

    def region(self, index: int) -> "Boundary":
        """One region alone, with the same z. Rotations are then about its own centre."""
        shift, turn = self.rigid_factor[: self.ndim], self.rigid_factor[self.ndim :]
        arm = self.splines[index].centre - self.pivot
        swing = (
            jnp.cross(turn, arm, axisa=0, axisc=0)
            if self.ndim == 3
            else turn * jnp.array([-arm[1], arm[0]])[:, None]
        )
        return Boundary(
            (self.splines[index],), jnp.concatenate([self.shape_factor(index), shift + swing, turn])
        )

    def moved(self, z: Float[Array, " z"]) -> "Boundary":
        """The same uncertainty about the boundaries that `z` stands for, which are reshaped, then moved."""
        motion = matmul(self.rigid_factor, z)
        turn = jnp.zeros(3).at[3 - len(motion) + self.ndim :].set(motion[self.ndim :])
        rotation = Rotation.from_rotvec(turn).as_matrix()[: self.ndim, : self.ndim]

        def move(region: int, spline: Spline) -> Spline:
            reshaped = Spline(spline.centre, spline.coefficients + matmul(self.shape_factor(region), z))
            centre = self.pivot + matmul(rotation, spline.centre - self.pivot) + motion[: self.ndim]
            return Spline.through(centre, lambda u: reshaped.radius(matmul(u, rotation)), spline.knots)

        return Boundary(tuple(move(*each) for each in enumerate(self.splines)), self.factor)

    def with_registration_error(self, shift_sd: Scalar, rotation_sd: Scalar | None = None) -> "Boundary":
        """Add a rigid error, with these standard deviations along (mm) and about (radians) each axis.

        By default the rotation is half a degree for each mm of shift.
        """
        rotation_sd = ROTATION_PER_MM * shift_sd if rotation_sd is None else rotation_sd
        rigid = RIGID_PARAMETERS[self.ndim]
        sds = jnp.where(jnp.arange(rigid) < self.ndim, shift_sd, rotation_sd)
        columns = jnp.zeros((len(self.factor), rigid)).at[-rigid:].set(jnp.diag(sds))
        return dataclasses.replace(self, factor=jnp.concatenate([self.factor, columns], axis=1))

    def region_at(self, region: int, points: Float[Array, "*points dim"]) -> tuple[Crossing, Array]:
        """One region's m, with its normal and curvature, and its l, at world points."""
        spline = self.splines[region]
        rays = spline.rays(points)
        where = crossing(rays, spline.coefficients)
        reshaping = matmul(rays.basis.value, self.shape_factor(region))
        arm, normal = points - self.pivot, where.normal
        if self.ndim == 3:
            turning = jnp.cross(arm, normal)
        else:
            turning = arm[..., :1] * normal[..., 1:] - arm[..., 1:] * normal[..., :1]
        moving = matmul(jnp.concatenate([normal, turning], -1), self.rigid_factor)
        return where, where.cosine[..., None] * reshaping + moving

    def at(self, points: Float[Array, "*points dim"]) -> LevelSet:
        """The level set at world points."""
        crossings, loadings = zip(*(self.region_at(r, points) for r in range(len(self.splines))), strict=True)
        return LevelSet(jnp.stack([where.distance for where in crossings]), jnp.stack(loadings))

    @functools.partial(jax.jit, static_argnames="grid")
    def on(self, grid: Grid) -> LevelSet:
        """The level set at a grid's voxels."""
        if grid.ndim == 2:
            return self.at(grid.points())
        # Plane by plane, since the basis is many times larger than the result.
        return jax.tree.map(lambda planes: jnp.swapaxes(planes, 0, 1), jax.lax.map(self.at, grid.points()))

    @jax.jit
    def radial_loadings(self) -> Float[Array, "region direction z"]:
        """How the radius in each of the dense directions depends on z."""

        def of(region: int, spline: Spline) -> Array:
            points = spline.outline()
            cosine = crossing(spline.rays(points), spline.coefficients).cosine
            return self.region_at(region, points)[1] / cosine[:, None]

        return jnp.stack([of(region, spline) for region, spline in enumerate(self.splines)])

    def principal_components(self, count: int | None = None) -> tuple["Boundary", Float[Array, ""]]:
        """Keep the `count` components with most radial variance, largest first. Also give their share."""
        loadings = self.radial_loadings().reshape(-1, self.factor.shape[1])
        variances, axes = jnp.linalg.eigh(matmul(loadings.T, loadings))
        variances, axes = variances[::-1], axes[:, ::-1]
        share = jnp.where(variances.sum() > 0, variances[:count].sum() / variances.sum(), 1)
        return dataclasses.replace(self, factor=matmul(self.factor, axes[:, :count])), share
