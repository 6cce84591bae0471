"""Whether a SPECT scan's counts contradict its header's orientation, given the attenuation map.

A few passes of MLEM, on a coarse grid and with the activity held inside the body, fit the counts under the
stated orientation and under each usual misreading. A symmetric body fits several alike, and proves nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage, sparse, special

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.projectors.attenuation import TISSUE_PER_CM
from margpl.projectors.spect_geometry import SpectGeometry

_BINS, _SLABS, _VIEWS, _PASSES = 24, 6, 20, 30
_FEWEST_VIEWS = 6
# A misreading must divide the deviance by this, and lower it by what a 3% error in every bin would add.
_LEAST_RATIO, _LEAST_GAIN = 1.7, 0.03**2


class _Reading(NamedTuple):
    name: str
    angles: Float[np.ndarray, " view"]
    counts: Float[np.ndarray, "view bin slab"]


def _misreadings(
    angles: Float[np.ndarray, " view"], counts: Float[np.ndarray, "view bin slab"]
) -> Iterator[_Reading]:
    first = angles[0]
    yield _Reading("turned by 180°", angles + np.pi, counts)
    for turn in (np.pi / 2, -np.pi / 2):
        yield _Reading("turned by 90°", angles + turn, counts)
    yield _Reading("of a patient who lies the other way round", -angles, counts[:, ::-1, ::-1])
    yield _Reading(
        "of a patient who lies the other way round and over", np.pi - angles, counts[:, ::-1, ::-1]
    )
    yield _Reading("flipped from head to feet", angles, counts[..., ::-1])
    yield _Reading("mirrored from left to right", -angles, counts[:, ::-1])
    yield _Reading("mirrored from front to back", np.pi - angles, counts[:, ::-1])
    for zero in (0, np.pi):
        yield _Reading("taken in the other direction", zero + 2 * first - angles, counts)
        if abs(np.sin(2 * first)) > 0.1:
            yield _Reading(
                "begun at an angle that is counted the other way", zero - 2 * first + angles, counts
            )


def _rotations(angles: Float[np.ndarray, " view"], width: int) -> sparse.csr_array:
    """From voxels to each view's bilinear samples [view, depth, bin]. Depth runs away from the detector."""
    depth, across = (np.indices((width, _BINS)).T - [(width - 1) / 2, (_BINS - 1) / 2]).T
    cos, sin = (f(angles)[:, None, None] for f in (np.cos, np.sin))
    points = np.reshape([across * cos + depth * sin, depth * cos - across * sin], (2, -1)) + (width - 1) / 2
    corners = np.floor(points).astype(int) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[..., None]
    weights = np.prod((1 - np.abs(corners - points)) * (corners >= 0) * (corners < width), axis=1)
    voxels = np.ravel_multi_index(tuple(corners.swapaxes(0, 1)), (width, width), mode="clip")
    samples = np.broadcast_to(np.arange(points.shape[1]), voxels.shape)
    entries = (weights.ravel().astype(np.float32), (samples.ravel(), voxels.ravel()))
    return sparse.csr_array(entries, shape=(points.shape[1], width**2))


def _deviance(
    reading: _Reading, per_voxel: Float[np.ndarray, "x y slab"], body: Bool[np.ndarray, "x y slab"]
) -> float:
    """For each count, of the best fit by activity in the body and a flat background in each slab."""
    width, counts = len(body), reading.counts
    rotate, slabs = _rotations(reading.angles, width), counts.shape[-1]
    steps = (rotate @ per_voxel.reshape(-1, slabs)).reshape(len(counts), width, _BINS, slabs)
    transmission = np.exp(steps / 2 - steps.cumsum(axis=1))

    def back(values: np.ndarray) -> np.ndarray:
        return rotate.T @ (transmission * values[:, None]).reshape(-1, slabs)

    sensitivity = back(np.ones_like(counts)) + 1e-9
    image, background = body.reshape(-1, slabs) * counts.mean() / width, counts.mean(axis=(0, 1)) / 10
    for _ in range(_PASSES):
        expected = (transmission * (rotate @ image).reshape(steps.shape)).sum(axis=1) + background + 1e-9
        image = image * back(counts / expected) / sensitivity
        background = background * (counts / expected).mean(axis=(0, 1))
    return float(2 * special.kl_div(counts, expected).sum() / counts.sum())


