"""What is believed about the template's parameters before the scan."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Bool, Float

from margpl.boundary.level_set import Boundary
from margpl.numerics import matmul
from margpl.refine.template import Parameters, term_degrees

BENDING_SD = 2.5  # Of the radius's Laplacian over the mean radius: twice that of a 1 : 2 ellipsoid.
SHARPENING_MEAN, SHARPENING_SD = 0.75, 0.3
UNEVENNESS = (0.15, 0.07)  # Of the contrast's linear and quadratic terms, over the contrast.
SLACK_SD_MM = 6.0


class Prior(NamedTuple):
    """A Gaussian over the flattened parameters: −ln p = ½ pᵀ precision p − pullᵀ p."""

    precision: Float[Array, "parameter parameter"]
    pull: Float[Array, " parameter"]


def with_slack(boundary: Boundary) -> Boundary:
    """Add, as the last of z, a shift that the posterior does not allow for: the data may show one anyway."""
    slack = boundary.with_registration_error(SLACK_SD_MM, 0.0).factor
    return Boundary(boundary.shapes, slack[:, : boundary.factor.shape[1] + boundary.ndim])


def first_guess(boundary: Boundary) -> Parameters:
    precision, pull = _boundary_prior(boundary, jnp.array(False))
    contrasts = jnp.zeros((len(boundary.shapes), len(term_degrees(boundary.ndim))))
    return Parameters(jnp.linalg.solve(precision, pull), jnp.asarray(SHARPENING_MEAN, float), contrasts)


def _boundary_prior(boundary: Boundary, slack_is_open: Bool[Array, ""]) -> Prior:
    """z ~ N(0, I), and anatomy is smooth: where the boundary is vague, its wiggles are taken for error."""
    size = boundary.factor.shape[1]
    is_shut = (np.arange(size) >= size - boundary.ndim) & ~slack_is_open
    precision, pull = jnp.diag(jnp.where(is_shut, 1e6, 1.0)), jnp.zeros(size)
    for region, shape in enumerate(boundary.shapes):
        bending, factor = shape.bending() / BENDING_SD**2, boundary.shape_factor(region)
        precision += matmul(factor.T, matmul(bending, factor))
        pull -= matmul(factor.T, matmul(bending, shape.coefficients))
    return Prior(precision, pull)


def parameter_prior(
    boundary: Boundary, parameters: Parameters, background: Float[Array, ""], slack_is_open: Bool[Array, ""]
) -> Prior:
    """A region's mean contrast is free. It may vary in proportion, or by as much as it is found to."""
    shape = _boundary_prior(boundary, slack_is_open)
    sizes = jnp.hypot(parameters.contrasts[:, :1], 0.1 * background)
    degrees = np.array(term_degrees(boundary.ndim))
    alike = degrees[:, None] == degrees
    found = jnp.sqrt(matmul(parameters.contrasts**2, alike / alike.sum(axis=0)))
    sds = jnp.hypot(sizes * np.array([1e3, *UNEVENNESS])[degrees], found)
    precision = block_diag(shape.precision, SHARPENING_SD**-2, jnp.diag(sds.ravel() ** -2))
    return Prior(
        precision,
        jnp.concatenate([shape.pull, jnp.array([SHARPENING_MEAN / SHARPENING_SD**2]), 0 * sds.ravel()]),
    )
