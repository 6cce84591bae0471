import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.boundary.spline import even_directions
from tests.support import ellipsoid


def test_the_examples_own_errors_are_taken_out_of_their_spread():
    rng, wave = np.random.default_rng(0), np.cos(2 * np.pi * 2 * np.arange(8) / 8) / 2
    shapes = 14 + 2 * rng.normal(size=(300, 1)) * wave + rng.normal(size=(300, 8))
    prior = mp.paper.learn_prior(
        [mp.Boundary.gaussian(mp.Spline(jnp.zeros(2), shape), np.eye(8)) for shape in jnp.array(shapes)]
    )
    covariance, other = np.linalg.inv(prior.precision), np.roll(wave, 1)
    np.testing.assert_allclose(prior.mean, 14, atol=0.25)
    assert wave @ covariance @ wave == pytest.approx(4, rel=0.2)
    assert other @ covariance @ other < 0.3


def test_a_learned_prior_improves_a_fit_to_a_poor_image():
    grid, rng = mp.Grid.centred((48, 48), 1.0), np.random.default_rng(1)

    def subject(noise):
        semi_axes = np.array([11.0, 15]) * rng.normal(1, 0.04, 2)
        values = ellipsoid(grid, 0, semi_axes, blur=1.0) + noise * rng.normal(size=grid.shape)
        return mp.Image(jnp.asarray(values), grid), even_directions(40, 2) * semi_axes

    def fit(image, prior):
        return mp.fit_spline(image, (0, 0), prior=prior)

    prior = mp.paper.learn_prior([fit(subject(0.1)[0], None) for _ in range(12)])
    cases = [subject(0.8) for _ in range(12)]
    plain, informed = (
        np.mean([fit(image, p).at(edge).mean ** 2 for image, edge in cases]) for p in (None, prior)
    )
    assert informed < 0.6 * plain


def test_examples_may_have_different_knots():
    shapes = [
        mp.Spline.through([0, 0], lambda u, k=k: 14 + k / 100 + 2 * u[:, 0] ** 2, k) for k in (12, 20, 12)
    ]
    prior = mp.paper.learn_prior(
        [mp.Boundary.gaussian(shape, 0.01 * np.eye(shape.knots)) for shape in shapes]
    )
    radii = mp.Spline(jnp.zeros(2), prior.mean).radius(np.eye(2))
    np.testing.assert_allclose(radii, [16.15, 14.15], atol=0.05)
