"""What a kind of region is, and how one is given its shape and its place in a body."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import coarsen
from margpl.simulation.population import measured, shapes
from margpl.simulation.population.body import Body, Tissue
from margpl.simulation.population.fields import Volume, log_normal_field, share_inside, signed_distance
from margpl.simulation.population.measured import Range

STEPS_PER_RADIUS, MOST_SPLITS = 7, 3  # Rendering then errs by under 0.5% of a volume.
REACH_OVER_RADIUS, MARGIN_MM = 1.9, 14.0  # The lattice holds the longest region, and what spills from it.
AXIAL_CLEARANCE_MM = 8.0
SHAPE_TRIALS, PLACE_TRIALS, PROBES = 20, 2000, 400
MILD_LOG_SD = Range(measured.LOG_SD.low / 2, measured.LOG_SD.low)


class Site(NamedTuple):
    """A region on a lattice of its own, which is the box of `body_grid` from `start` on, `split` ways finer.

    Attributes:
        level: The outline, as `shapes` gives it.
        distance: In mm below the surface.
        radius: That of the sphere of the same volume, in mm.
    """

    grid: Grid
    level: Volume
    distance: Volume
    radius: float
    body_grid: Grid
    start: Int[np.ndarray, "3"]
    split: int
    mild_log_sd: Range = MILD_LOG_SD

    @property
    def share(self) -> Volume:
        return share_inside(self.distance, self.grid)

    @property
    def centre(self) -> Float[np.ndarray, "3"]:
        """The lattice's middle, in mm from the middle of `body_grid` along its axes."""
        return (self.grid.centre - self.body_grid.centre) @ self.body_grid.steps / self.body_grid.spacing

    def rank(self, values: Volume) -> Volume:
        """The share of the region's volume in which `values` is lower than in each voxel."""
        shares = np.linspace(0, 1, 65)
        return np.interp(values, np.quantile(values[self.distance > 0], shares), shares).astype(np.float32)

    def texture(self, rng: np.random.Generator, log_sd: Range | None = None) -> Volume:
        """By default, less uneven than nine real tumours in ten."""
        length = max(measured.CORRELATION_OVER_RADIUS.uniform(rng) * self.radius, self.grid.voxel_size)
        return log_normal_field(rng, self.grid, length, (log_sd or self.mild_log_sd).uniform(rng))

    def cut(self, whole: Volume) -> Volume:
        """From the body's grid to the lattice."""
        indices = (
            (first + np.arange(size) // self.split).clip(0, most - 1)
            for first, size, most in zip(self.start, self.grid.shape, whole.shape, strict=True)
        )
        return whole[np.ix_(*indices)]

    def embed(self, values: Volume) -> Volume:
        """From the lattice to the body's grid, with zeros beyond it."""
        values, whole = coarsen(values, self.split, 3), np.zeros(self.body_grid.shape, np.float32)
        low, high = self.start.clip(0), np.minimum(self.start + values.shape, whole.shape)
        whole[*map(slice, low, high, strict=True)] = values[
            *map(slice, low - self.start, high - self.start, strict=True)
        ]
        return whole


class Pattern(NamedTuple):
    """Where the tracer is.

    Attributes:
        inside: The uptake in the region, to any scale.
        spill: The uptake that is added outside it, to the same scale.
        neighbours: Tissues that nobody outlined, and their share of each voxel of the body's grid.
        displacements: Where the region is, in mm from its mean position, in equal parts of the scan.
    """

    inside: Volume
    spill: Volume | float = 0.0
    neighbours: tuple[tuple[Tissue, Volume], ...] = ()
    displacements: Float[np.ndarray, "phase 3"] | None = None


class Kind(NamedTuple):
    """A kind of region. Its contrast is its mean uptake over that of the background around it."""

    pattern: Callable[[np.random.Generator, Site], Pattern]
    volume_ml: Range = Range(1, 200)
    contrast: Range = Range(3, 10)
    outline: shapes.Outline = shapes.tumour
    below_skin_mm: Range = Range(10, math.inf)


def draw_site(
    rng: np.random.Generator, kind: Kind, volume_ml: float, body: Body, body_grid: Grid, field_mm: float
) -> Site:
    """A region of this volume, at the kind's depth, and within the axial field of view of `field_mm`."""
    radius = (3000 * volume_ml / (4 * math.pi)) ** (1 / 3)
    split = min(math.ceil(STEPS_PER_RADIUS * body_grid.voxel_size / radius), MOST_SPLITS)
    shape = [2 * math.ceil((REACH_OVER_RADIUS * radius + MARGIN_MM) / body_grid.voxel_size)] * 3
    lattice = body_grid.window([0, 0, 0], shape).refined(split)
    voxels = round(volume_ml / lattice.voxel_ml)
    # No shape is tried if even a ball is deeper than the body, since its lattice would be huge.
    for _ in range(SHAPE_TRIALS if radius < body.depth.max() else 0):
        level = kind.outline(rng, lattice, radius)
        level -= np.partition(level.ravel(), -voxels)[-voxels]
        inside = level > 0
        if ndimage.label(inside, np.ones((3, 3, 3)))[1] > 1:
            continue
        surface = np.argwhere(inside & ~ndimage.binary_erosion(inside)) // split
        start = _place(rng, surface, kind.below_skin_mm, body, field_mm / body_grid.spacing[2], body_grid)
        if start is not None:
            grid = body_grid.window(start.tolist(), shape).refined(split)
            return Site(grid, level, signed_distance(level, grid), radius, body_grid, start, split)
    raise InputError(f"A region of {volume_ml:g} mL does not fit in the simulated body.")


def _place(
    rng: np.random.Generator,
    surface: Int[np.ndarray, "point 3"],
    depth: Range,
    body: Body,
    rows: float,
    grid: Grid,
) -> Int[np.ndarray, "3"] | None:
    """A random move, in voxels, that takes the shallowest point of a surface to a depth in this range."""
    unusable = math.ceil((grid.shape[2] - rows) / 2 + AXIAL_CLEARANCE_MM / grid.spacing[2])
    border = np.array([0, 0, unusable])
    low, high = border - surface.min(axis=0), grid.shape - border - surface.max(axis=0)
    if np.any(high <= low):
        return None
    moves = rng.integers(low, high, (PLACE_TRIALS, 3))
    probes = rng.choice(surface, PROBES) + moves[:, None]
    shallowest = body.depth[*np.moveaxis(probes, -1, 0)].min(axis=1)
    return next(iter(moves[(depth.low <= shallowest) & (shallowest <= depth.high)]), None)
