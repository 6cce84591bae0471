"""Regions drawn as closed outlines on parallel planes, turned into voxels."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image

Outline = Float[np.ndarray, "point 3"]

_SAME_PLANE_MM = 0.1
_THICKEST_SLICE_MM = 12.0
_FINEST_PIXEL_MM = 0.5
_MOST_PIXELS = 256
_MOST_VOXELS = 2**29
_ROUNDING_PIXELS = 0.05


def _inside(
    outlines: Sequence[Float[np.ndarray, "point 2"]], shape: Sequence[int]
) -> Bool[np.ndarray, "x y"]:
    """Which pixel centres have an odd number of edges before them along x. Points are in pixels."""
    starts, ends = np.concatenate(outlines), np.concatenate([np.roll(each, -1, axis=0) for each in outlines])
    rows = np.arange(shape[1])
    edge, row = np.nonzero((starts[:, 1:] <= rows) != (ends[:, 1:] <= rows))
    (x, y), (dx, dy) = starts[edge].T, (ends - starts)[edge].T
    crossings = np.zeros((shape[0] + 1, shape[1]), int)
    np.add.at(crossings, (np.ceil(x + (row - y) * dx / dy).astype(int).clip(0, shape[0]), row), 1)
    return crossings.cumsum(axis=0)[:-1] % 2 == 1


def _inside_or_on(
    outlines: Sequence[Float[np.ndarray, "point 2"]], shape: Sequence[int]
) -> Bool[np.ndarray, "x y"]:
    """For outlines whose corners are pixel centres."""
    inside = _inside([each.round() for each in outlines], shape)
    for corners in (each.round().astype(int) for each in outlines):
        for start, move in zip(corners, np.roll(corners, -1, axis=0) - corners, strict=True):
            steps = max(np.gcd(*move), 1)
            inside[*(start + np.arange(steps)[:, None] * move // steps).T] = True
    return inside


def _axes(outlines: Sequence[Outline]) -> Float[np.ndarray, "3 3"]:
    """Columns: two directions in the outlines' planes, near the world's axes, and the normal."""
    centred = np.concatenate([outline - outline.mean(axis=0) for outline in outlines])
    normal = np.linalg.eigh(centred.T @ centred)[1][:, 0]
    if np.abs(centred @ normal).max() > 3 * _SAME_PLANE_MM:
        raise InputError("its contours do not lie on parallel planes. Export it as a mask.")
    nearest = np.abs(normal).argmax()
    normal = normal * np.sign(normal[nearest])
    first = np.cross(np.eye(3)[(nearest + 2) % 3], normal)
    first /= np.linalg.norm(first)
    return np.column_stack([first, np.cross(normal, first), normal])


def _planes(heights: Float[np.ndarray, " outline"]) -> tuple[Float[np.ndarray, " plane"], np.ndarray]:
    """The distinct heights, and which of them each outline has."""
    ordered = np.sort(heights)
    planes = ordered[np.diff(ordered, prepend=-np.inf) > _SAME_PLANE_MM]
    return planes, np.searchsorted(planes, heights, side="right") - 1


def _slabs(planes: Float[np.ndarray, " plane"], thickness: float) -> Float[np.ndarray, "2 plane"]:
    """Where each plane's slab begins and ends: halfway to the next, unless the region breaks off there."""
    gaps = np.diff(planes)
    beside = np.fmax(np.r_[np.nan, gaps][:-1], np.r_[gaps, np.nan][1:])
    joined = np.where((gaps > 1.5 * beside) | (gaps > _THICKEST_SLICE_MM), np.nan, gaps)
    below, above = np.r_[np.nan, joined], np.r_[joined, np.nan]
    if np.isfinite(joined).any():
        thickness = float(np.nanmin(joined))
    if np.isnan(thickness):
        raise InputError(
            "its contours do not show how thick a slice is. Give the image that they were drawn on."
        )
    alone = np.nan_to_num(np.fmin(below, above), nan=thickness)
    return planes + np.array([-np.where(below > 0, below, alone), np.where(above > 0, above, alone)]) / 2


