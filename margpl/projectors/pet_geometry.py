"""The rings of a cylindrical PET scanner, and the lines that its sinogram holds."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.projectors.spect_geometry import HEAD_FIRST_SUPINE, Axes


class Segment(NamedTuple):
    """The planes whose ring differences run from `least` to `most`. They are centred in the scanner."""

    least: int
    most: int
    planes: int

    @staticmethod
    def whole(least: int, most: int, rings: int) -> Segment:
        nearest = max(least, -most, 0)
        return Segment(least, most, rings - nearest if least == most else 2 * (rings - nearest) - 1)


@dataclasses.dataclass(frozen=True)
class PetGeometry:
    """Sinograms are arrays [view, bin, plane], or [view, bin] in 2D, where there is one plane.

    In the scanner's frame, a bin at offset s in the view at angle φ is the line x cos φ + y sin φ = s.
    With a positive ring difference it rises in z along (−sin φ, cos φ).

    Attributes:
        detectors: In one ring.
        radius: In mm, to the mean depth of interaction.
        segments: In the order of their planes.
        bin_size: In mm: the default voxel size and, with arc correction, the spacing of the bins.
        first_angle: The first view's φ, in radians. The views span half a turn.
        bin_shift: How many bins the axis lies beyond bin number `bins // 2`.
        axes: The matrix whose columns are the scanner's x, y and z in the world frame.
        centre: The world position of the middle of the field of view, or None if it is not known.
        file_keys: What the header said of the scanner and of the order on disk, to be written again.
    """

    rings: int
    detectors: int
    radius: float
    ring_spacing: float
    views: int
    bins: int
    segments: tuple[Segment, ...]
    bin_size: float
    arc_corrected: bool = False
    first_angle: float = 0.0
    bin_shift: float = 0.0
    axes: Axes = HEAD_FIRST_SUPINE
    centre: tuple[float, ...] | None = None
    file_keys: tuple[tuple[str, str], ...] = dataclasses.field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "segments", tuple(Segment(*map(int, each)) for each in self.segments))
        counts = (self.rings, self.detectors, self.views, self.bins, len(self.segments))
        if not all(0 < size < math.inf for size in (*counts, self.radius, self.ring_spacing, self.bin_size)):
            raise InputError("A PET scanner's sizes, and its numbers of views and bins, must be positive.")
        for least, most, planes in self.segments:
            whole = Segment.whole(least, most, self.rings).planes
            if least > most or not 0 < planes <= whole or (whole - planes) % 2:
                raise InputError(
                    f"With {self.rings} rings, the ring differences from {least} to {most} "
                    f"make {max(whole, 0) if least <= most else 0} planes, not {planes}."
                )
        if np.abs(self.offsets).max() >= self.radius or np.any(np.diff(self.offsets) <= 0):
            raise InputError(
                f"{self.bins} bins do not fit in a ring of {self.detectors} detectors "
                f"and radius {self.radius:g} mm."
            )

    @staticmethod
    def cylindrical(
        rings: int,
        detectors: int,
        radius: float,
        ring_spacing: float,
        *,
        span: int = 1,
        max_ring_difference: int | None = None,
        mashing: int = 1,
        bins: int | None = None,
        bin_size: float | None = None,
    ) -> PetGeometry:
        """A scanner's sinogram, as STIR lays it out. One ring gives a 2D scan.

        Args:
            span: How many ring differences share a segment. If it is even, the middle one has one more.
            max_ring_difference: Default: all.
            mashing: How many neighbouring views are merged.
            bins: Default: half of the detectors.
            bin_size: In mm, for arc-corrected data. Without it, bins join pairs of detectors.

        >>> scan = PetGeometry.cylindrical(64, 504, 335.0, 4.06, span=11, max_ring_difference=60, bins=344)
        >>> scan.data_shape
        (252, 344, 837)
        """
        most = rings - 1 if max_ring_difference is None else max_ring_difference
        if span < 1 or not 0 <= most < rings:
            raise InputError(f"The span must be 1 or more, and the largest ring difference below {rings}.")
        if mashing < 1 or detectors < 2 or detectors % (2 * mashing):
            raise InputError(f"{detectors} detectors must be a multiple of twice the mashing of {mashing}.")
        rising = [(least, min(least + span - 1, most)) for least in range(span // 2 + 1, most + 1, span)]
        middle = min(span // 2, most)
        ranges = [*[(-high, -low) for low, high in rising[::-1]], (-middle, middle), *rising]
        views = detectors // (2 * mashing)
        return PetGeometry(
            rings,
            detectors,
            radius,
            ring_spacing,
            views,
            bins=detectors // 2 if bins is None else bins,
            segments=tuple(Segment.whole(low, high, rings) for low, high in ranges),
            bin_size=math.pi * radius / detectors if bin_size is None else bin_size,
            arc_corrected=bin_size is not None,
            first_angle=mashing_angle(detectors, views),
        )

    @property
    def planes(self) -> int:
        return sum(segment.planes for segment in self.segments)

    @property
    def data_shape(self) -> tuple[int, ...]:
        return (self.views, self.bins, self.planes)[: 2 if self.planes == 1 else 3]

    @property
    def angles(self) -> Float[np.ndarray, " view"]:
        return self.first_angle + np.pi * np.arange(self.views) / self.views

    @property
    def offsets(self) -> Float[np.ndarray, " bin"]:
        """Each bin's signed distance from the axis, in mm."""
        steps = np.arange(self.bins) - self.bins // 2 - self.bin_shift
        if self.arc_corrected:
            return steps * self.bin_size
        return self.radius * np.sin(np.pi * steps / self.detectors)

    @property
    def plane_spacing(self) -> float:
        """The distance in mm between the places where planes cross the axis."""
        direct_only = all(least == most == 0 for least, most, _ in self.segments)
        return self.ring_spacing if direct_only else self.ring_spacing / 2

    def ring_pairs(self) -> tuple[Int[np.ndarray, " pair"], Float[np.ndarray, "2 pair"]]:
        """Each pair's plane, and the z of its two ends, in mm from the scanner's middle."""
        ends = np.indices((self.rings, self.rings)).reshape(2, -1) - (self.rings - 1) / 2
        difference, first, planes, pairs = ends[1] - ends[0], 0, [], []
        for least, most, count in self.segments:
            place = ends.sum(axis=0) / (2 if least == most else 1) + (count - 1) / 2
            member = (least <= difference) & (difference <= most) & (place >= 0) & (place < count)
            planes.append(first + place[member].astype(int))
            pairs.append(ends[:, member])
            first += count
        return np.concatenate(planes), np.concatenate(pairs, axis=1) * self.ring_spacing

    def grid(self, width: int | None = None, voxel: float | None = None) -> Grid:
        """A slice for each plane along the axis, of `width` × `width` voxels of `voxel` mm.

        By default, as in STIR, the voxels are the size of a bin, and an odd number of them covers all bins.
        """
        voxel = self.bin_size if voxel is None else voxel
        if not 0 < voxel < math.inf or (width is not None and width < 1):
            raise InputError("The image's voxel size and width must be positive.")
        width = width or 2 * math.ceil(np.abs(self.offsets).max() / voxel - 1e-6) + 1
        slices = round((self.rings - 1) * self.ring_spacing / self.plane_spacing) + 1
        shape, spacing = (width, width, slices)[: len(self.data_shape)], (voxel, voxel, self.plane_spacing)
        return Grid.centred(shape, spacing, self.centre or (0.0, 0.0, 0.0), self.axes)

    def centred_on(self, grid: Grid) -> PetGeometry:
        """This geometry with its field of view in the middle of `grid`."""
        return dataclasses.replace(self, centre=tuple(grid.centre.tolist()))

    def placed_on(self, grid: Grid) -> PetGeometry:
        """This geometry where it is or, if it has no position, in the middle of `grid`."""
        return self if self.centre else self.centred_on(grid)

    def refined(self, factor: int) -> PetGeometry:
        """The same scan with each bin split `factor` ways. Views and planes stay as they are."""
        axis = (self.bins // 2 + self.bin_shift + 0.5) * factor - 0.5
        return dataclasses.replace(
            self,
            detectors=self.detectors * factor,
            bins=self.bins * factor,
            bin_size=self.bin_size / factor,
            bin_shift=axis - self.bins * factor // 2,
        )


def mashing_angle(detectors: int, views: int) -> float:
    """A mashed view lies at the mean angle of its members: this many radians beyond the first."""
    mashing, rest = divmod(detectors, 2 * views)
    return 0.0 if rest else math.pi * (mashing - 1) / detectors
