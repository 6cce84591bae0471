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


def with_shape_error(key: PRNGKeyArray, boundary: Boundary, radial_sd: Scalar) -> Boundary:
    """Draw independent errors in one spline's coefficients, of this radial RMS, and allow for them."""
    (spline,) = boundary.shapes
    knots = len(spline.coefficients)
    sd = radial_sd * unit_knot_sd(boundary.ndim, knots)
    moved = spline.reshaped(sd * jax.random.normal(key, (knots,)))
    columns = sd * jnp.eye(len(boundary.factor), knots)
    return Boundary((moved,), jnp.concatenate([boundary.factor, columns], axis=1))


def misregistered(key: PRNGKeyArray, boundary: Boundary, shift_sd: Scalar) -> Boundary:
    """Draw a rigid error, as `with_registration_error` describes it, and allow for it."""
    allowed = boundary.with_registration_error(shift_sd)
    known = boundary.factor.shape[1]
    return allowed.moved(jnp.pad(jax.random.normal(key, (allowed.factor.shape[1] - known,)), (known, 0)))
