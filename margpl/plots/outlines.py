"""Where a boundary, and its 95% band, cut a plane."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import RIGID_PARAMETERS, Boundary, by_motion
from margpl.boundary.shape import Shape
from margpl.compiling import jit
from margpl.numerics import matmul

SAMPLES = 80  # Along each side of a region's box.
MARGIN_SDS = 3


class Section(NamedTuple):
    """A region's signed distance and its standard deviation, in mm, on a lattice in a plane."""

    xs: Float[np.ndarray, " x"]
    ys: Float[np.ndarray, " y"]
    distance: Float[np.ndarray, "y x"]
    sd: Float[np.ndarray, "y x"]


def plane_points(
    xs: Float[np.ndarray, " x"],
    ys: Float[np.ndarray, " y"],
    through: Float[np.ndarray, " dim"],
    axes: tuple[int, int],
) -> Float[np.ndarray, "y x dim"]:
    points = np.tile(through, (len(ys), len(xs), 1))
    points[..., axes[0]], points[..., axes[1]] = xs, ys[:, None]
    return points


def sections(
    boundary: Boundary, through: Float[np.ndarray, " dim"], axes: tuple[int, int]
) -> Iterator[Section]:
    """One for each region that comes near the plane. Regions of one kind share one compiled program."""
    factor, rigid, first = np.asarray(boundary.factor), RIGID_PARAMETERS[boundary.ndim], 0
    pivot = np.mean([np.asarray(shape.centre) for shape in boundary.shapes], axis=0)
    for shape in boundary.shapes:
        own = np.concatenate([factor[first : (first := first + len(shape.coefficients))], factor[-rigid:]])
        covariance = own @ own.T
        outline = np.asarray(_outline(shape))
        arm, sds = np.linalg.norm(outline - pivot, axis=1).max(), np.sqrt(np.diag(covariance))
        shift_sd, turn_sd = (each.max() for each in np.split(sds[-rigid:], [boundary.ndim]))
        most_sd = sds[:-rigid].max() + shift_sd + arm * turn_sd
        margin = MARGIN_SDS * most_sd + 0.05 * np.ptp(outline, axis=0).max()
        low, high = outline.min(axis=0) - margin, outline.max(axis=0) + margin
        if np.delete((low < through) & (through < high), axes).all():
            xs, ys = (np.linspace(low[axis], high[axis], SAMPLES) for axis in axes)
            points = plane_points(xs, ys, through, axes)
            yield Section(xs, ys, *jax.device_get(_distance_and_sd(shape, pivot, covariance, points)))


@jit
def _outline(shape: Shape) -> Float[Array, "point dim"]:
    return shape.outline()


@jit
def _distance_and_sd(
    shape: Shape,
    pivot: Float[Array, " dim"],
    covariance: Float[Array, "parameter parameter"],
    points: Float[Array, "y x dim"],
) -> tuple[Float[Array, "y x"], Float[Array, "y x"]]:
    where, by_coefficient = shape.near(points)
    slopes = jnp.concatenate([by_coefficient, by_motion(points - pivot, where.normal)], axis=-1)
    return where.distance, jnp.sqrt(jnp.maximum(jnp.sum(matmul(slopes, covariance) * slopes, axis=-1), 0))
