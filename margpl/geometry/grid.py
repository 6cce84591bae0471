"""A lattice of voxels, placed in the world frame (RAS, mm)."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.numerics import matmul
from margpl.pytrees import pytree, static


@pytree
class Lattice:
    """A `Grid` whose place and voxel sizes are traced, so that only its shape is compiled in."""

    origin: Float[Array | np.ndarray, " dim"]
    steps: Float[Array | np.ndarray, "dim dim"]
    inverse_steps: Float[Array | np.ndarray, "dim dim"]
    voxel_size: Float[Array | np.ndarray, ""]
    shape: tuple[int, ...] = static()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def locate(self, points: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
        """From the world to indices."""
        return matmul(points - self.origin, self.inverse_steps.T)

    def points(self) -> Float[Array, "*grid dim"]:
        """The centre of every voxel."""
        indices = jnp.indices(self.shape, dtype=float, sparse=True)
        moves = (index[..., None] * self.steps[:, axis] for axis, index in enumerate(indices))
        return sum(moves, jnp.asarray(self.origin))


@dataclasses.dataclass(frozen=True)
class Grid:
    """Where each voxel of a 2D or 3D array lies. Grids are hashable, and static under `jit`.

    A 2D grid is one axial slice. Its points are (x, y), and it keeps the slice's position and
    thickness, so that volumes and files come out right.

    >>> Grid.centred((4, 2), 2.0).to_world([0, 0]).tolist()
    [-3.0, -1.0]
    """

    shape: tuple[int, ...]
    affine_rows: tuple[tuple[float, ...], ...]

    @staticmethod
    def from_affine(shape: Sequence[int], affine: ArrayLike) -> Grid:
        """The grid whose 4 × 4 `affine` takes a voxel's indices to the position of its centre."""
        matrix = np.asarray(affine, float)
        if len(shape) not in (2, 3):
            raise InputError(f"An image must be 2D or 3D, but this one has shape {tuple(shape)}.")
        if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:3, :3]) < 3:
            raise InputError("The voxel sizes must be finite and not zero, and the axes independent.")
        if len(shape) == 2 and np.abs(matrix[2, :2]).max() > 1e-3 * np.abs(matrix[:2, :2]).max():
            raise InputError("An image of one slice must be axial, but this slice is tilted.")
        return Grid(tuple(map(int, shape)), tuple(map(tuple, matrix.tolist())))

    @staticmethod
    def centred(
        shape: Sequence[int],
        spacing: float | Sequence[float],
        centre: ArrayLike = (0.0, 0.0, 0.0),
        axes: ArrayLike | None = None,
    ) -> Grid:
        """A grid with its middle at `centre`. The columns of `axes` are its directions (default: RAS)."""
        sizes = np.resize(np.asarray(spacing, float), 3)
        affine = np.eye(4)
        affine[:3, :3] = (np.eye(3) if axes is None else np.asarray(axes)) * sizes
        affine[: np.size(centre), 3] = centre
        affine[:3, 3] -= affine[:3, : len(shape)] @ (np.array(shape) - 1) / 2
        return Grid.from_affine(shape, affine)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def affine(self) -> Float[np.ndarray, "4 4"]:
        return np.array(self.affine_rows)

    @property
    def steps(self) -> Float[np.ndarray, "dim dim"]:
        """Column k is the move, in mm, from a voxel to the next along axis k."""
        return self.affine[: self.ndim, : self.ndim]

    @property
    def origin(self) -> Float[np.ndarray, " dim"]:
        return self.affine[: self.ndim, 3]

    @property
    def spacing(self) -> Float[np.ndarray, " dim"]:
        return np.linalg.norm(self.steps, axis=0)

    @property
    def voxel_size(self) -> float:
        """The side, in mm, of a square or cube as large as a voxel."""
        return float(abs(np.linalg.det(self.steps)) ** (1 / self.ndim))

    @property
    def voxel_ml(self) -> float:
        return float(abs(np.linalg.det(self.affine))) / 1000

    @property
    def ml_per_size(self) -> float:
        """The volume of 1 mm³ or, in a slice, of 1 mm²."""
        return self.voxel_ml / self.voxel_size**self.ndim

    @property
    def centre(self) -> Float[np.ndarray, "3"]:
        return self.affine[:3, : self.ndim] @ (np.array(self.shape) - 1) / 2 + self.affine[:3, 3]

    def to_world(self, indices: ArrayLike) -> Float[np.ndarray, "... dim"]:
        return np.asarray(indices) @ self.steps.T + self.origin

    def to_indices(self, points: ArrayLike) -> Float[np.ndarray, "... dim"]:
        return (np.asarray(points) - self.origin) @ np.linalg.inv(self.steps).T

    @property
    def lattice(self) -> Lattice:
        """The form in which to pass it to a jitted function."""
        return Lattice(
            self.origin, self.steps, np.linalg.inv(self.steps), np.array(self.voxel_size), self.shape
        )

    def locate(self, points: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
        """`to_indices` for points that may be traced."""
        return self.lattice.locate(points)

    def contains(self, point: ArrayLike) -> bool:
        indices = self.to_indices(point)
        return bool(np.all((indices >= -0.5) & (indices <= np.array(self.shape) - 0.5)))

    def corners(self) -> Float[np.ndarray, "corner dim"]:
        """The outer corners of the grid's box."""
        return self.to_world(list(itertools.product(*[(-0.5, size - 0.5) for size in self.shape])))

    def overlaps(self, other: Grid) -> bool:
        """Whether the two grids' boxes meet, as far as their own axes can tell."""
        apart = (
            abs(self.centre[2] - other.centre[2]) > abs(self.affine[2, 2]) / 2 + abs(other.affine[2, 2]) / 2
        )
        if self.ndim != other.ndim or (self.ndim == 2 and apart):
            return False
        seen = ((a.to_indices(b.corners()), a.shape) for a, b in [(self, other), (other, self)])
        return all(np.all((i.max(0) > -0.5) & (i.min(0) < np.array(shape) - 0.5)) for i, shape in seen)

    def points(self) -> Float[Array, "*grid dim"]:
        """The centre of every voxel."""
        return self.lattice.points()

    def window(self, start: Sequence[int], shape: Sequence[int]) -> Grid:
        """The part of the lattice that begins at voxel `start`. It may reach outside this grid."""
        affine = self.affine
        affine[:3, 3] += affine[:3, : self.ndim] @ np.asarray(start)
        return Grid.from_affine(shape, affine)

    def refined(self, factor: int) -> Grid:
        """The same box, with each voxel split `factor` ways along each axis."""
        split = np.eye(4)
        split[: self.ndim, : self.ndim] /= factor
        split[: self.ndim, 3] = (1 / factor - 1) / 2
        return Grid.from_affine([size * factor for size in self.shape], self.affine @ split)


def by_planes[T](function: Callable[[Float[Array, "*points dim"]], T], grid: Lattice, axis: int = 0) -> T:
    """A function of a grid's points, a plane at a time, since what it holds may dwarf its result.

    The result's arrays have the grid's axes from `axis` on.
    """
    if grid.ndim == 2:
        return function(grid.points())
    return jax.tree.map(lambda planes: jnp.moveaxis(planes, 0, axis), jax.lax.map(function, grid.points()))
