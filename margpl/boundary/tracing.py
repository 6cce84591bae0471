"""From an image of a region's membership to its `Mask`."""

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage
from scipy.special import ndtr

from margpl.boundary.cut import at_cut
from margpl.boundary.mask import Mask
from margpl.boundary.shape import OUTLINE_POINTS
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image

KNOTS = {2: 12, 3: 32}
MOST_LATTICE_POINTS = 1_500_000
# Few distinct sizes of lattice mean few compilations. Any compact region has the first.
USUAL_SIZE, SIZE_STEP = {2: 256, 3: 64}, 32
COARSEST_USUAL_MM, COARSEST_USUAL_SHARE = (
    2.5,
    1 / 8,
)  # The spacing that it may take, and that over the thickness.
NEGLIGIBLE_MEMBERSHIP = 0.02
PART_VOXELS = 1.4  # The σ over which the size is kept: enough to average over the steps between voxels.


def traced(membership: Image) -> Mask:
    """The surface where the membership is a half, moved in or out until it holds the membership's sum."""
    grid, values = _cropped(membership)
    size = values.sum() * grid.voxel_size**grid.ndim
    centre = grid.to_world(ndimage.center_of_mass(values))
    lattice = _lattice(grid, values, centre)
    spacing, points = lattice.voxel_size, lattice.to_world(np.moveaxis(np.indices(lattice.shape), 0, -1))
    # A lattice coarser than the voxels must not alias them.
    smooth = ndimage.gaussian_filter(values, 0.4 * np.sqrt(np.maximum((spacing / grid.spacing) ** 2 - 1, 0)))
    sampled = ndimage.map_coordinates(smooth, np.moveaxis(grid.to_indices(points), -1, 0), order=1)
    # Interpolation would wear away a part that is one voxel thin, so the level may be lower.
    count = int(np.clip(size / spacing**grid.ndim, 1, np.count_nonzero(sampled)))
    heights = ndimage.gaussian_filter(sampled, 0.6)
    level = min(0.5, np.partition(heights.ravel(), -count)[-count]) - 1e-4
    distances = _signed_distances(heights - level)
    if np.isin(values, (0, 1)).all():  # A soft edge has no thin parts of its own.
        distances = _keeping_thin_parts(distances, sampled, grid.voxel_size / spacing)
    distances *= spacing

    for _ in range(4):
        found, area, _ = _measures(distances, spacing)
        distances += np.clip((size - found) / area, -spacing, spacing)
    surface, normals = _surface(distances, points - centre, spacing)
    nodes, node_width = _spread_out(surface, KNOTS[grid.ndim])
    fields = {
        "centre": centre,
        "axes": np.eye(grid.ndim),
        "coefficients": np.zeros(len(nodes)),
        "distances": _padded(distances, spacing),
        "corner": lattice.origin - centre,
        "spacing": spacing,
        "nodes": nodes,
        "node_width": node_width,
        "surface": surface,
        "normals": normals,
        "cut": at_cut(membership, centre + surface),
        "measures": [size, *_measures(distances, spacing)[1:]],
    }
    return Mask(**{name: jax.device_put(np.asarray(value, float)) for name, value in fields.items()})


