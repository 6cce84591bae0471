"""Choosing β without the truth: from the data, or for a resolution."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.compiling import jit
from margpl.numerics import Scalar, add_up, divide, matmul
from margpl.penalties.quadratic import Penalty, Quadratic, squared_differences, with_beta
from margpl.pytrees import repeat_while
from margpl.solvers import accelerated
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.result import Reconstruction
from margpl.solvers.spectrum import Curvature, Spectrum, data_spectrum, multiplicity, penalty_spectrum
from margpl.solvers.start import START_PASSES, Start

FIRST_BETA = 0.03
LEAST_BETA, MOST_BETA = 1e-4, 30.0
ROUNDS, ITERATIONS_PER_ROUND = 4, 2
LARGEST_FACTOR = 4.0
SPECTRUM_PASSES = 1.5
# The prior spreads the power of a body's edges over all frequencies, so the likeliest β lets too much noise
# through. On phantoms, the image's error is least at a few times that β.
BEST_OVER_LIKELIEST = {2: 2.5, 3: 6.0}


class Choice(NamedTuple):
    """The paper's β, the passes that choosing it took, and a start for the solver at that β."""

    beta: Float[Array, ""]
    passes: Float[Array, ""]
    start: Start


def evidence_factor(
    penalty: Quadratic,
    image: Float[Array, "*grid"],
    where: Float[Array, "*grid"],
    start: Start,
    data: Spectrum,
) -> Float[Array, ""]:
    """What to multiply β by, to raise the marginal likelihood of the data (MacKay, 1992).

    At the best β, twice the penalty equals the number of parameters that the data determine. Both are
    counted over the voxels `where`.
    """
    shape = image.shape
    resolved = Curvature(data, penalty_spectrum(penalty, where, shape)).resolved
    determined = where.sum() * jnp.sum(resolved * multiplicity(shape))
    cost = penalty.beta * jnp.sum(
        where * penalty.weights.values * squared_differences(image, penalty.weights.offsets)
    )
    factor = jnp.clip(divide(determined, 2 * cost), 1 / LARGEST_FACTOR, LARGEST_FACTOR)
    return jnp.clip(factor, *(start.absolute_beta(limit) / penalty.beta for limit in (LEAST_BETA, MOST_BETA)))


@jit
def _spectrum_in_object(likelihood: Likelihood, start: Start) -> Spectrum:
    """F at the object's voxel that is nearest to its middle."""
    shape, indices = start.image.shape, jnp.indices(start.image.shape).reshape(start.image.ndim, -1)
    inside = start.in_object.ravel()
    from_middle = add_up((index - jnp.mean(index, where=inside)) ** 2 for index in indices)
    voxel = indices[:, jnp.argmin(jnp.where(inside, from_middle, jnp.inf))]
    expected = likelihood.expected(start.image)
    weights = likelihood.information(expected, 0.01 * expected.mean())
    return data_spectrum(likelihood.projector, weights, start.sensitivity > 0, voxel, shape)


def beta_from_data(likelihood: Likelihood, penalty: Penalty, start: Start) -> Choice:
    """A multiple of the β under which the data are likeliest, with the penalty as a Gaussian prior."""
    data = _spectrum_in_object(likelihood, start)

    def improve(so_far: tuple[int, Choice]) -> tuple[int, Choice]:
        rounds, choice = so_far
        current = with_beta(penalty, choice.beta)
        result = accelerated.solve(likelihood, current, choice.start, 0.0, ITERATIONS_PER_ROUND)
        return rounds + 1, _likelier(current, result, choice, data)

    first = Choice(start.absolute_beta(FIRST_BETA), jnp.asarray(SPECTRUM_PASSES, float), start)
    _, likeliest = repeat_while(lambda so_far: so_far[0] < ROUNDS, improve, (0, first))
    return likeliest._replace(beta=BEST_OVER_LIKELIEST[start.image.ndim] * likeliest.beta)


@jit
def _likelier(penalty: Penalty, result: Reconstruction, last: Choice, data: Spectrum) -> Choice:
    start = last.start._replace(image=result.image)
    quadratic = penalty.quadratic_at(result.image, start.sensitivity > 0).quadratic
    factor = evidence_factor(quadratic, result.image, start.in_object.astype(float), start, data)
    return Choice(factor * last.beta, last.passes + result.passes - START_PASSES, start)


@jit
def beta_for_resolution(likelihood: Likelihood, penalty: Penalty, start: Start, fwhm_mm: Scalar) -> Choice:
    """The β at which a faint point in the middle of the object is this wide (Fessler and Rogers, 1996).

    The width is the mean over the axes. Where no β in range gives it, the result is NaN.
    """
    data, shape = _spectrum_in_object(likelihood, start), start.image.shape
    flat = jnp.full(shape, start.mean_activity)
    quadratic = with_beta(penalty, 1.0).quadratic_at(flat, start.sensitivity > 0).quadratic
    unit = Curvature(data, penalty_spectrum(quadratic, start.in_object.astype(float), shape))

    def width(beta: Array) -> Array:
        response = jnp.fft.irfftn(unit.with_penalty_times(beta).resolved, shape)
        lines = (
            jnp.moveaxis(response, axis, 0).reshape(size, -1)[: size // 2, 0]
            for axis, size in enumerate(shape)
        )
        widths = [2 * jnp.interp(-line[0] / 2, -jax.lax.cummin(line), np.arange(len(line))) for line in lines]
        return matmul(jnp.stack(widths), likelihood.projector.grid.spacing) / len(shape)

    betas = start.absolute_beta(1.0) * np.geomspace(LEAST_BETA, MOST_BETA, 24)
    log_beta = jnp.interp(fwhm_mm, jax.lax.map(width, betas), jnp.log(betas), left=jnp.nan, right=jnp.nan)
    return Choice(jnp.exp(log_beta), jnp.asarray(SPECTRUM_PASSES, float), start)
