"""The one description of an uncertain boundary: d(x) = m(x) + l(x)ᵀz with z ~ N(0, I), inside if d > 0."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, Float

from margpl.boundary.shape import Crossing, Shape
from margpl.compiling import jit
from margpl.geometry.grid import Grid, Lattice, by_planes
from margpl.numerics import Scalar, divide, leading_eigenvectors, matmul, norm, square_root
from margpl.pytrees import is_concrete, map_alike, pytree, stacked, static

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


def by_motion(
    arms: Float[Array, "*points dim"], by_shift: Float[Array, "*points dim"]
) -> Float[Array, "*points rigid"]:
    """Derivatives by a shift and a rotation, from those by the shift, at `arms` from the pivot."""
    if arms.shape[-1] == 3:
        by_turn = jnp.cross(arms, by_shift)
    else:
        by_turn = arms[..., :1] * by_shift[..., 1:] - arms[..., 1:] * by_shift[..., :1]
    return jnp.concatenate([by_shift, by_turn], axis=-1)


def rotation_matrix(motion: Float[Array, " rigid"], ndim: int) -> Float[Array, "dim dim"]:
    """Of a rigid motion: a shift, and then a rotation vector or, in 2D, an angle."""
    turn = jnp.zeros(3).at[3 - len(motion) + ndim :].set(motion[ndim:])
    return Rotation.from_rotvec(turn).as_matrix()[:ndim, :ndim]


@pytree
class Boundary:
    """A Gaussian posterior over the boundaries of one region or several, independent of any grid.

    Attributes:
        shapes: The regions' mean boundaries.
        factor: Takes z to the errors: first of each shape's coefficients, then of the shift (mm) and
            the rotation (radians, about the regions' centre) that all the regions share.
        sources: For each region, the name of the function that found it; or nothing, if that is not known.
    """

    shapes: tuple[Shape, ...]
    factor: Float[Array, "parameter z"]
    sources: tuple[str, ...] = static(default=())

    @staticmethod
    def gaussian(shape: Shape, covariance: Float[Array, "knot knot"]) -> Boundary:
        """One region, with θ ~ N(θ̂, covariance). Theorem 1 has F⁻¹ for the covariance, which may be 0."""
        rigid = jnp.zeros((RIGID_PARAMETERS[len(shape.centre)], len(shape.coefficients)))
        return Boundary((shape,), jnp.concatenate([square_root(jnp.asarray(covariance, float)), rigid]))

    @staticmethod
    def exact(*shapes: Shape) -> Boundary:
        """Regions with no uncertainty."""
        knots = sum(len(shape.coefficients) for shape in shapes)
        return Boundary(shapes, jnp.zeros((knots + RIGID_PARAMETERS[len(shapes[0].centre)], 1)))

    @staticmethod
    def joined(boundaries: Sequence["Boundary"]) -> Boundary:
        """Regions whose shapes are independent. Add registration error afterwards, since they share it."""
        rigid = RIGID_PARAMETERS[boundaries[0].ndim]
        shapes = block_diag(*(boundary.factor[:-rigid] for boundary in boundaries))
        motions = jnp.concatenate([boundary.factor[-rigid:] for boundary in boundaries], axis=1)
        sources = sum((b.sources for b in boundaries), ()) if all(b.sources for b in boundaries) else ()
        return Boundary(sum((b.shapes for b in boundaries), ()), jnp.concatenate([shapes, motions]), sources)

    @property
    def ndim(self) -> int:
        return self.shapes[0].centre.shape[-1]

    @property
    def pivot(self) -> Float[Array, " dim"]:
        return jnp.stack([shape.centre for shape in self.shapes]).mean(axis=0)

    @property
    def rigid_factor(self) -> Float[Array, "rigid z"]:
        return self.factor[-RIGID_PARAMETERS[self.ndim] :]

    def shape_factor(self, region: int) -> Float[Array, "knot z"]:
        first = sum(len(earlier.coefficients) for earlier in self.shapes[:region])
        return self.factor[first : first + len(self.shapes[region].coefficients)]

    def map_regions[T](self, function: Callable[[Shape, Float[Array, "knot z"]], T]) -> list[T]:
        """A function of each region's shape and of its rows of the factor."""
        return map_alike(function, self.shapes, list(map(self.shape_factor, range(len(self.shapes)))))

    def regions(self, *indices: int) -> Boundary:
        """Some of the regions, with the same z. Rotations are then about their own centre."""
        shapes = tuple(self.shapes[index] for index in indices)
        shift, turn = self.rigid_factor[: self.ndim], self.rigid_factor[self.ndim :]
        arm = Boundary.exact(*shapes).pivot - self.pivot
        swing = (
            jnp.cross(turn, arm, axisa=0, axisc=0)
            if self.ndim == 3
            else turn * jnp.array([-arm[1], arm[0]])[:, None]
        )
        factor = jnp.concatenate([*map(self.shape_factor, indices), shift + swing, turn])
        return Boundary(shapes, factor, self.sources and tuple(self.sources[index] for index in indices))

    def pruned(self) -> Boundary:
        """Without the entries of z that move nothing, unless the factor is traced."""
        if not is_concrete(self.factor):
            return self
        factor = np.asarray(self.factor)
        is_used = factor.any(axis=0) | (np.arange(factor.shape[1]) == 0)
        return dataclasses.replace(self, factor=jax.device_put(factor[:, is_used]))

    def moved(self, z: Float[Array, " z"]) -> Boundary:
        """The same uncertainty about the boundaries that `z` stands for, which are reshaped, then moved."""
        motion, pivot = matmul(self.rigid_factor, z), self.pivot
        rotation = rotation_matrix(motion, self.ndim)

        def move(shape: Shape, factor: Array) -> Shape:
            centre = pivot + matmul(rotation, shape.centre - pivot) + motion[: self.ndim]
            return shape.reshaped(matmul(factor, z)).placed(centre, rotation)

        return dataclasses.replace(self, shapes=tuple(self.map_regions(move)))

    def with_registration_error(self, shift_sd: Scalar, rotation_sd: Scalar | None = None) -> Boundary:
        """Add a rigid error, with these standard deviations along (mm) and about (radians) each axis.

        By default the rotation is half a degree for each mm of shift.
        """
        rotation_sd = ROTATION_PER_MM * shift_sd if rotation_sd is None else rotation_sd
        sds = jnp.asarray(shift_sd, float), jnp.asarray(rotation_sd, float)
        return dataclasses.replace(self, factor=_with_rigid_columns(self.factor, *sds, self.ndim))

    def region_at(self, region: int, points: Float[Array, "*points dim"]) -> tuple[Crossing, Array]:
        """One region's m, with its normal and curvature, and its l, at world points."""
        return self._near(self.shapes[region], self.shape_factor(region), points)

    def _near(self, shape: Shape, factor: Array, points: Array) -> tuple[Crossing, Array]:
        where, by_coefficient = shape.near(points)
        moving = matmul(by_motion(points - self.pivot, where.normal), self.rigid_factor)
        return where, matmul(by_coefficient, factor) + moving

    def at(self, points: Float[Array, "*points dim"]) -> LevelSet:
        """The level set at world points."""
        where, loadings = stacked(self.map_regions(lambda shape, factor: self._near(shape, factor, points)))
        return LevelSet(where.distance, loadings)

    def on(self, grid: Grid | Lattice) -> LevelSet:
        """The level set at a grid's voxels."""
        return _on(self, grid.lattice if isinstance(grid, Grid) else grid)

    @jit
    def radial_loadings(self) -> Float[Array, "region direction z"]:
        """How each point of the outlines depends on z: along its ray for a spline, and otherwise outwards."""
        where, loadings = stacked(self.map_regions(lambda shape, f: self._near(shape, f, shape.outline())))
        return loadings / where.cosine[..., None]

    def principal_components(self, count: int | None = None) -> tuple[Boundary, Float[Array, ""]]:
        """Keep the `count` components with most radial variance, largest first. Also give their share."""
        loadings = self.radial_loadings().reshape(-1, self.factor.shape[1])
        axes = leading_eigenvectors(matmul(loadings.T, loadings), count)
        kept, total = jnp.sum(matmul(loadings, axes) ** 2), jnp.sum(loadings**2)
        return dataclasses.replace(self, factor=matmul(self.factor, axes)), 1 - divide(total - kept, total)


@jit
def _on(boundary: Boundary, lattice: Lattice) -> LevelSet:
    return by_planes(boundary.at, lattice, axis=1)


@functools.partial(jit, static_argnames="ndim")
def _with_rigid_columns(factor: Array, shift_sd: Array, rotation_sd: Array, ndim: int) -> Array:
    rigid = RIGID_PARAMETERS[ndim]
    sds = jnp.where(jnp.arange(rigid) < ndim, shift_sd, rotation_sd)
    return jnp.concatenate([factor, jnp.pad(jnp.diag(sds), ((len(factor) - rigid, 0), (0, 0)))], axis=1)
