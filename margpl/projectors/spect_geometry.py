"""The orbit and the detector of a parallel-hole SPECT scan."""

import dataclasses
import math

import numpy as np

from margpl.errors import InputError
from margpl.geometry.grid import Grid

Axes = tuple[tuple[float, ...], ...]
HEAD_FIRST_SUPINE: Axes = ((-1.0, 0.0, 0.0), (0.0, -1.0, 0.0), (0.0, 0.0, -1.0))


@dataclasses.dataclass(frozen=True)
class SpectGeometry:
    """Projections are arrays [view, bin, row], or [view, bin] in 2D, where there is one row.

    In the scanner's frame, the detector at angle a lies towards (−sin a, −cos a), its bins run along
    (cos a, −sin a), and its rows along z.

    Attributes:
        angles: Each view's angle, in radians.
        radii: Each view's distance from the axis to the collimator's face, in mm.
        bin_size, row_size: In mm.
        axes: The matrix whose columns are the scanner's x, y and z in the world frame.
        centre: The world position of the middle of the field of view, or None if it is not known.
        other_centres: Other positions that the scan's file could mean. `placed_on` chooses.
    """

    angles: tuple[float, ...]
    radii: tuple[float, ...]
    bins: int
    rows: int
    bin_size: float
    row_size: float
    axes: Axes = HEAD_FIRST_SUPINE
    centre: tuple[float, ...] | None = None
    other_centres: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        for name in ("angles", "radii"):  # Arrays are welcome, but a geometry must be hashable.
            object.__setattr__(self, name, tuple(np.asarray(getattr(self, name), float).tolist()))
        if len(self.radii) != len(self.angles):
            raise InputError(f"There are {len(self.radii)} orbit radii for {len(self.angles)} views.")
        sizes = np.array([*self.radii, self.bins, self.rows, self.bin_size, self.row_size])
        if not (np.isfinite(sizes).all() and np.isfinite(self.angles).all() and sizes.min() > 0):
            raise InputError("Orbit radii, detector sizes and pixel sizes must be positive and finite.")

    @staticmethod
    def circular(views: int, bins: int, rows: int, bin_size: float, radius: float) -> SpectGeometry:
        """Evenly spaced views on a full circle, with square pixels."""
        angles = tuple(2 * np.pi * view / views for view in range(views))
        return SpectGeometry(angles, (radius,) * views, bins, rows, bin_size, bin_size)

    @property
    def data_shape(self) -> tuple[int, ...]:
        return (len(self.angles), self.bins, self.rows)[: 2 if self.rows == 1 else 3]

    def grid(self, width: int | None = None) -> Grid:
        """The grid of detector-sized voxels, `width` across (default: as wide as the detector)."""
        shape = (width or self.bins, width or self.bins, self.rows)[: len(self.data_shape)]
        spacing = (self.bin_size, self.bin_size, self.row_size)
        return Grid.centred(shape, spacing, self.centre or (0.0, 0.0, 0.0), self.axes)

    def centred_on(self, grid: Grid) -> SpectGeometry:
        """This geometry with its field of view in the middle of `grid`."""
        return dataclasses.replace(self, centre=tuple(grid.centre.tolist()), other_centres=())

    def placed_on(self, grid: Grid) -> SpectGeometry:
        """This geometry at its possible position nearest the middle of `grid`; or there, if it has none."""
        if self.centre is None:
            return self.centred_on(grid)
        nearest = min((self.centre, *self.other_centres), key=lambda at: math.dist(at[:2], grid.centre[:2]))
        return dataclasses.replace(self, centre=nearest, other_centres=())

    def refined(self, factor: int) -> SpectGeometry:
        """The same scan on a detector with pixels `factor` times smaller."""
        split = factor if self.rows > 1 else 1
        return dataclasses.replace(
            self,
            bins=self.bins * factor,
            rows=self.rows * split,
            bin_size=self.bin_size / factor,
            row_size=self.row_size / split,
        )
