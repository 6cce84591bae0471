"""The random parts of a simulation: counts, MRI noise, boundary error and misregistration."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import unit_knot_sd
from margpl.geometry.image import Image
from margpl.numerics import Scalar


def noisy_counts(key: PRNGKeyArray, expected: Float[Array, "view *bins"]) -> Float[Array, "view *bins"]:
    return jax.random.poisson(key, expected).astype(float)


def noisy_image(key: PRNGKeyArray, image: Image, sd: Scalar) -> Image:
    return Image(image.values + sd * jax.random.normal(key, image.grid.shape), image.grid)


def allowing_shape_error(boundary: Boundary, radial_sd: Scalar) -> Boundary:
    """With independent errors in one spline's coefficients, of this radial RMS, as the last columns."""
    knots = len(boundary.shapes[0].coefficients)
    columns = radial_sd * unit_knot_sd(boundary.ndim, knots) * jnp.eye(len(boundary.factor), knots)
    return Boundary(boundary.shapes, jnp.concatenate([boundary.factor, columns], axis=1))


def with_shape_error(key: PRNGKeyArray, boundary: Boundary, radial_sd: Scalar) -> Boundary:
    """Draw those errors too."""
    (spline,), factor = boundary.shapes, allowing_shape_error(boundary, radial_sd).factor
    knots = len(spline.coefficients)
    return Boundary((spline.reshaped(factor[0, -knots] * jax.random.normal(key, (knots,))),), factor)


def misregistered(key: PRNGKeyArray, boundary: Boundary, shift_sd: Scalar) -> Boundary:
    """Draw a rigid error, as `with_registration_error` describes it, and allow for it."""
    allowed = boundary.with_registration_error(shift_sd)
    known = boundary.factor.shape[1]
    return allowed.moved(jnp.pad(jax.random.normal(key, (allowed.factor.shape[1] - known,)), (known, 0)))
