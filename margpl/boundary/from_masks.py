"""A Gaussian level set for regions that were drawn or segmented."""

import itertools
import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.boundary.level_set import RIGID_PARAMETERS, Boundary
from margpl.boundary.mask import Mask
from margpl.boundary.tracing import traced
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.numerics import one_blas_thread

# A tenth of the thickness is the error of two outlines that agree to a Dice of about 0.88.
DEFAULT_SD_SHARE, DEFAULT_SD_RANGE_MM = 0.1, (0.5, 2.0)
COHERENT_SHARE = 0.25  # Of the variance: outlines are often too generous, or too tight, all the way round.
MOST_REGIONS = 16

_near = jit(Mask.near)


@one_blas_thread()
def mask_boundary(masks: Image | Sequence[Image], sd: float | None = None) -> Boundary:
    """The posterior of regions of any shape. Where two touch, they move together.

    Args:
        masks: For each region, an image that is 1 inside and 0 outside, or a probability. The softness of a
            probability's edge, beyond that of its voxels, adds to `sd`.
        sd: The RMS error of the surface, in mm. Default: a tenth of the region's thickness, from 0.5 to 2.
    """
    images = [masks] if isinstance(masks, Image) else list(masks)
    if not 1 <= len(images) <= MOST_REGIONS:
        raise InputError(f"There are {len(images)} regions. Choose from 1 to {MOST_REGIONS}, with --label.")
    if sd is not None and not 0 <= sd < math.inf:
        raise InputError(f"A mask's error must be finite and not negative, not {sd}.")
    shapes = [traced(image) for image in images]
    on_host = jax.device_get(shapes)
    surfaces = [shape.centre + shape.surface for shape in on_host]
    bumps = [
        np.asarray(_near(shape, points)[1], float) for shape, points in zip(shapes, surfaces, strict=True)
    ]

    knots = len(on_host[0].nodes)
    factors = np.zeros((len(shapes), knots, len(shapes), knots))
    for region, (shape, image) in enumerate(zip(on_host, images, strict=True)):
        stated = np.clip(DEFAULT_SD_SHARE * shape.thickness, *DEFAULT_SD_RANGE_MM) if sd is None else sd
        sds = np.hypot(stated, _softness(image, shape) @ bumps[region] / bumps[region].sum(axis=0))
        factors[region, :, region] = sds[:, None] * _unit_factor(bumps[region])
    rows = factors.reshape(len(shapes), knots, -1)
    # By size and then by position, so that the order in which they were given makes no difference.
    order = sorted(range(len(shapes)), key=lambda r: (on_host[r].measures[0], *on_host[r].centre))
    for first, second in itertools.combinations(order, 2):
        where, of_first = jax.device_get(_near(shapes[first], surfaces[second]))
        shared = np.abs(where.distance) < images[second].grid.voxel_size / 2
        if shared.any():
            # Where the smaller region advances, the larger one gives way.
            change = shared[:, None] * (-of_first @ rows[first] - bumps[second] @ rows[second])
            gram = bumps[second].T @ bumps[second]
            rows[second] += np.linalg.solve(gram + 0.01 * np.diag(np.diag(gram)), bumps[second].T @ change)
    factor = np.pad(np.concatenate(rows), ((0, RIGID_PARAMETERS[images[0].grid.ndim]), (0, 0)))
    return Boundary(tuple(shapes), jax.device_put(factor), ("mask_boundary",) * len(shapes))


def _unit_factor(bumps: Float[np.ndarray, "point knot"]) -> Float[np.ndarray, "knot knot"]:
    """The square root of a covariance of the coefficients that moves the surface by an RMS of 1."""
    knots = bumps.shape[1]
    alone = math.sqrt((1 - COHERENT_SHARE) / np.mean(np.sum(bumps**2, axis=1)))
    together = math.sqrt(alone**2 + COHERENT_SHARE * knots)
    return alone * np.eye(knots) + (together - alone) / knots


def _softness(image: Image, shape: Mask) -> Float[np.ndarray, " point"]:
    """The σ, in mm, for which the membership falls across the surface as Φ(distance / σ) does."""
    values = np.asarray(image.values)
    if not np.any((values > 0.01) & (values < 0.99)):
        return np.zeros(len(shape.surface))
    offsets = np.linspace(-1, 1, 41) * float(shape.thickness)
    points = np.asarray(shape.centre + shape.surface + offsets[:, None, None] * shape.normals)
    indices = np.moveaxis(image.grid.to_indices(points), -1, 0)
    # ∫ p (1 − p) = σ / √π. Of that, a voxel's partial volume accounts for a variance of its width² / 12.
    doubt = ndimage.map_coordinates(values * (1 - values), indices, order=1).sum(axis=0) * np.ptp(offsets[:2])
    of_voxels = np.sum((np.asarray(shape.normals) @ image.grid.steps) ** 2, axis=1) / 12
    return np.sqrt(np.maximum(np.pi * doubt**2 - of_voxels, 0))
