"""The patient around a region: a trunk with fat, a spine and uneven uptake, longer than the field of view."""

from typing import NamedTuple

import numpy as np

from margpl.geometry.grid import Grid
from margpl.simulation.population import measured
from margpl.simulation.population.fields import Volume, coordinates, log_normal_field, share_inside
from margpl.simulation.population.measured import Range

HALF_WIDTH_MM, HALF_DEPTH_MM = Range(88, 98), Range(70, 84)
TAPER_PER_MM = Range(-4e-4, 4e-4)
FAT_MM = Range(3, 10)
SPINE_RADIUS_MM, SPINE_BEHIND = 13.0, 0.6  # The second is over the half depth.
BACKGROUND_LOG_SD = Range(measured.SURROUNDINGS_LOG_SD / 3, measured.SURROUNDINGS_LOG_SD)
BACKGROUND_CORRELATION_MM = Range(8, 25)


class Tissue(NamedTuple):
    """Uptake, attenuation and brightness in the MRI, each over soft tissue's."""

    uptake: float
    density: float
    brightness: float


FAT, BONE = Tissue(0.5, 0.92, 2.0), Tissue(1.0, 1.35, 0.5)


class Body(NamedTuple):
    """Maps of what a `Tissue` holds, and the depth below the skin in mm."""

    uptake: Volume
    density: Volume
    brightness: Volume
    depth: Volume

    def holding(self, tissue: Tissue, share: Volume) -> Body:
        """With a tissue in this share of each voxel."""
        maps = (own * (1 + share * (value - 1)) for own, value in zip(self[:3], tissue, strict=True))
        return self._replace(**dict(zip(Tissue._fields, maps, strict=True)))


def draw_body(rng: np.random.Generator, grid: Grid) -> Body:
    x, y, z = coordinates(grid)
    width, depth = HALF_WIDTH_MM.uniform(rng), HALF_DEPTH_MM.uniform(rng)
    relative = np.hypot(x / width, y / depth)
    below_skin = (
        (1 + TAPER_PER_MM.uniform(rng) * z - relative) * relative / np.hypot(x / width**2, y / depth**2)
    )
    inside = share_inside(below_skin, grid)
    unevenness = log_normal_field(
        rng, grid, BACKGROUND_CORRELATION_MM.log_uniform(rng), BACKGROUND_LOG_SD.uniform(rng)
    )
    return (
        Body(inside * unevenness, inside, inside, below_skin)
        .holding(FAT, share_inside(FAT_MM.uniform(rng) - below_skin, grid))
        .holding(BONE, share_inside(SPINE_RADIUS_MM - np.hypot(x, y - SPINE_BEHIND * depth), grid))
    )