def _on_slices(outlines: Sequence[Outline], lattice: Grid) -> Image | None:
    """The voxels of `lattice` whose centres are inside, if the outlines were drawn on its slices."""
    inverse = np.linalg.inv(lattice.affine)
    indices = [outline @ inverse[:3, :3].T + inverse[:3, 3] for outline in outlines]
    for axis in (2, 1, 0)[: 3 if lattice.ndim == 3 else 1]:
        slices = np.array([round(each[0, axis]) for each in indices])
        if any(np.abs(each[:, axis] - k).max() > 0.1 for each, k in zip(indices, slices, strict=True)):
            continue
        step = 1 / np.linalg.norm(inverse[axis, :3])
        if np.diff(_slabs(np.unique(slices) * step, step), axis=0).max() > 1.1 * step:
            continue  # Drawn on every other slice, or on a coarser image.
        points = np.concatenate(indices)
        start = np.floor(points.min(axis=0)).astype(int)
        shape = np.ceil(points.max(axis=0)).astype(int) - start + 1
        if shape.prod(dtype=float) > _MOST_VOXELS:
            return None
        values = np.zeros(shape, bool)
        # Programs that trace a mask draw through the centres of its outermost voxels, which belong to it.
        is_traced = np.delete(np.abs(points - points.round()), axis, axis=1).max() < _ROUNDING_PIXELS
        for k in np.unique(slices):
            drawn = [np.delete(indices[n] - start, axis, axis=1) for n in np.flatnonzero(slices == k)]
            plane = np.moveaxis(values, axis, 0)[k - start[axis]]
            plane[:] = (_inside_or_on if is_traced else _inside)(drawn, plane.shape)
        grid = Grid.from_affine((1, 1, 1), lattice.affine).window(start.tolist(), values.shape)
        return Image(values, grid) if values.any() else None
    return None


def _on_own_grid(outlines: Sequence[Outline], thickness: float) -> Image:
    axes = _axes(outlines)
    local = [outline @ axes for outline in outlines]
    planes, plane_of = _planes(np.array([each[:, 2].mean() for each in local]))
    bottoms, tops = _slabs(planes, thickness)
    points = np.concatenate(local)[:, :2]
    extent = np.ptp(points, axis=0)
    pixel = max(min(_FINEST_PIXEL_MM, extent.max() / 16), extent.max() / _MOST_PIXELS)
    corner, shape = points.min(axis=0) + pixel / 2, np.ceil(extent / pixel).astype(int) + 1
    inside = [
        _inside([(local[n][:, :2] - corner) / pixel for n in np.flatnonzero(plane_of == k)], shape)
        for k in range(len(planes))
    ]
    height = tops[-1] - bottoms[0]
    edges = np.linspace(bottoms[0], tops[-1], round(height / np.quantile(tops - bottoms, 0.1)) + 1)
    step = edges[1] - edges[0]
    shares = (np.minimum(tops[:, None], edges[1:]) - np.maximum(bottoms[:, None], edges[:-1])) / step
    # Rounding in the planes' positions is no partial volume.
    shares = np.where(np.abs(shares - 0.5) > 0.47, shares > 0.5, shares).astype(np.float32)
    values = (np.stack(inside, axis=-1) @ shares).clip(0, 1)
    affine = np.eye(4)
    affine[:3] = axes @ np.column_stack([np.diag([pixel, pixel, step]), [*corner, edges[0] + step / 2]])
    return Image(values, Grid.from_affine(values.shape, affine))


def _slice_of(image: Image, lattice: Grid) -> Image:
    """The part of a 3D region that a 2D anatomy's slice cuts."""
    affine = image.grid.affine
    if np.abs(affine[2, :2]).max() > 1e-3 * np.abs(affine[:2, :2]).max():
        raise InputError("its contours are not axial, as the anatomy's one slice is.")
    k = round((lattice.centre[2] - affine[2, 3]) / affine[2, 2])
    values = np.asarray(image.values)
    affine[:3, 3] += k * affine[:3, 2]
    affine[:3, 2], affine[2, 3] = lattice.affine[:3, 2], lattice.centre[2]
    plane = values[:, :, k] if 0 <= k < values.shape[2] else np.zeros_like(values[:, :, 0])
    return Image(plane, Grid.from_affine(plane.shape, affine))


def plane_spacing(outlines: Sequence[Outline]) -> float:
    """The usual distance between neighbouring planes, or NaN if the outlines do not show one."""
    normal = _axes([max(outlines, key=lambda outline: np.ptp(outline, axis=0).sum())])[:, 2]
    gaps = np.diff(_planes(np.array([outline.mean(axis=0) @ normal for outline in outlines]))[0])
    gaps = gaps[gaps <= _THICKEST_SLICE_MM]
    return float(np.median(gaps)) if gaps.size else np.nan


def fill_outlines(outlines: Sequence[Outline], lattice: Grid | None, thickness: float) -> Image:
    """The region inside an odd number of outlines on each plane, which stands for a slab around it.

    It lies on `lattice` if the planes are its slices, and otherwise on a grid made for them. `thickness`
    serves where the region has no two neighbouring planes.
    """
    image = None if lattice is None else _on_slices(outlines, lattice)
    if image is None:
        if np.isnan(thickness) and lattice is not None:
            thickness = float(np.abs(_axes(outlines)[:, 2] @ lattice.affine[:3, :3]).max())
        image = _on_own_grid(outlines, thickness)
    return _slice_of(image, lattice) if lattice is not None and lattice.ndim == 2 else image
