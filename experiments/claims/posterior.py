"""Claim 2: the boundary's posterior approaches the Gaussian of Theorem 1 as the noise falls."""

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from scipy import stats

import margpl as mp
from experiments.common import Run, curve, with_error
from margpl.boundary.spline import DEFAULT_KNOTS, even_directions, radial_matrix
from margpl.mri.prior import ShapePrior, vague_prior
from margpl.mri.spline_fit.band import Band
from margpl.mri.spline_fit.information import LOG_BLUR_SD, blur_precision, joint_expected_information
from margpl.numerics import square_root
from margpl.plots.style import new_figure
from margpl.simulation.noise import noisy_image
from margpl.sweeps.table import mean_and_error

NOISES = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0)
WARM_UP = 200
KNOTS = DEFAULT_KNOTS[2]


def sample_posterior(
    key: jax.Array, band: Band, mode: mp.paper.MriModel, prior: ShapePrior, draws: int
) -> tuple[jax.Array, jax.Array]:
    """Draws of θ by the No-U-Turn sampler over all of the model's parameters, and the acceptance rate."""
    origin, unravel = ravel_pytree(mode)
    log_pixel = jnp.log(jnp.linalg.norm(band.steps[:, 0]))
    information = joint_expected_information(mode, band).at[:KNOTS, :KNOTS].add(prior.precision)
    root = jnp.linalg.cholesky(jnp.linalg.inv(information + blur_precision(KNOTS)))

    def log_density(position: jax.Array) -> jax.Array:
        model = unravel(origin + root @ position)
        away = model.coefficients - prior.mean
        priors = away @ prior.precision @ away + ((model.log_blur - log_pixel) / LOG_BLUR_SD) ** 2
        return mp.paper.log_likelihood(model, band) - priors / 2

    warm_up_key, chain_key = jax.random.split(key)
    warm_up = blackjax.window_adaptation(blackjax.nuts, log_density, max_num_doublings=6)
    (first, tuned), _ = warm_up.run(warm_up_key, jnp.zeros_like(origin), WARM_UP)
    sampler = blackjax.nuts(log_density, **tuned | {"max_num_doublings": 6})

    def step(state: blackjax.mcmc.hmc.HMCState, key: jax.Array) -> tuple:
        state, info = sampler.step(key, state)
        return state, ((origin + root @ state.position)[:KNOTS], info.acceptance_rate)

    coefficients, acceptance = jax.lax.scan(step, first, jax.random.split(chain_key, draws))[1]
    return coefficients, acceptance.mean()


def distance_from_normal(scores: np.ndarray) -> float:
    """The Kolmogorov distance from N(0, 1) of scores [draw, direction], averaged over the directions."""
    return float(np.mean(stats.ks_1samp(scores, stats.norm.cdf, method="asymp").statistic))


def main(run: Run) -> None:
    scene, draws = run.scene, run.size(1000, 100)
    guess = mp.Spline.through(scene.outline.centre, scene.outline.radius, KNOTS)
    prior, basis = vague_prior(guess), radial_matrix(2 * KNOTS, 2, KNOTS)
    directions = even_directions(2 * KNOTS, 2)
    sample = jax.jit(sample_posterior, static_argnames="draws")
    rng = np.random.default_rng(run.seed)
    rows = []
    for noise in run.size(NOISES, NOISES[:2]):
        measured = []
        for key in run.keys(8):
            image_key, chain_key = jax.random.split(key)
            band = mp.paper.band_around(noisy_image(image_key, scene.anatomy, noise), guess)
            mode = mp.paper.fit_model(band, guess.coefficients, prior)
            coefficients, acceptance = sample(chain_key, band, mode, prior, draws)
            root = square_root(
                mp.paper.observed_information(mode, band)
            )  # As `fit_spline` does: never negative.
            sds = mp.paper.cramer_rao_bound(root @ root + prior.precision, directions)
            scores = np.asarray((coefficients - mode.coefficients) @ basis.T / sds)
            effective = float(np.median(blackjax.ess(scores[None])))
            # What exact draws from the Gaussian would give, with as many effective samples.
            floor = distance_from_normal(rng.normal(size=(round(min(effective, draws)), scores.shape[1])))
            coverage = np.mean(np.abs(scores) < 1.96)
            measured.append((distance_from_normal(scores), floor, coverage, acceptance, effective))
        row = {"mri_noise": noise}
        names = ("distance", "sampling_floor", "mass_in_95_band", "acceptance", "effective_draws")
        for name, values in zip(names, np.transpose(measured), strict=True):
            row |= with_error(name, mean_and_error(values))
        rows.append(row)
    run.table("posterior", rows)


def draw(run: Run) -> None:
    rows, figure = run.rows("posterior"), new_figure(1, 2, (4.2, 3.4))
    left, right = figure.axes
    curve(left, rows, "mri_noise", "distance", color="#332288", label="MCMC against Theorem 1")
    curve(left, rows, "mri_noise", "sampling_floor", color="0.6", label="sampling noise alone")
    left.set(xscale="log", xlabel="MRI noise / edge contrast", ylabel="Kolmogorov distance of the radius")
    left.legend(frameon=False)
    right.axhline(95, color="0.8")
    curve(right, rows, "mri_noise", "mass_in_95_band", 100, color="#332288")
    right.set(
        xscale="log", xlabel="MRI noise / edge contrast", ylabel="posterior in the Gaussian's 95% band (%)"
    )
    run.figure("posterior", figure)
