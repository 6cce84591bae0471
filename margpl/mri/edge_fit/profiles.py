"""What a real image says, along each ray of a surface, of where the region ends.

Nothing is assumed of the grey levels outside. A region ends, most likely, at the first step that leads away
from its own level and stands out from its own texture. That step may go up or down, or be missing.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import fft, ndimage

from margpl.boundary.spline import dense_directions
from margpl.geometry.image import Image
from margpl.mri.edge_fit.surface import Surface, bundles, ray_directions

STEP = 1 / 40
RELATIVE_RADII = np.arange(STEP / 2, 2, STEP)  # Where a ray is sampled. The surface is at 1.
HALF_NORMAL_QUARTILE = 0.32  # The lower quartile of |x|, for a standard normal x.
PEAK_LEVEL, PEAK_AREA = 0.25, 0.9  # A Gaussian has that much of its area above this much of its height.


@dataclasses.dataclass(frozen=True)
class EdgeModel:
    """What counts as an edge. Set on the synthetic tumours of `experiments/validation/limbs.py`."""

    # The standard deviation of the smoothing along a ray has two parts, in quadrature.
    smoothing_voxels: float = 0.3
    smoothing_samples: float = 0.7
    blur_voxels: float = 0.7  # That of a sharp edge, which turns a slope into the height of a step.
    # Zones, in relative radius.
    core: tuple[float, float] = (0.25, 0.8)  # It gives the region's own grey level and texture.
    surface_reach: float = 0.1  # The steps within this of the surface give its contrast.
    nearest_edge: float = 0.6  # Edges farther in do not end the region.
    # A step is as likely an edge as not at these multiples, in quadrature, of the texture and the contrast.
    clear_of_texture: float = 2.5
    faintest_share: float = 0.1
    odds_power: int = 4
    rounding: tuple[float, float] = (1e-3, 1e-7)  # As shares of the values' spread, and of their size.
    # The far side of an edge is so many smoothing widths away. An edge as near the surface is on it...
    edge_reach: float = 1.5
    least_reach_samples: float = 2  # ...with this added in quadrature.
    inner_edge: float = 0.2  # The chance that an edge is within the region, and the boundary beyond it.
    no_edge: float = 0.05  # The likelihood of a boundary where nothing shows, if at a clear edge it is 1.
    past_every_edge: float = 0.05  # The share of that which remains however many edges come first.


EDGES = EdgeModel()
CORE = (EDGES.core[0] < RELATIVE_RADII) & (EDGES.core[1] > RELATIVE_RADII)

Samples = Float[np.ndarray, "ray sample"]


class Profiles(NamedTuple):
    """The image along a surface's rays.

    Attributes:
        radii: Where each sample lies, in mm.
        likelihood: Of the boundary's being there.
        seen: The probability that the ray meets its first edge on the surface.
        edge_width: The standard deviation of that edge's blur along the ray, in mm.
        clutter: The steps inside the surface, over those on it.
        unimaged: The share of the rays that have left the image, at each sample.
    """

    radii: Samples
    likelihood: Samples
    seen: Float[np.ndarray, " ray"]
    edge_width: Float[np.ndarray, " ray"]
    clutter: float
    unimaged: Float[np.ndarray, " sample"]


def read_profiles(image: Image, surface: Surface) -> Profiles:
    radii, values, imaged = _sample(image, surface)
    # In samples. Across thick slices, and in small regions, a voxel spans many.
    voxel = np.linalg.norm(ray_directions(image.grid.ndim) @ image.grid.steps, axis=1) / radii / STEP
    widths = np.hypot(EDGES.smoothing_voxels * voxel, EDGES.smoothing_samples)[:, None]
    smooth = _blurred(values, widths)
    slopes = np.gradient(smooth, axis=1)
    steps = np.abs(slopes) * np.hypot(widths, EDGES.blur_voxels * voxel[:, None]) * np.sqrt(2 * np.pi)

    of_spread, of_size = EDGES.rounding
    rounding = of_spread * values.std() + of_size * np.abs(values).max() + 1e-30
    contrast = np.median(steps[:, np.abs(RELATIVE_RADII - 1) < EDGES.surface_reach].max(axis=1)) + rounding
    texture = _texture(steps, imaged) + rounding
    threshold = np.hypot(EDGES.clear_of_texture * texture, EDGES.faintest_share * contrast)
    odds = (steps / threshold) ** EDGES.odds_power
    is_steepest = steps == ndimage.maximum_filter1d(steps, 3, axis=1)
    edges = is_steepest * _leads_away(smooth, slopes, widths) * imaged * odds / (1 + odds)

    # Each edge may end the region, so the chance of reaching a sample is a survival function.
    hazards = -np.log1p(-(1 - EDGES.inner_edge) * edges) * (EDGES.nearest_edge < RELATIVE_RADII)
    survival = np.exp(hazards - np.cumsum(hazards, axis=1))
    first_edge = np.maximum(_blurred(edges * survival, widths), 0) * widths * np.sqrt(2 * np.pi)

    reach = np.hypot(EDGES.edge_reach * widths, EDGES.least_reach_samples)
    on_surface = edges * np.exp(-0.5 * ((RELATIVE_RADII - 1) / STEP / reach) ** 4)
    spread = _spread(slopes, np.argmax(on_surface * steps, axis=1)[:, None])
    # The smoothing and linear interpolation widened it. No edge is known better than to the voxel, though.
    variance = np.maximum(spread**2 - widths[:, 0] ** 2 - voxel**2 / 6, voxel**2 / 12)
    return Profiles(
        radii=radii[:, None] * RELATIVE_RADII,
        likelihood=first_edge + EDGES.no_edge * (survival + EDGES.past_every_edge),
        seen=np.max(on_surface * survival, axis=1),
        edge_width=np.sqrt(variance) * STEP * radii,
        clutter=steps[:, EDGES.core[1] > RELATIVE_RADII].max(axis=1).mean() / contrast,
        unimaged=1 - imaged.mean(axis=0),
    )


def _texture(steps: Samples, imaged: Samples) -> float:
    """A robust standard deviation of the steps that are no edges.

    Edges spoil even the lower quartile in a small or necrotic region, but seldom that of its surroundings.
    """
    with_surroundings = steps[CORE | ((imaged > 0.5) & (EDGES.core[1] < RELATIVE_RADII))]
    return min(np.quantile(each, 0.25) for each in (steps[:, CORE], with_surroundings)) / HALF_NORMAL_QUARTILE


def _leads_away(values: Samples, slopes: Samples, widths: Float[np.ndarray, "ray 1"]) -> Samples:
    """Whether each slope leads away from the core's grey level, rather than back to it."""
    count = len(RELATIVE_RADII)
    far_side = np.minimum(np.arange(count) + np.ceil(EDGES.edge_reach * widths).astype(int), count - 1)
    return slopes * (np.take_along_axis(values, far_side, 1) - np.median(values[:, CORE])) > 0


