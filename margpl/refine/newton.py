"""Fitting the template's parameters, with the smooth part u maximized out in the Fourier domain.

If the template changes by Δ and u follows as best it can, the objective changes by ⟨force, Δ⟩ − ½ ⟨Δ, M Δ⟩,
where M = F P / (F + P). So these steps need no projections. The force is exact, which makes the fixed point
exact too, however rough F and P are.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Complex, Float, Int

from margpl.numerics import divide, matmul
from margpl.refine.prior import Prior
from margpl.refine.template import Parameters, Part, contrast_indices
from margpl.solvers.spectrum import Curvature, Spectrum, multiplicity

Parts = tuple[Part, ...]


class Template(NamedTuple):
    parameters: Parameters
    parts: Parts
    last_direction: Float[Array, " parameter"]
    relaxation: Float[Array, ""]

    @staticmethod
    def at(parameters: Parameters, parts: Parts) -> "Template":
        return Template(parameters, parts, 0 * ravel_pytree(parameters)[0], jnp.ones(()))


def inner(
    first: Complex[Array, "a *frequencies"],
    weight: Spectrum | float,
    second: Complex[Array, "b *frequencies"],
    shape: tuple[int, ...],
) -> Float[Array, "a b"]:
    """⟨a, weight b⟩ for real images of this shape, given by their spectra."""

    def as_real(spectra: Array) -> Array:
        return jnp.stack([spectra.real, spectra.imag], axis=-1).reshape(len(spectra), -1)

    return matmul(as_real(first), as_real(second * (weight * multiplicity(shape))).T)


def precision(
    template: Template, curvatures: Sequence[Curvature], prior: Prior
) -> Float[Array, "parameter parameter"]:
    """The parameters' posterior precision. It leaves out how the groups' blurred images overlap."""
    total = prior.precision
    for part, curvature in zip(template.parts, curvatures, strict=True):
        own = inner(part.slopes, curvature.resolved * curvature.penalty, part.slopes, part.shape)
        total += matmul(part.chain.T, matmul(own, part.chain))
    return total


def solve(matrix: Float[Array, "n n"], right: Float[Array, "n k"]) -> Float[Array, "n k"]:
    """For a positive definite matrix whose rows have very different scales."""
    scale = jax.lax.rsqrt(jnp.diag(matrix))[:, None]
    return scale * jnp.linalg.solve(matrix * scale * scale.T + 1e-6 * jnp.eye(len(matrix)), scale * right)


def _overfitting_correction(
    parameters: Parameters, covariance: Float[Array, "parameter parameter"], prior: Prior
) -> Float[Array, " parameter"]:
    """A strong edge can follow more noise, so the joint maximum exaggerates a small region's contrast.

    Integrating z out instead adds −½ ln det of its precision. Along the ridge of equal total activity, that
    pulls on a contrast c by −γ / 2c, where γ counts the directions of z that the data determine.
    """
    size, regions = len(parameters.z), len(parameters.contrasts)
    determined = size - jnp.sum(covariance[:size, :size] * prior.precision[:size, :size])
    levels = contrast_indices(parameters)[:, 0]
    contrasts = parameters.contrasts[:, 0]
    pull = -0.5 * determined / regions * contrasts / (contrasts**2 + 4 * covariance[levels, levels])
    return jnp.zeros(len(covariance)).at[levels].set(pull)


def fit_template(
    template: Template,
    forces: Sequence[Complex[Array, "*frequencies"]],
    curvatures: Sequence[Curvature],
    prior_at: Callable[[Parameters], Prior],
    linearize: Callable[[Parameters], Parts],
    largest_move: Callable[[Float[Array, " z"]], Float[Array, ""]],
    steps: Int[Array, ""],
) -> Template:
    """Gauss-Newton steps from `template`, at which `forces` hold. None moves a boundary over one voxel."""

    def step(_: int, current: Template) -> Template:
        flat, unravel = ravel_pytree(current.parameters)
        prior = prior_at(current.parameters)
        gradient = prior.pull - matmul(prior.precision, flat)
        for group, (part, curvature) in enumerate(zip(current.parts, curvatures, strict=True)):
            change = part.spectrum - template.parts[group].spectrum
            force = forces[group] - curvature.resolved * curvature.penalty * change
            gradient += matmul(inner(part.slopes, 1.0, force[None], part.shape)[:, 0], part.chain)
        posterior = precision(current, curvatures, prior)
        covariance = solve(posterior, jnp.eye(len(flat)))
        direction = matmul(
            covariance, gradient + _overfitting_correction(current.parameters, covariance, prior)
        )
        # Aitken's rule: where the directions swing back and forth, take less of each.
        earlier = matmul(posterior, current.last_direction)
        persistence = divide(matmul(earlier, direction), matmul(earlier, current.last_direction))
        relaxation = jnp.clip(current.relaxation / jnp.maximum(1 - persistence, 0.5), 0.15, 1)
        move = relaxation * direction
        parameters = unravel(flat + move / jnp.maximum(largest_move(unravel(move).z), 1))
        parameters = parameters._replace(sharpening=jnp.clip(parameters.sharpening, 0, 1.5))
        return Template(parameters, linearize(parameters), direction, relaxation)

    return jax.lax.fori_loop(0, steps, step, template)
