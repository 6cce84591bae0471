"""Sliding regions onto an emission image, as far as the image and the stated registration error allow.

Near each region the image is fitted by b × body + a × (the region, blurred and shifted). The misfit counts as
noise, with one independent sample in each `SAMPLE_VOXELS`-wide cube, so faint or uneven regions move little.
The shift is the mode of that likelihood times the registration's Gaussian prior, by Gauss-Newton steps.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.numerics import divide, einsum, matmul
from margpl.rivals.compartments import Compartments

# In voxels, which suit a scanner's resolution. These did best on the population's kinds for tuning.
TEMPLATE_SIGMA_VOXELS = 1.0
WINDOW_VOXELS = 2.0
SAMPLE_VOXELS = 4.0
STEPS = 6
RIDGE = 1e-6


def _template(fraction: Float[Array, "*grid"], shift: Float[Array, " dim"]) -> Float[Array, "*grid"]:
    """Blurred, and moved by `shift` voxels."""
    for axis, size in enumerate(fraction.shape):
        offsets = (np.subtract.outer(np.arange(size), np.arange(size)) - shift[axis]) / TEMPLATE_SIGMA_VOXELS
        bells = jnp.exp(-(offsets**2) / 2) / (TEMPLATE_SIGMA_VOXELS * np.sqrt(2 * np.pi))
        fraction = jnp.moveaxis(einsum("ij,...j->...i", bells, jnp.moveaxis(fraction, axis, -1)), -1, axis)
    return fraction


def _score_and_information(
    image: Float[Array, "*grid"],
    body: Float[Array, "*grid"],
    fraction: Float[Array, "*grid"],
    window: Float[Array, "*grid"],
    shift: Float[Array, " dim"],
) -> tuple[Float[Array, " dim"], Float[Array, "dim dim"]]:
    """Of one region's log-likelihood for the shift in voxels, with its two levels fitted."""
    template, slope = jax.linearize(lambda at: _template(fraction, at), shift)
    levels, others = jnp.stack([template, body]), jnp.stack([image, *map(slope, jnp.eye(len(shift)))])
    gram = einsum("a...,b...->ab", window * levels, levels) + RIDGE * jnp.eye(2)
    fitted = jnp.linalg.solve(gram, einsum("a...,k...->ak", window * levels, others))
    residuals = others - einsum("ak,a...->k...", fitted, levels)
    products = einsum("k...,l...->kl", window * residuals, residuals)
    precision, contrast = divide(window.sum() / SAMPLE_VOXELS**image.ndim, products[0, 0]), fitted[0, 0]
    return precision * contrast * products[0, 1:], precision * contrast**2 * products[1:, 1:]


@jit
def fit_shift(
    image: Float[Array, "*grid"], drawn: Compartments, loadings: Float[Array, "dim z"]
) -> tuple[Float[Array, " dim"], Float[Array, "dim z"]]:
    """The shift whose prior is `loadings` z, and the loadings of the error that is left. In voxels."""
    image, windows = divide(image, image.max()), drawn.within(WINDOW_VOXELS)
    covariance = matmul(loadings, loadings.T)

    def step(shift: Array, _: None) -> tuple[Array, Array]:
        scores, informations = jax.lax.map(
            lambda region: _score_and_information(image, drawn.body, region[0], region[1], shift),
            (drawn.fractions, windows),
        )
        score, information = scores.sum(axis=0), informations.sum(axis=0)
        gradient = matmul(covariance, score + matmul(information, shift))
        return jnp.linalg.solve(jnp.eye(image.ndim) + matmul(covariance, information), gradient), information

    shift, informations = jax.lax.scan(step, jnp.zeros(image.ndim), length=STEPS)
    gains, axes = jnp.linalg.eigh(einsum("iz,ij,jy->zy", loadings, informations[-1], loadings))
    return shift, matmul(matmul(loadings, axes) / jnp.sqrt(1 + gains.clip(0)), axes.T)


def slide(
    boundary: Boundary, image: Float[Array, "*grid"], body: Float[Array, "*grid"], grid: Grid
) -> tuple[Boundary, Float[Array, " dim"]]:
    """The boundary where the image puts it, with the error of position that is left, and its shift in mm."""
    loadings = matmul(np.linalg.inv(grid.steps), boundary.rigid_factor[: grid.ndim])
    shift, left = (
        matmul(grid.steps, each) for each in fit_shift(image, Compartments.of(boundary, grid, body), loadings)
    )
    shapes = tuple(shape.placed(shape.centre + shift, jnp.eye(grid.ndim)) for shape in boundary.shapes)
    first = len(boundary.factor) - len(boundary.rigid_factor)
    return Boundary(shapes, boundary.factor.at[first : first + grid.ndim].set(left)), shift