def _pooling(size: int, parts: int) -> Float[np.ndarray, "parts size"]:
    """The matrix that shares each of `size` cells among `parts` equal ones."""
    edges = np.linspace(0, size, parts + 1)
    return np.diff((edges[:, None] - np.arange(size)).clip(0, 1), axis=0)


def _coarse_map(geometry: SpectGeometry, mu: Image, slabs: int) -> Float[np.ndarray, "x y slab"]:
    """Per cm, on voxels as wide as a coarse bin, out to the tissue or to twice the detector's width."""
    field, size = geometry.grid(), geometry.bins / _BINS
    middle = (np.array(field.shape) - 1) / 2
    reach = np.abs(field.to_indices(mu.grid.corners()) - middle)[:, :2].max() / size
    width, split = 2 * int(np.clip(np.ceil(reach), _BINS / 2, _BINS)), 3
    across = ((np.arange(split * width) + 0.5) / split - width / 2) * size + middle[0]
    along = (np.arange(split * slabs) + 0.5) * geometry.rows / (split * slabs) - 0.5
    indices = np.stack(np.meshgrid(across, across, along, indexing="ij"), axis=-1)[..., : field.ndim]
    places = np.moveaxis(mu.grid.to_indices(field.to_world(indices)), -1, 0)
    samples = ndimage.map_coordinates(np.asarray(mu.values), places, order=0, mode="grid-constant")
    return samples.clip(0).reshape(width, split, width, split, slabs, split).mean(axis=(1, 3, 5))


def deviances(
    counts: Float[np.ndarray, "view *bins"], geometry: SpectGeometry, mu: Image
) -> list[tuple[float, str]]:
    """The misfit of the stated orientation and then of each misreading. Empty if the scan cannot tell."""
    slabs = min(_SLABS, geometry.rows)
    coarse_mu = _coarse_map(geometry, mu, slabs)
    # Where the map stops short of the scan, it says nothing of the body.
    has_tissue = coarse_mu.max(axis=(0, 1)) > TISSUE_PER_CM
    kept = has_tissue & has_tissue[::-1]
    pooled = _pooling(geometry.bins, _BINS) @ np.atleast_3d(counts) @ _pooling(geometry.rows, slabs).T
    views = np.flatnonzero(pooled[..., kept].any(axis=(1, 2)))
    if len(views) < _FEWEST_VIEWS:
        return []
    views = views[np.linspace(0, len(views), min(len(views), _VIEWS), endpoint=False).astype(int)]
    # The blur hides noise, and detail that the coarse grid cannot hold.
    smooth = ndimage.gaussian_filter1d(pooled[views][..., kept], 1.0, axis=1)
    stated = _Reading(
        "as stated", np.array(geometry.angles)[views], (smooth / smooth.mean()).astype(np.float32)
    )
    body = ndimage.maximum_filter(coarse_mu > TISSUE_PER_CM / 5, (3, 3, 1))[..., kept]
    per_voxel = (coarse_mu[..., kept] * geometry.bin_size * geometry.bins / _BINS / 10).astype(np.float32)
    readings = [stated]
    if (misfit := _deviance(stated, per_voxel, body)) > _LEAST_GAIN:
        readings += _misreadings(stated.angles, stated.counts)
    return [(misfit, stated.name), *((_deviance(each, per_voxel, body), each.name) for each in readings[1:])]


def require_orientation_fits(
    counts: Float[np.ndarray, "view *bins"], geometry: SpectGeometry, mu: Image
) -> None:
    found = deviances(counts, geometry, mu)
    if found and found[0][0] > max(_LEAST_RATIO * min(found)[0], min(found)[0] + _LEAST_GAIN):
        raise InputError(
            "The counts contradict the projections' orientation: they fit the attenuation map far better "
            f"if the scan is {min(found)[1]}. Correct its start angle, direction or patient position, or say "
            "whose conventions it follows with --writer, which also skips this check."
        )
