"""The box in which one region is fitted. Its arrays' shapes are the same for any region and any scan.

Positions are in mm along the scan grid's axes, from its first voxel. The box has a lattice of cells, on which
the activity is modelled, and a coarser one of probes, at which Gaussian averages of it are observed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from margpl.geometry.grid import Grid
from margpl.numerics import matmul

CELLS = {2: 80, 3: 36}
PROBES = {2: 21, 3: 11}
OBSERVED = {2: 350, 3: 700}  # Of the probes: those nearest to the region.
MARGIN = 2.5  # From the region to the outermost probes, in the scanner's σ.
PROBE_SD = 0.6  # In the probes' spacing. Narrower averages would miss what lies between them.
OVERHANG = 1.5  # From the outermost probes to the lattice's end, in their σ.
EDGE_SD = 0.4  # The softness of an edge on the lattice, in cells, so that it moves smoothly.

PerAxis = Sequence[Array] | Array
Matrices = Sequence[Float[Array, "target source"]]


class Frame(NamedTuple):
    """A scan's grid as arrays, so that its position compiles nothing.

    Attributes:
        axes: The columns are the grid's unit axes in the world.
        axial: 1 for the axis that runs along the patient, if there is one.
        excess_blur: The projector's, in mm².
    """

    origin: Float[Array, " dim"]
    axes: Float[Array, "dim dim"]
    spacing: Float[Array, " dim"]
    axial: Float[Array, " dim"]
    excess_blur: Float[Array, " dim"]

    @staticmethod
    def of(grid: Grid, excess_blur: Sequence[float]) -> Frame:
        axes = grid.steps / grid.spacing
        axial = np.eye(3)[np.abs(axes[2]).argmax()] if grid.ndim == 3 else np.zeros(2)
        fields = (grid.origin, axes, grid.spacing, axial, np.multiply(excess_blur, grid.spacing**2))
        return Frame(*(jnp.asarray(field, float) for field in fields))

    def to_world(self, along_axes: PerAxis) -> Float[Array, "*points dim"]:
        """Every combination of these positions."""
        return self.origin + matmul(jnp.stack(jnp.meshgrid(*along_axes, indexing="ij"), axis=-1), self.axes.T)

    def from_world(self, points: Float[Array, "*points dim"]) -> Float[Array, "*points dim"]:
        return matmul(points - self.origin, jnp.linalg.inv(self.axes).T)

    def voxels(self, shape: tuple[int, ...]) -> list[Float[Array, " voxel"]]:
        return [step * jnp.arange(size) for step, size in zip(self.spacing, shape, strict=True)]


class Box(NamedTuple):
    """All in mm. `extent` is half the region's width, and `blur` the σ of the scanner's response there."""

    centre: Float[Array, " dim"]
    extent: Float[Array, " dim"]
    blur: Float[Array, ""]
    probe_step: Float[Array, " dim"]
    probe_sd: Float[Array, " dim"]
    cell: Float[Array, " dim"]

    @staticmethod
    def around(outline: Float[Array, "point dim"], blur: Float[Array, ""], frame: Frame) -> Box:
        ndim, points = outline.shape[1], frame.from_world(outline)
        low, high = points.min(axis=0), points.max(axis=0)
        # Averages narrower than the scanner's blur would be mostly noise, and than a voxel, mostly aliasing.
        finest = jnp.maximum(blur, 0.8 * frame.spacing)
        reach = (high - low) / 2 + MARGIN * jnp.maximum(finest, (high - low) / (2 * PROBES[ndim]))
        step = 2 * reach / (PROBES[ndim] - 1)
        sd = jnp.maximum(PROBE_SD * step, finest)
        return Box(
            (low + high) / 2, (high - low) / 2, blur, step, sd, 2 * (reach + OVERHANG * sd) / CELLS[ndim]
        )

    @property
    def ndim(self) -> int:
        return len(self.centre)

    @property
    def cell_size(self) -> Float[Array, ""]:
        """In mm² or mm³."""
        return self.cell.prod()

    @property
    def cells(self) -> Float[Array, "dim cell"]:
        return self._spread(self.cell, CELLS[self.ndim])

    @property
    def probes(self) -> Float[Array, "dim probe"]:
        return self._spread(self.probe_step, PROBES[self.ndim])

    @property
    def midpoints(self) -> Float[Array, "dim midpoint"]:
        """Between any two probes."""
        return self._spread(self.probe_step / 2, 2 * PROBES[self.ndim] - 1)

    def _spread(self, step: Float[Array, " dim"], count: int) -> Float[Array, "dim position"]:
        return self.centre[:, None] + step[:, None] * (np.arange(count) - (count - 1) / 2)

    def probe_sd_on_cells(
        self, frame: Frame, extra_blur: Float[Array, " dim"] | float = 0
    ) -> Float[Array, " dim"]:
        """The σ with which the probes see on the lattice what they see of voxels and hard edges."""
        variance = self.probe_sd**2 + frame.spacing**2 / 12 - (EDGE_SD * self.cell) ** 2 + extra_blur
        return jnp.sqrt(jnp.maximum(variance, self.probe_sd**2 / 3))

    def smoothed(self, images: Float[Array, "*batch_and_cells"], sd: Float[Array, "#dim"]) -> Array:
        return separable(images, averaging(self.cells, self.cells, jnp.broadcast_to(sd, self.ndim)))


def separable(images: Float[Array, "*batch_and_sources"], matrices: Matrices) -> Float[Array, "..."]:
    """Apply one matrix along each of the last axes."""
    for matrix in reversed(matrices):  # The last axis first, since that needs no copy of the input.
        images = jnp.moveaxis(matmul(images, matrix.T), -1, -len(matrices))
    return images


def gaussians(targets: PerAxis, sources: PerAxis, sds: PerAxis) -> Matrices:
    """For each axis, integrals against a Gaussian at each target, as sums over evenly spaced sources."""

    def along(target: Array, source: Array, sd: Array) -> Array:
        scores = jnp.abs(target[:, None] - source) / sd
        # Far tails would only breed denormal numbers, which are slow.
        return jnp.exp(-(scores**2) / 2) * (scores < 5) * (source[1] - source[0]) / (np.sqrt(2 * np.pi) * sd)

    return [along(*each) for each in zip(targets, sources, sds, strict=True)]


def averaging(targets: PerAxis, sources: PerAxis, sds: PerAxis) -> Matrices:
    """`gaussians` whose weights sum to one, also near the sources' ends."""
    return [each / (each.sum(axis=1, keepdims=True) + 1e-6) for each in gaussians(targets, sources, sds)]


def interpolating(targets: PerAxis, sources: PerAxis) -> Matrices:
    """For each axis, linear interpolation between evenly spaced sources, falling to zero beyond them."""
    pairs = zip(targets, sources, strict=True)
    return [jnp.maximum(1 - jnp.abs(to[:, None] - of) / (of[1] - of[0]), 0) for to, of in pairs]


def probe_indices(chosen: Int[Array, " probe"], ndim: int) -> tuple[Int[Array, " probe"], ...]:
    return jnp.unravel_index(chosen, (PROBES[ndim],) * ndim)