def _sample(image: Image, surface: Surface) -> tuple[Float[np.ndarray, " ray"], Samples, Samples]:
    """Each ray's radius, values and share in the image, as means over a bundle that follows the surface."""
    grid = image.grid
    gather, scatter = bundles(grid.ndim)
    radii = scatter @ surface.radii
    moves = np.linalg.solve(grid.steps, dense_directions(grid.ndim).T * radii)
    indices = grid.to_indices(surface.centre)[:, None, None] + moves[..., None] * RELATIVE_RADII
    values = ndimage.map_coordinates(image.values, indices, float, order=1, mode="nearest")
    imaged = np.all((indices > -0.5) & (indices < np.array(grid.shape)[:, None, None] - 0.5), axis=0)
    return gather @ radii, gather @ values, gather @ imaged


def _blurred(values: Samples, widths: Float[np.ndarray, "ray 1"]) -> Samples:
    """Each ray's values after a Gaussian blur of its own width, in samples."""
    frequencies = np.pi * np.arange(len(RELATIVE_RADII)) / len(RELATIVE_RADII)
    return fft.idct(fft.dct(values) * np.exp(-0.5 * (widths * frequencies) ** 2))


def _spread(slopes: Samples, peaks: Int[np.ndarray, "ray 1"]) -> Float[np.ndarray, " ray"]:
    """The standard deviation, in samples, of a Gaussian with the height and area of each ray's peak."""
    heights = np.take_along_axis(slopes, peaks, 1)
    shares = np.clip(slopes * heights / (heights**2 + 1e-100), 0, 1)
    runs = np.cumsum(shares < PEAK_LEVEL, axis=1)
    in_peak = (runs == np.take_along_axis(runs, peaks, 1)) & (shares >= PEAK_LEVEL)
    return np.sum(shares * in_peak, axis=1) / (PEAK_AREA * np.sqrt(2 * np.pi))
