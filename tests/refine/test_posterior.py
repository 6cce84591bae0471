"""The whole posterior: against sampling, and under changes that must not matter, or must."""

import dataclasses

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.intervals import SOURCES
from tests.refine.scenes import COLLIMATOR, EXACT, GEOMETRY, HOT, anatomy, disc, holds, measured, scan
from tests.support import dense_matrix, ellipsoid, sphere, world_points

GRID = GEOMETRY.grid()


def only_first(kinds, **changes):
    """In the same structure, which compiles nothing."""
    return tuple(kind._replace(probability=1.0 * (kind is kinds[0]), **changes) for kind in kinds)


@pytest.mark.slow
def test_the_posterior_of_an_even_disc_is_that_of_nuts():
    projector, body = mp.spect_projector(GEOMETRY, mu=None, collimator=COLLIMATOR), ellipsoid(GRID, 0, 85.0)
    matrix, points = jnp.asarray(dense_matrix(projector)), world_points(GRID.refined(4))

    def activity(level, background, radius, x, y):
        distance = radius - jnp.linalg.norm(points - HOT - jnp.array([x, y]), axis=-1)
        inside = jnp.clip(distance + 0.5, 0, 1).reshape(48, 4, 48, 4).mean(axis=(1, 3))
        return (background * body + (level - background) * inside).ravel()

    truth, units = np.array([12.0, 3, 15, 1, -1]), np.array([0.5, 0.02, 0.3, 0.2, 0.2])
    near = matrix @ activity(*truth)
    counts = np.random.default_rng(0).poisson(near)

    # Like `refined`, it is told that the background is even only near the disc. The rest is integrated out.
    scales, is_far = 1 / np.sqrt(np.asarray(near, float) + 1), ellipsoid(GRID, HOT, 30.0).ravel() < 0.5
    far = scales[:, None] * np.asarray(matrix, float)[:, is_far] * truth[0]
    whiten = jnp.asarray(np.linalg.inv(np.linalg.cholesky(np.eye(len(far)) + far @ far.T)) * scales)
    noise, design = whiten @ (counts - near), whiten @ matrix[:, ~is_far]

    def log_posterior(position):
        *_, radius, x, y = values = truth + units * position
        residual = noise - design @ (activity(*values) - activity(*truth))[~is_far]
        return -(jnp.sum(residual**2) + ((radius - 16) / 1.5) ** 2 + (x**2 + y**2) / 2.0**2) / 2

    key = jax.random.key(0)
    warm_up = blackjax.window_adaptation(blackjax.nuts, log_posterior, is_mass_matrix_diagonal=False)
    (state, tuned), _ = warm_up.run(key, jnp.zeros(5), 150)
    nuts = blackjax.nuts(log_posterior, **tuned)
    _, chain = jax.lax.scan(
        lambda at, key: (nuts.step(key, at)[0], at.position), state, jax.random.split(key, 600)
    )
    level, _, radius, *_ = (truth + units * chain).T
    volume = np.pi * radius**2 * 4 / 1000

    usual = EXACT.priors
    priors = dataclasses.replace(
        usual,
        **{
            name: only_first(getattr(usual, name), sd=1e-4)
            for name in ("textures", "profiles", "halos", "motions")
        },
        background_sd=(1e-3, 1e-3),
        unoutlined_sd=0.0,
        fine_shape=0.0,
        interpolation=(0.0, 0.0),
    )
    priors = dataclasses.replace(priors, textures=only_first(priors.textures, trust=1.0), edge_blur=0.0)
    boundary = mp.Boundary.gaussian(sphere(HOT, 16), np.full((12, 12), 1.5**2)).with_registration_error(2.0)
    problem = mp.Problem.of(counts.reshape(GEOMETRY.data_shape), projector)
    found = mp.estimate(problem, boundary, options=mp.Options(priors=priors)).uncertainty
    # Of 600 draws, a 2.5% quantile errs by about 0.15 standard deviations.
    for interval, draws in [
        (found.mean(0), level),
        (found.total(0), level * volume),
        (found.volume(0), volume),
    ]:
        expected_limits = np.quantile(draws, [0.5, 0.025, 0.975])
        np.testing.assert_allclose(interval[:3], expected_limits, atol=0.5 * draws.std())


def test_the_order_of_the_regions_changes_nothing():
    boundary = anatomy(shift=2.0, growth=1.0)
    forwards, backwards = (mp.estimate(scan(), boundary.regions(*order)) for order in [(0, 1), (1, 0)])
    for region in (0, 1):
        for name in ("mean", "total", "volume"):
            first, second = getattr(forwards.uncertainty, name), getattr(backwards.uncertainty, name)
            np.testing.assert_allclose(first(region)[:3], second(1 - region)[:3], rtol=2e-3)


def test_a_hot_region_does_not_change_how_another_is_treated():
    boundary = mp.Boundary.joined(
        [mp.Boundary.gaussian(sphere(centre, 14), np.eye(12)) for centre in ([-45, 0], [45, 0])]
    ).with_registration_error(2.0)
    scans = (10 * disc(0, 85.0) + 30 * disc([-45, 0], 14.0) + hot * disc([45, 0], 14.0) for hot in (30, 600))
    usual, beside_hot = (mp.estimate(measured(activity), boundary).uncertainty.mean(0) for activity in scans)
    # The hot one adds noise to the lines that cross both, and nothing else.
    assert holds(usual, 40, within=8) and holds(beside_hot, 40, within=1.3 * (usual.high - usual.low) / 2)


@pytest.mark.parametrize("source", ["psf", "additive", "mu"])
def test_each_error_of_the_system_model_has_the_share_that_it_would_cause(source):
    body, sd = ellipsoid(GRID, 0, 80.0), {"psf": 0.01, "additive": 0.05, "mu": 0.02}[source]
    activity = 30 * body + 120 * ellipsoid(GRID, HOT, 16.0)

    def model(errors):
        factor = dict.fromkeys(SOURCES, 1.0) | {source: 1 + errors * sd}
        collimator = mp.Collimator(0.02 * factor["psf"], 1.5 * factor["psf"])
        projector = mp.spect_projector(
            GEOMETRY, mu=mp.Image(0.15 * factor["mu"] * body, GRID), collimator=collimator
        )
        return projector, factor["additive"] * 0.4 * np.asarray(exact.forward(30 * body))

    exact = mp.spect_projector(GEOMETRY, mu=mp.Image(0.15 * body, GRID), collimator=COLLIMATOR)
    options = mp.Options(priors=dataclasses.replace(EXACT.priors, **{f"{source}_sd": sd}))

    def total(errors):
        projector, additive = model(errors)
        problem = mp.Problem.of(projector.forward(activity) + additive, *model(0))
        return mp.estimate(problem, anatomy().regions(0), options=options).uncertainty

    low, high = total(-2), total(2)
    mean, _, volume = high.values
    slopes = np.array([volume, 0, mean])
    stated = np.sqrt(slopes @ high.covariances[SOURCES.index(source)] @ slopes)
    assert stated == pytest.approx(abs(float(high.total(0).value - low.total(0).value)) / 4, rel=0.3)
    others = [SOURCES.index(name) for name in ("psf", "additive", "mu") if name != source]
    assert not np.asarray(high.total(0).shares)[others].any()


def test_a_bad_prior_is_refused():
    with pytest.raises(mp.InputError, match="mu_sd must be finite and not negative"):
        mp.estimate(scan(), anatomy(), options=mp.Options(priors=mp.Priors(mu_sd=-0.1)))
