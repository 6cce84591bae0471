"""What a real image says, along each ray of a surface, of where the region ends.

Nothing is assumed of the grey levels outside. A region ends, most likely, at the first step that leads away
from its own level and stands out from its own texture. That step may go up or down, or be missing.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import fft, ndimage

from margpl.boundary.spline import dense_directions
from margpl.geometry.image import Image
from margpl.mri.edge_fit.surface import Surface, bundles, ray_directions

STEP = 1 / 40
SHARES = np.arange(STEP / 2, 2, STEP)  # Where a ray is sampled, as shares of the surface's radius.
CORE = (SHARES > 0.25) & (SHARES < 0.8)
# A step is as likely an edge as not at 2.5 times the texture, or a tenth of the boundary's usual step.
CLEAR_OF_TEXTURE, FAINTEST_SHARE = 2.5, 0.1
INNER_EDGE = 0.2  # The chance that an edge is within the region, and that the boundary lies beyond it.
NO_EDGE = 0.05  # The likelihood of a boundary where nothing shows, if at a clear edge it is 1.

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
    widths = np.hypot(0.3 * voxel, 0.7)[:, None]
    smooth = _blurred(values, widths)
    slopes = np.gradient(smooth, axis=1)
    steps = np.abs(slopes) * np.hypot(widths, 0.7 * voxel[:, None]) * np.sqrt(2 * np.pi)

    # Edges spoil even the lower quartile in a small or necrotic region, but seldom that of its surroundings.
    around = steps[CORE | ((imaged > 0.5) & (SHARES > 0.8))]
    texture = min(np.quantile(steps[:, CORE], 0.25), np.quantile(around, 0.25)) / 0.32
    rounding = 1e-3 * values.std() + 1e-7 * np.abs(values).max() + 1e-30
    contrast = np.median(steps[:, np.abs(SHARES - 1) < 0.1].max(axis=1)) + rounding
    odds = (steps / np.hypot(CLEAR_OF_TEXTURE * (texture + rounding), FAINTEST_SHARE * contrast)) ** 4

    beyond = np.minimum(np.arange(len(SHARES)) + np.ceil(1.5 * widths).astype(int), len(SHARES) - 1)
    leaving = slopes * (np.take_along_axis(smooth, beyond, 1) - np.median(smooth[:, CORE])) > 0
    steepest = steps == ndimage.maximum_filter1d(steps, 3, axis=1)
    edges = steepest * leaving * imaged * odds / (1 + odds)
    hazards = -np.log1p(-(1 - INNER_EDGE) * edges) * (SHARES > 0.6)
    reached = np.exp(hazards - np.cumsum(hazards, axis=1))
    found = np.maximum(_blurred(edges * reached, widths), 0) * widths * np.sqrt(2 * np.pi)

    on_surface = edges * np.exp(-0.5 * ((SHARES - 1) / STEP / np.hypot(1.5 * widths, 2)) ** 4)
    spread = _spread(slopes, np.argmax(on_surface * steps, axis=1)[:, None])
    # Interpolation and the filter widened it. No edge is known better than to the voxel, though.
    variance = np.maximum(spread**2 - widths[:, 0] ** 2 - voxel**2 / 6, voxel**2 / 12)
    return Profiles(
        radii=radii[:, None] * SHARES,
        likelihood=found + NO_EDGE * (reached + 0.05),
        seen=np.max(on_surface * reached, axis=1),
        edge_width=np.sqrt(variance) * STEP * radii,
        clutter=steps[:, SHARES < 0.8].max(axis=1).mean() / contrast,
        unimaged=1 - imaged.mean(axis=0),
    )


def _sample(image: Image, surface: Surface) -> tuple[Float[np.ndarray, " ray"], Samples, Samples]:
    """Each ray's radius, values and share in the image, as means over a bundle that follows the surface."""
    grid = image.grid
    gather, scatter = bundles(grid.ndim)
    radii = scatter @ surface.radii
    moves = np.linalg.solve(grid.steps, dense_directions(grid.ndim).T * radii)
    indices = grid.to_indices(surface.centre)[:, None, None] + moves[..., None] * SHARES
    values = ndimage.map_coordinates(image.values, indices, float, order=1, mode="nearest")
    imaged = np.all((indices > -0.5) & (indices < np.array(grid.shape)[:, None, None] - 0.5), axis=0)
    return gather @ radii, gather @ values, gather @ imaged


def _blurred(values: Samples, widths: Float[np.ndarray, "ray 1"]) -> Samples:
    """Each ray's values after a Gaussian blur of its own width, in samples."""
    frequencies = np.pi * np.arange(len(SHARES)) / len(SHARES)
    return fft.idct(fft.dct(values) * np.exp(-0.5 * (widths * frequencies) ** 2))


def _spread(slopes: Samples, peaks: Int[np.ndarray, "ray 1"]) -> Float[np.ndarray, " ray"]:
    """The standard deviation, in samples, of a Gaussian with the height and area of each ray's peak."""
    heights = np.take_along_axis(slopes, peaks, 1)
    shares = np.clip(slopes * heights / (heights**2 + 1e-100), 0, 1)
    runs = np.cumsum(shares < 0.25, axis=1)
    in_peak = (runs == np.take_along_axis(runs, peaks, 1)) & (shares >= 0.25)
    # A Gaussian has 90% of its area where it is above a quarter of its height.
    return np.sum(shares * in_peak, axis=1) / (0.9 * np.sqrt(2 * np.pi))
