"""Digital phantoms: a body with one region of interest, in 2D or 3D."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import DEFAULT_KNOTS, dense_directions, least_squares_matrix, spline_basis
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, coarsen, resample

WATER_PER_CM = 0.15
BODY_SEMI_AXES = np.array([0.44, 0.36, 0.46])  # As shares of the field of view.
REGION_CENTRE = np.array([0.12, 0.05, 0.02])

Radius = Callable[[Float[np.ndarray, "... dim"]], Float[np.ndarray, "..."]]


class Phantom(NamedTuple):
    """The truth of a simulation. Each image may have its own grid, best one finer than the scan's.

    Attributes:
        activity: In any units.
        mu: Attenuation per cm, or None for air.
        region: The share of each voxel that is inside the region of interest, which must be star-shaped.
        anatomy: The MRI without noise. Default: the region itself, which is the paper's two-level image.
        true_mean: The mean activity in the region. Default: that of the voxels wholly inside it.
    """

    activity: Image
    mu: Image | None
    region: Image
    anatomy: Image | None = None
    true_mean: float | None = None

    def mean_in_region(self) -> float:
        if self.true_mean is not None:
            return self.true_mean
        # Voxels on the boundary hold some background, and are no sample of the region.
        whole = np.asarray(self.region.values) > 0.99 * np.max(np.asarray(self.region.values))
        return (
            float(np.asarray(resample(self.activity, self.region.grid))[whole].mean()) if whole.any() else 0.0
        )


@dataclasses.dataclass(frozen=True)
class Lesion:
    """The recipe for a built-in phantom.

    Attributes:
        contrast: The region's activity over the background's.
        size: The region's mean radius, as a share of the field of view.
        roughness: The RMS of ripples too fine for the default spline, as a share of the radius.
        unevenness: The largest smooth departure of the activity from its level, as a share of it.
        seed: Picks the shape and the pattern of the unevenness.
    """

    contrast: float = 4.0
    size: float = 0.12
    roughness: float = 0.0
    unevenness: float = 0.0
    seed: int = 0

    def radius(self, ndim: int) -> Radius:
        """The region's radius in each direction, as a share of the field of view."""
        rng, directions = np.random.default_rng(self.seed), dense_directions(ndim)
        lobes, ripples = _waves(rng, ndim, 2.5), _waves(rng, ndim, 9.0)
        smooth = lobes(directions) - lobes(directions).mean()
        smooth -= directions @ np.linalg.lstsq(directions, smooth)[0]  # That would only move the centre.
        fit = least_squares_matrix(len(directions), ndim, DEFAULT_KNOTS[ndim])
        coefficients = fit @ (1 + 0.12 * smooth / smooth.std())
        ripple = self.roughness / ripples(directions).std()
        return lambda u: self.size * (spline_basis(u, len(fit)).value @ coefficients + ripple * ripples(u))

    def render(self, grid: Grid) -> Phantom:
        """The phantom, scaled to the box of `grid`."""
        fine, ndim = grid.refined(4 if grid.ndim == 2 else 2), grid.ndim
        extent = grid.spacing * grid.shape
        axes = np.meshgrid(
            *[((np.arange(n) + 0.5) / n - 0.5).astype("f4") for n in fine.shape], indexing="ij"
        )
        # The body is an ellipse in each slice, and ends more squarely along the axis.
        body = sum((a / semi) ** p for a, semi, p in zip(axes, BODY_SEMI_AXES, (2, 2, 6), strict=False)) < 1
        offsets = np.stack(
            [(a - c) * e / extent[0] for a, c, e in zip(axes, REGION_CENTRE, extent, strict=False)], -1
        )
        lengths, radius = np.linalg.norm(offsets, axis=-1), self.radius(ndim)
        radii = radius(dense_directions(ndim))
        region = lengths < 0.9 * radii.min()
        shell = ~region & (lengths < 1.1 * radii.max())
        region[shell] = lengths[shell] < radius(offsets[shell] / lengths[shell, None])

        def image(values: np.ndarray) -> Image:
            return Image(coarsen(values.astype("f4"), fine.shape[0] // grid.shape[0], ndim), grid)

        pattern = _waves(np.random.default_rng([self.seed, 1]), ndim, 1.5 / self.size)
        texture = pattern(
            (grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1)) - grid.centre[:ndim]) / extent[0]
        )
        texture, shares = 1 + self.unevenness * texture / np.abs(texture).max(), image(region)
        return Phantom(
            activity=Image(image(np.where(region, self.contrast, body)).values * texture, grid),
            mu=image(WATER_PER_CM * (body | region)),
            region=shares,
            anatomy=image(np.where(region, 2, body)),
            true_mean=self.contrast * float(np.average(texture, weights=shares.values)),
        )


def _waves(rng: np.random.Generator, ndim: int, wavenumber: float) -> Radius:
    """A smooth random function: a few plane waves."""
    headings = rng.normal(size=(ndim, 6))
    headings *= wavenumber * rng.uniform(0.7, 1.3, 6) / np.linalg.norm(headings, axis=0)
    phases = rng.uniform(0, 2 * np.pi, 6)
    return lambda points: np.cos(points @ headings + phases).sum(axis=-1)


PHANTOMS = {
    "hot": Lesion(),
    "cold": Lesion(contrast=0.25),
    "uneven": Lesion(unevenness=0.3),
    "irregular": Lesion(roughness=0.06, unevenness=0.3),
}
