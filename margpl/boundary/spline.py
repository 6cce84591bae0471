"""A star-shaped closed spline: its radius in direction u is r(u) = b(u)ᵀθ."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.boundary.shape import OUTLINE_POINTS, Cover, Crossing, occupancy_and_rise
from margpl.errors import InputError
from margpl.numerics import matmul, norm
from margpl.pytrees import pytree

DEFAULT_KNOTS = {2: 12, 3: 42}
FEWEST_KNOTS = {2: 4, 3: 20}
FULL_ANGLE = {2: 2 * math.pi, 3: 4 * math.pi}
BENDING_SD = 2.5  # Of the radius's Laplacian over the mean radius: twice that of a 1 : 2 ellipsoid.
DENSE_DIRECTIONS = OUTLINE_POINTS


def even_directions(count: int, ndim: int) -> Float[np.ndarray, "count dim"]:
    """Unit vectors spread evenly over the circle or, as a Fibonacci lattice, over the sphere."""
    index = np.arange(count)
    if ndim == 2:
        return np.stack([np.cos(2 * np.pi * index / count), np.sin(2 * np.pi * index / count)], axis=-1)
    height, azimuth = 1 - (2 * index + 1) / count, np.pi * (3 - np.sqrt(5)) * index
    ring = np.sqrt(1 - height**2)
    return np.stack([ring * np.cos(azimuth), ring * np.sin(azimuth), height], axis=-1)


def dense_directions(ndim: int) -> Float[np.ndarray, "direction dim"]:
    """Enough directions to integrate over a boundary, or to draw it."""
    return even_directions(DENSE_DIRECTIONS[ndim], ndim)


class Basis(NamedTuple):
    """The basis functions b at some directions, with their derivatives along the unit circle or sphere."""

    value: Float[Array, "*points knot"]
    gradient: Float[Array, "dim *points knot"]
    laplacian: Float[Array, "*points knot"]


def spline_basis(directions: Float[Array | np.ndarray, "*points dim"], knots: int) -> Basis:
    """Cubic B-splines of the angle to each of `knots` evenly spread directions, scaled to sum to one.

    On the circle this is exactly the uniform periodic cubic B-spline. On the sphere it has no poles:
    no direction is treated differently from another.

    >>> (spline_basis(np.array([1.0, 0.0]), knots=6).value * 6).round().tolist()
    [4.0, 1.0, 0.0, 0.0, 0.0, 1.0]
    """
    xp: Any = np if isinstance(directions, np.ndarray) else jnp  # Fixed directions need no compiling.
    ndim = directions.shape[-1]
    if knots < FEWEST_KNOTS[ndim]:
        raise InputError(f"A {ndim}D boundary needs at least {FEWEST_KNOTS[ndim]} knots, not {knots}.")
    # On the sphere, bumps a little wider than the knots' spacing follow smooth shapes best.
    spacing = 2 * math.pi / knots if ndim == 2 else 1.1 * math.sqrt(4 * math.pi / knots)
    towards = even_directions(knots, ndim).T.reshape(ndim, *[1] * (directions.ndim - 1), knots)
    along = xp.moveaxis(directions, -1, 0)[..., None]
    chord = xp.sqrt(sum((t - u) ** 2 for t, u in zip(towards, along, strict=True)) + 1e-12)
    half = xp.minimum(chord / 2, 1 - 1e-6)
    cosine, sine = 1 - 2 * half**2, 2 * half * xp.sqrt(1 - half**2)

    t = 2 * xp.arcsin(half) / spacing
    outer, inner = xp.maximum(2 - t, 0), xp.maximum(1 - t, 0)
    bump = (outer**3 - 4 * inner**3) / 6
    rate = xp.where(t < 1, t * (1.5 * t - 2), -(outer**2) / 2) / spacing / sine
    gradient = -rate * (towards - cosine * along)
    laplacian = (outer - 4 * inner) / spacing**2 + (ndim - 2) * cosine * rate
    if ndim == 2:
        return Basis(bump, gradient, laplacian)

    total, total_gradient = bump.sum(-1, keepdims=True), gradient.sum(-1, keepdims=True)
    value = bump / total
    gradient = (gradient - value * total_gradient) / total
    laplacian -= 2 * xp.sum(gradient * total_gradient, axis=0) + value * laplacian.sum(-1, keepdims=True)
    return Basis(value, gradient, laplacian / total)


class Rays(NamedTuple):
    """Points as a spline's centre sees them. Nothing here depends on the coefficients."""

    lengths: Float[Array, "*points"]
    directions: Float[Array, "*points dim"]
    basis: Basis


