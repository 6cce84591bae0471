"""Gaussian priors on the spline's coefficients: a vague one, and one learned from examples (§4)."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import (
    DENSE_DIRECTIONS,
    Spline,
    dense_directions,
    least_squares_matrix,
    radial_matrix,
)
from margpl.errors import InputError
from margpl.numerics import einsum, matmul

EM_ITERATIONS = 50
VAGUE_SD = 0.5  # Of a radius or of the position, as a share of the mean radius.
LEAST_SD = 1e-3  # Of a learned radius, as a share of the mean radius. It keeps the covariance invertible.


class ShapePrior(NamedTuple):
    """θ ~ N(mean, precision⁻¹), in mm."""

    mean: Float[Array, " knot"]
    precision: Float[Array, "knot knot"]


def _white_precision(ndim: int, knots: int, sd: Float[Array, ""]) -> Float[Array, "knot knot"]:
    """For radii that err by about `sd`, independently from one knot to the next."""
    basis = radial_matrix(DENSE_DIRECTIONS[ndim], ndim, knots)
    return basis.T @ basis * knots / len(basis) / sd**2


def vague_prior(spline: Spline) -> ShapePrior:
    """Radii within half the mean radius of the spline's. It matters only where the image shows nothing."""
    sd = VAGUE_SD * spline.mean_radius
    return ShapePrior(spline.coefficients, _white_precision(spline.ndim, spline.knots, sd))


def learn_prior(boundaries: Sequence[Boundary]) -> ShapePrior:
    """The empirical-Bayes prior for a structure, from its boundary in several images of one orientation.

    EM takes each boundary's own error out of their spread. The spread is drawn towards an isotropic one,
    by as much as the knots outnumber the examples, so that few examples forbid no shape. The prior is for
    size and shape: it leaves the position free. It has as many knots as the example with most.
    """
    splines = [spline for boundary in boundaries for spline in boundary.shapes if isinstance(spline, Spline)]
    if len(boundaries) < 3 or len(splines) != len(boundaries) or len({s.ndim for s in splines}) > 1:
        raise InputError("A prior needs at least three boundaries, of one spline each, all 2D or all 3D.")
    ndim, knots, count = splines[0].ndim, max(spline.knots for spline in splines), len(splines)
    nearest = least_squares_matrix(DENSE_DIRECTIONS[ndim], ndim, knots)
    changes = [nearest @ radial_matrix(DENSE_DIRECTIONS[ndim], ndim, spline.knots) for spline in splines]
    estimates = jnp.stack(
        [matmul(c, spline.coefficients) for c, spline in zip(changes, splines, strict=True)]
    )
    factors = [matmul(c, boundary.shape_factor(0)) for c, boundary in zip(changes, boundaries, strict=True)]
    errors = jnp.stack([matmul(factor, factor.T) for factor in factors])
    white = jnp.linalg.inv(_white_precision(ndim, knots, jnp.ones(())))
    floor = (LEAST_SD * estimates.mean()) ** 2 * white

    def improve(_: int, guess: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, covariance = guess
        gains = jnp.linalg.solve(covariance + errors, covariance).mT
        shapes = mean + einsum("nij,nj->ni", gains, estimates - mean)
        remaining = covariance - matmul(gains, covariance).mean(axis=0)
        return shapes.mean(axis=0), jnp.cov(shapes.T, bias=True) + (remaining + remaining.T) / 2 + floor

    first = estimates.mean(axis=0), jnp.cov(estimates.T) + errors.mean(axis=0) + floor
    mean, covariance = jax.lax.fori_loop(0, EM_ITERATIONS, improve, first)
    isotropic = white * jnp.trace(jnp.linalg.solve(white, covariance)) / knots
    shrinkage = knots / (knots + (count / 2) ** 2)
    covariance += shrinkage * (isotropic - covariance)
    shifts = nearest @ dense_directions(ndim)
    covariance = covariance * (count + 1) / (count - 1) + shifts @ shifts.T * (VAGUE_SD * mean.mean()) ** 2
    return ShapePrior(mean, jnp.linalg.inv(covariance))
