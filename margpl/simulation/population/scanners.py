"""The population's scanners, and what they count. All share one image grid, so little compiles twice."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.projector import Projector
from margpl.projectors.spect import spect_projector
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.simulation.population.fields import Volume
from margpl.simulation.population.measured import Range

Projections = Float[np.ndarray, "view bin row"]
WIDTH, ROWS, VOXEL_MM, FINENESS = 48, 32, 4.4, 2
OUTER_ROWS = 4  # The patient goes on beyond each end of the field of view, and shines into it.
SPECT_VIEWS = 48
PET_DETECTORS, PET_MASHING, PET_RADIUS_MM = 512, 4, 400.0
SCATTER_SHARE = Range(0.15, 0.3)
# Scatter is the sum of a narrow and a broad blur of the primaries, with these σ.
NARROW_SCATTER_MM, BROAD_SCATTER_MM, NARROW_SHARE = Range(12, 20), Range(35, 60), Range(0.2, 0.5)


class Scanner(NamedTuple):
    """`blur` is a collimator or, for PET, a σ in mm. `water` is its attenuation per cm."""

    modality: str
    blur: Collimator | float
    water: float
    radius: float

    def geometry(self, rows: int = ROWS) -> SpectGeometry | PetGeometry:
        if self.modality == "SPECT":
            return SpectGeometry.circular(SPECT_VIEWS, WIDTH, rows, VOXEL_MM, self.radius)
        layout = {"max_ring_difference": 0, "mashing": PET_MASHING, "bins": WIDTH}
        return PetGeometry.cylindrical(
            rows, PET_DETECTORS, self.radius, VOXEL_MM, bin_size=VOXEL_MM, **layout
        )

    def projector(self, mu: Image) -> Projector:
        """The model that a reconstruction uses."""
        return self._projector(self.geometry(), mu, 1.0, None)

    def primaries(self, activity: Volume, mu: Volume, psf_factor: float) -> Projections:
        """The expected unscattered counts from images on `BODY_GRID`, in the units of `projector`."""
        geometry = self.geometry(ROWS + 2 * OUTER_ROWS).refined(FINENESS)
        # Attenuation factors that serve once are not worth storing.
        fine = self._projector(geometry, Image(mu, BODY_GRID), psf_factor, memory=0)
        counts = np.asarray(fine.forward(jnp.asarray(activity)))
        binned = counts.reshape(len(counts), WIDTH, FINENESS, ROWS + 2 * OUTER_ROWS, -1).mean(axis=(2, 4))
        return binned / FINENESS

    def _projector(
        self, geometry: SpectGeometry | PetGeometry, mu: Image, psf_factor: float, memory: float | None
    ) -> Projector:
        if isinstance(self.blur, Collimator):
            assert isinstance(geometry, SpectGeometry)
            collimator = Collimator(*(psf_factor * width for width in dataclasses.astuple(self.blur)))
            return spect_projector(geometry, mu=mu, collimator=collimator, memory=memory)
        assert isinstance(geometry, PetGeometry)
        return pet_projector(geometry, mu=mu, blur=psf_factor * self.blur, grid=mu.grid)


SCANNERS = {
    "low energy": Scanner("SPECT", Collimator(0.0163, 1.466), water=0.15, radius=150.0),
    "medium energy": Scanner("SPECT", Collimator(0.0215, 1.9), water=0.135, radius=200.0),
    "PET": Scanner("PET", 2.2, water=0.096, radius=PET_RADIUS_MM),
}
SCANNER_SHARES = {"low energy": 3 / 8, "medium energy": 3 / 8, "PET": 1 / 4}
GRID: Grid = SCANNERS["low energy"].geometry().grid(WIDTH)
BODY_GRID: Grid = SCANNERS["low energy"].geometry(ROWS + 2 * OUTER_ROWS).grid(WIDTH).refined(FINENESS)


def in_field(values: Float[np.ndarray, "_ _ row"]) -> Float[np.ndarray, "_ _ fewer"]:
    """Without the rows beyond the field of view, of projections or of an image on `BODY_GRID`."""
    outer = values.shape[2] * OUTER_ROWS // (ROWS + 2 * OUTER_ROWS)
    return values[..., outer:-outer]


def draw_scatter(rng: np.random.Generator, primaries: Projections) -> Projections:
    """The expected scatter in the field of view, from the primaries of all the rows."""
    narrow, broad = (
        in_field(
            ndimage.gaussian_filter(primaries, sigma / VOXEL_MM, axes=(1, 2), mode=("constant", "reflect"))
        )
        for sigma in (NARROW_SCATTER_MM.uniform(rng), BROAD_SCATTER_MM.uniform(rng))
    )
    scatter, share = broad + NARROW_SHARE.uniform(rng) * (narrow - broad), SCATTER_SHARE.uniform(rng)
    return scatter * float(share / (1 - share) * in_field(primaries).sum() / scatter.sum())
