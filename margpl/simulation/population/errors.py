"""How a study's inputs are wrong: its physics, its drawn mask and its MRI."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.spatial.transform import Rotation

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.simulation.population.fields import Volume, gaussian_field, share_inside
from margpl.simulation.population.measured import Range
from margpl.simulation.population.scanners import BODY_GRID, FINENESS, GRID, VOXEL_MM
from margpl.simulation.population.site import Site

# The errors that `mask_boundary` and `with_registration_error` state by default. They are written out here
# so that a change to what the estimator assumes cannot change what it is judged on.
MASK_SD_OVER_THICKNESS, MASK_SD_MM, MASK_COMMON_SHARE = 0.1, Range(0.5, 2.0), 0.25
RADIANS_PER_MM = math.radians(0.5)

MASK_CORRELATION_OVER_RADIUS, MASK_VOXEL_MM = Range(0.25, 0.6), Range(1.5, 2.2)
PHYSICS_COMMON_SHARE, PHYSICS_CORRELATION_MM = 2 / 3, 40.0
LEAST_FACTOR = 0.1
MRI_CONTRAST, MRI_NOISE_OVER_CONTRAST, MRI_BLUR_MM = Range(0.4, 1.0), Range(0.05, 0.25), 1.0
MRI_BRIGHTNESS = 1.0  # Soft tissue's.


@dataclasses.dataclass(frozen=True)
class InputErrors:
    """The standard deviations with which a study's errors are drawn.

    Attributes:
        psf: Of the PSF's width, relative.
        mu, scatter: Of the attenuation and of the scatter estimate, relative. Two thirds of each variance is
            in the scale, and the rest varies smoothly.
        mask_mm: Of the drawn surface. Default: a tenth of the region's thickness, from 0.5 to 2 mm.
        registration_mm: Of the anatomy's shift along each axis, with half as many degrees about each.
    """

    psf: float = 0.05
    mu: float = 0.02
    scatter: float = 0.15
    mask_mm: float | None = None
    registration_mm: float = 2.0

    def __post_init__(self) -> None:
        if not all(0 <= (sd or 0) < math.inf for sd in dataclasses.astuple(self)):
            raise InputError("The sizes of a study's errors must be finite and not negative.")


def partly_common(rng: np.random.Generator, grid: Grid, length: float, common_share: float) -> Volume:
    """A field of unit variance, of which this share is the same everywhere."""
    common = math.sqrt(common_share) * rng.normal()
    return common + math.sqrt(1 - common_share) * gaussian_field(rng, grid, length)


def smooth_factor(rng: np.random.Generator, grid: Grid, sd: float) -> Volume:
    return np.maximum(
        1 + sd * partly_common(rng, grid, PHYSICS_CORRELATION_MM, PHYSICS_COMMON_SHARE), LEAST_FACTOR
    )


def scatter_factor(rng: np.random.Generator, shape: tuple[int, ...], sd: float) -> Volume:
    """From one view to the next, the skin moves by about two voxels."""
    return smooth_factor(rng, Grid.centred(shape, (2 * VOXEL_MM, VOXEL_MM, VOXEL_MM)), sd)


class Misregistration(NamedTuple):
    """The anatomy is turned about `pivot`, and then shifted. All are in the world frame."""

    pivot: Float[np.ndarray, "3"]
    turn: Float[np.ndarray, "3 3"]
    shift: Float[np.ndarray, "3"]

    @staticmethod
    def draw(rng: np.random.Generator, site: Site, sd: float) -> Misregistration:
        turn = Rotation.from_rotvec(sd * RADIANS_PER_MM * rng.normal(size=3)).as_matrix()
        pivot = site.grid.to_world(ndimage.center_of_mass(site.share))
        return Misregistration(pivot, turn, sd * rng.normal(size=3))

    def moved(self, values: Volume, source: Grid, target: Grid) -> Volume:
        back = np.eye(4)
        back[:3] = np.column_stack([self.turn.T, self.pivot - self.turn.T @ (self.pivot + self.shift)])
        matrix = np.linalg.inv(source.affine) @ back @ target.affine
        return ndimage.affine_transform(values, matrix, output_shape=target.shape, order=1, mode="nearest")


def drawn_distance(rng: np.random.Generator, site: Site, sd: float | None) -> Volume:
    """The signed distance from the surface as someone drew it, before any misregistration."""
    if sd is None:
        share = site.share
        area = np.linalg.norm(np.gradient(share, site.grid.voxel_size), axis=0).sum()
        sd = float(np.clip(MASK_SD_OVER_THICKNESS * 3 * share.sum() / area, *MASK_SD_MM))
    length = MASK_CORRELATION_OVER_RADIUS.uniform(rng) * site.radius
    return site.distance + sd * partly_common(rng, site.grid, length, MASK_COMMON_SHARE)


def drawn_mask(rng: np.random.Generator, site: Site, distance: Volume, motion: Misregistration) -> Image:
    """A binary image in one piece, on a grid of its own."""
    voxel = MASK_VOXEL_MM.uniform(rng)
    shape = np.ceil(site.grid.spacing * site.grid.shape / voxel).astype(int)
    grid = Grid.centred(shape.tolist(), voxel, site.grid.centre + motion.shift + rng.uniform(0, voxel, 3))
    pieces, _ = ndimage.label(motion.moved(distance, site.grid, grid) > 0)
    largest = 1 + np.bincount(pieces.ravel())[1:].argmax()
    return Image((pieces == largest).astype(np.uint8), grid)


def drawn_mri(
    rng: np.random.Generator, site: Site, distance: Volume, motion: Misregistration, brightness: Volume
) -> Image:
    """A blurred and noisy MRI whose region is bright, and has the errors of the drawn mask."""
    contrast, grid = MRI_CONTRAST.uniform(rng), GRID.refined(FINENESS)
    share = site.embed(share_inside(distance, site.grid))
    sharp = brightness + share * (MRI_BRIGHTNESS + contrast - brightness)
    blurred = ndimage.gaussian_filter(motion.moved(sharp, BODY_GRID, grid), MRI_BLUR_MM / grid.voxel_size)
    noise = contrast * MRI_NOISE_OVER_CONTRAST.uniform(rng) * rng.standard_normal(grid.shape, np.float32)
    return Image(blurred + noise, grid)