def _padded(distances: Float[np.ndarray, "*lattice"], spacing: float) -> Float[np.ndarray, "*padded"]:
    """To one of a few sizes, with the values that `Mask` would take beyond the lattice."""
    sizes = np.maximum(-(-np.array(distances.shape) // SIZE_STEP) * SIZE_STEP, USUAL_SIZE[distances.ndim])
    if sizes.max() ** len(sizes) <= MOST_LATTICE_POINTS:
        sizes[:] = sizes.max()
    beyond = [
        (np.arange(new) - old + 1).clip(0) ** 2 for new, old in zip(sizes, distances.shape, strict=True)
    ]
    padded = np.pad(distances, [(0, extra) for extra in sizes - distances.shape], mode="edge")
    return padded - spacing * np.sqrt(sum(np.meshgrid(*beyond, indexing="ij", sparse=True)))


def _cropped(membership: Image) -> tuple[Grid, Float[np.ndarray, "*box"]]:
    values = np.asarray(membership.values)
    if not (values.min() >= 0 and 0.5 <= values.max() <= 1.001):
        raise InputError(
            f"A mask must lie from 0 to 1 and reach 0.5, not {values.min():g} to {values.max():g}."
        )
    kept = values > NEGLIGIBLE_MEMBERSHIP
    (box,) = ndimage.find_objects(kept.view(np.uint8))
    cropped = np.pad(np.where(kept[box], values[box], 0).astype(float), 2)
    return membership.grid.window([side.start - 2 for side in box], cropped.shape), cropped


def _lattice(grid: Grid, values: Float[np.ndarray, "*box"], centre: Float[np.ndarray, " dim"]) -> Grid:
    """Cubes along the world's axes, so that the order in which the voxels were stored makes no difference."""
    area = np.linalg.norm(np.stack(np.gradient(values, *grid.spacing)), axis=0).sum()
    thickness = grid.ndim * values.sum() / area
    offsets = grid.to_world(np.argwhere(values)) - centre
    margin = grid.spacing.max() + np.clip(thickness, 3, 10)
    low, high = offsets.min(axis=0) - margin, offsets.max(axis=0) + margin
    coarsest = (np.prod(high - low) / MOST_LATTICE_POINTS) ** (1 / grid.ndim)
    usual = np.max(high - low) / (USUAL_SIZE[grid.ndim] - 1.01)
    if usual <= min(COARSEST_USUAL_MM, COARSEST_USUAL_SHARE * thickness):
        coarsest = usual
    spacing = max(min(thickness / 6, grid.voxel_size / (1.5 if grid.ndim == 3 else 3)), coarsest)
    return Grid.centred(np.ceil((high - low) / spacing) + 1, spacing, centre + (low + high) / 2)


def _signed_distances(heights: Float[np.ndarray, "*lattice"]) -> Float[np.ndarray, "*lattice"]:
    """From each lattice point to where `heights` is zero, in steps, and to a fraction of one."""
    inside, slopes = heights > 0, np.stack(np.gradient(heights)) + 1e-9
    at_surface = ndimage.binary_dilation(inside) & ~ndimage.binary_erosion(inside)
    nearest = ndimage.distance_transform_edt(~at_surface, return_distances=False, return_indices=True)
    offsets, slopes = np.indices(heights.shape) - nearest, slopes[:, *nearest]
    steepness = np.linalg.norm(slopes, axis=0)
    across = np.sum(offsets * slopes, axis=0) / steepness
    # The surface is taken to be flat within a step of the nearest point at it.
    beyond = np.maximum(np.sqrt(np.maximum(np.sum(offsets**2, axis=0) - across**2, 0)) - 1, 0)
    distances = np.hypot(across + np.clip(heights[*nearest] / steepness, -1, 1), beyond)
    return ndimage.gaussian_filter(np.where(inside, distances, -distances), 0.5)


def _keeping_thin_parts(
    distances: Float[np.ndarray, "*lattice"], membership: Float[np.ndarray, "*lattice"], voxel: float
) -> Float[np.ndarray, "*lattice"]:
    """Smoothing wears away ridges and fills folds. This moves the surface until each part has its own size.

    The distances, and the width of the membership's `voxel`, are in steps.
    """
    softness, reach = max(0.5 * voxel, 0.4), PART_VOXELS * max(voxel, 1)
    for _ in range(3):
        scores = (distances / softness).astype(np.float32)
        missing, density = (
            membership - ndtr(scores),
            np.exp(-(scores**2) / 2) / (np.sqrt(2 * np.pi) * softness),
        )
        missing, area = (ndimage.gaussian_filter(each, reach, truncate=3) for each in (missing, density))
        # Only the push at the surface means anything. Carry it along the normals, which keeps them distances.
        pushes = density * np.clip(missing / (area + 0.02 / reach), -1, 1)
        distances = distances + ndimage.gaussian_filter(pushes, reach, truncate=3) / (area + 1e-4 / reach)
    return distances


def _measures(distances: Float[np.ndarray, "*lattice"], spacing: float) -> tuple[float, float, float]:
    """The size inside the surface, and its first two derivatives as the surface moves outwards."""
    scores = distances[distances > -5 * spacing] / spacing
    less, middle, more = (ndtr((scores + t) / 0.5).sum() * spacing**distances.ndim for t in (-1, 0, 1))
    bend = (more - 2 * middle + less) / spacing**2
    return middle - bend * (0.5 * spacing) ** 2 / 2, (more - less) / (2 * spacing), bend


def _surface(
    distances: Float[np.ndarray, "*lattice"], points: Float[np.ndarray, "*lattice dim"], spacing: float
) -> tuple[Float[np.ndarray, "point dim"], Float[np.ndarray, "point dim"]]:
    """Points spread evenly over the surface, and its outward normals there."""
    weights = np.cumsum(np.maximum(1 - np.abs(distances) / spacing, 0))
    count = OUTLINE_POINTS[distances.ndim]
    # An even stride would fall in step with the lattice's rows.
    shares = (np.arange(count) + np.arange(count) * (np.sqrt(5) - 1) / 2 % 1 * 0.98 + 0.01) / count
    chosen = np.unravel_index(np.searchsorted(weights, weights[-1] * shares), distances.shape)
    slopes = np.stack([slope[chosen] for slope in np.gradient(distances)], axis=-1) + 1e-9
    normals = -slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
    return points[chosen] + distances[chosen][:, None] * normals, normals


def _spread_out(surface: Float[np.ndarray, "point dim"], count: int) -> tuple[np.ndarray, float]:
    """Points of the surface, each as far as can be from those before, and a width for bumps around them."""
    gaps, nodes = np.linalg.norm(surface, axis=1) + 1e6, []
    for _ in range(count):
        nodes.append(surface[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(surface - nodes[-1], axis=1))
    return np.array(nodes), max(0.7 * gaps.max(), 0.1)