def crossing(rays: Rays, coefficients: Float[Array, " knot"]) -> Crossing:
    radius, gradient, laplacian = (matmul(part, coefficients) for part in rays.basis)
    safe_radius = jnp.maximum(radius, 0.05 * jnp.mean(jnp.abs(coefficients)))
    tilt = jnp.moveaxis(gradient, 0, -1) / safe_radius[..., None]
    cosine = jax.lax.rsqrt(1 + jnp.sum(tilt**2, axis=-1))
    bending = rays.directions.shape[-1] - cosine**2 * (1 + laplacian / safe_radius)
    normal = (rays.directions - tilt) * cosine[..., None]
    return Crossing((radius - rays.lengths) * cosine, normal, cosine, bending * cosine / safe_radius)


@pytree
class Spline:
    """A star-shaped `Shape`, in 2D or 3D. Its centre and its coefficients θ are in world mm."""

    centre: Float[Array, " dim"]
    coefficients: Float[Array, " knot"]

    @property
    def ndim(self) -> int:
        return self.centre.shape[-1]

    @property
    def knots(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def mean_radius(self) -> Float[Array, ""]:
        return self.coefficients.mean()

    @property
    def thickness(self) -> Float[Array, ""]:
        return self.mean_radius

    @staticmethod
    def through(centre: ArrayLike, radius: Callable[[np.ndarray], ArrayLike], knots: int) -> Spline:
        """The least-squares fit to `radius`, a function of unit vectors [direction, dim]."""
        centre = jnp.asarray(centre, float)
        directions = dense_directions(len(centre))
        radii = jnp.broadcast_to(jnp.asarray(radius(directions), float), len(directions))
        return Spline(centre, matmul(least_squares_matrix(len(directions), len(centre), knots), radii))

    def radius(self, directions: Float[Array | np.ndarray, "*points dim"]) -> Float[Array, "*points"]:
        return matmul(spline_basis(directions, self.knots).value, self.coefficients)

    def rays(self, points: Float[Array, "*points dim"]) -> Rays:
        offsets = points - self.centre
        lengths = norm(offsets)
        # The centre itself has no direction, and any will do.
        directions = jnp.where(lengths[..., None] > 1e-6, offsets / lengths[..., None], jnp.eye(self.ndim)[0])
        return Rays(lengths, directions, spline_basis(directions, self.knots))

    def distance(self, points: Float[Array, "*points dim"]) -> Float[Array, "*points"]:
        """The signed distance in mm, positive inside. It is accurate near the boundary."""
        return crossing(self.rays(points), self.coefficients).distance

    def near(self, points: Float[Array, "*points dim"]) -> tuple[Crossing, Float[Array, "*points knot"]]:
        rays = self.rays(points)
        where = crossing(rays, self.coefficients)
        return where, where.cosine[..., None] * rays.basis.value

    def cover(
        self, points: Float[Array, "*points dim"], steps: Float[Array | np.ndarray, "dim dim"]
    ) -> Cover:
        where, slopes = self.near(points)
        fraction, rise = occupancy_and_rise(where, steps)
        return Cover(fraction, where.distance, rise[..., None] * slopes, rise[..., None] * where.normal)

    def outline(self) -> Float[Array, "direction dim"]:
        """Points all over the boundary, in the dense directions."""
        directions = dense_directions(self.ndim)
        return self.centre + self.radius(directions)[:, None] * directions

    def size(self) -> Float[Array, ""]:
        radii = self.radius(dense_directions(self.ndim))
        return FULL_ANGLE[self.ndim] * jnp.mean(radii**self.ndim) / self.ndim

    def bending(self) -> Float[Array, "knot knot"]:
        laplacian = spline_basis(dense_directions(self.ndim), self.knots).laplacian / BENDING_SD
        return (
            laplacian.T @ laplacian * self.knots / len(laplacian) / jnp.mean(jnp.abs(self.coefficients)) ** 2
        )

    def reshaped(self, change: Float[Array, " knot"]) -> Spline:
        return Spline(self.centre, self.coefficients + change)

    def placed(self, centre: Float[Array, " dim"], rotation: Float[Array, "dim dim"]) -> Spline:
        return Spline.through(centre, lambda u: self.radius(matmul(u, rotation)), self.knots)


@functools.cache
def radial_matrix(directions: int, ndim: int, knots: int) -> Float[np.ndarray, "direction knot"]:
    """The paper's B, which gives the radii r = B θ in evenly spread directions."""
    return np.asarray(spline_basis(even_directions(directions, ndim), knots).value)


@functools.cache
def least_squares_matrix(directions: int, ndim: int, knots: int) -> Float[np.ndarray, "knot direction"]:
    """The pseudo-inverse of B, which gives the coefficients nearest to some radii."""
    return np.linalg.pinv(radial_matrix(directions, ndim, knots))


def unit_knot_sd(ndim: int, knots: int) -> float:
    """The standard deviation of independent errors in the coefficients that gives the radius an RMS of 1."""
    return float(np.mean(np.sum(radial_matrix(DENSE_DIRECTIONS[ndim], ndim, knots) ** 2, axis=1)) ** -0.5)
