import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.boundary.spline import dense_directions, even_directions
from tests.support import ellipsoid, sphere, world_points

GRID = mp.Grid.centred((48, 48), 1.0)
DISC = ellipsoid(GRID, 0, 14.0, blur=1.0, fineness=16)


def noisy(clean, noise, grid=GRID, seed=0):
    return mp.Image(clean + noise * np.random.default_rng(seed).normal(size=clean.shape), grid)


def test_the_spread_of_the_estimate_agrees_with_the_inverse_information():
    guess = sphere([0, 0], 14.5)

    def fit(noise):
        band = mp.paper.band_around(mp.Image(DISC + noise, GRID), guess)
        model = mp.paper.fit_model(band, guess.coefficients)
        return model.coefficients, mp.paper.observed_information(model, band)

    noises = 0.15 * np.random.default_rng(0).normal(size=(600, 48, 48))
    estimates, informations = map(np.array, zip(*map(fit, noises), strict=True))
    whitened = (estimates - 14) @ np.linalg.cholesky(informations.mean(axis=0))
    assert np.abs(whitened.mean(axis=0)).max() < 0.2
    assert np.abs(np.cov(whitened.T) - np.eye(12)).max() < 0.2
    assert np.mean(whitened**2) == pytest.approx(1, abs=0.06)


def test_grey_levels_blur_and_noise_are_estimated():
    guess = sphere([0, 0], 15)
    image = noisy(900 - 400 * ellipsoid(GRID, 0, 14.0, blur=1.6), 12)
    model = mp.paper.fit_model(mp.paper.band_around(image, guess), guess.coefficients)
    found = [model.inside, model.outside, np.exp(model.log_blur), np.exp(model.log_noise)]
    np.testing.assert_allclose(found, [500, 900, 1.6, 12], rtol=0.05)


def test_expected_and_observed_information_match_the_analytic_edge():
    guess = sphere([0, 0], 14)
    band = mp.paper.band_around(noisy(DISC, 0.02), guess)
    model = mp.paper.fit_model(band, guess.coefficients)._replace(log_noise=jnp.log(0.02))
    expected, observed = (
        mp.paper.expected_information(model, band),
        mp.paper.observed_information(model, band),
    )
    np.testing.assert_allclose(observed, expected, atol=0.03 * expected.max())
    # A wave that the grey levels cannot mimic: ∫(∂I/∂r)² across the edge is 1 / (2√π × its width).
    wave = np.cos(2 * np.pi * 2 * np.arange(12) / 12)
    along = 2 * np.pi * 14 * float(np.mean(mp.Spline(guess.centre, wave).radius(dense_directions(2)) ** 2))
    assert wave @ expected @ wave == pytest.approx(along / (2 * np.sqrt(np.pi * 13 / 12)) / 0.02**2, rel=0.03)


def test_the_bound_at_a_knot():
    assert mp.paper.cramer_rao_bound(4 * jnp.eye(8), np.array([[1.0, 0]])) == pytest.approx(
        np.sqrt(18 / 36 / 4), rel=1e-4
    )


@pytest.mark.parametrize("estimator", ["spline", "canny", "marr-hildreth"])
@pytest.mark.parametrize("ndim", [2, 3])
def test_a_dark_ellipsoid_is_found_in_world_coordinates_from_a_seed_off_centre(ndim, estimator):
    axes = Rotation.from_rotvec([0.2, 0.1, 0.4] if ndim == 3 else [0, 0, 0.4]).as_matrix() * [-1, 1, 1]
    centre, semi_axes = np.array([104.0, -52, 21])[:ndim], np.array([15.0, 19, 13])[:ndim]
    grid = mp.Grid.centred((40, 44, 26)[:ndim], (1.5, 1.5, 2.2), (100, -50, 20), axes)
    image = noisy(300 - 100 * ellipsoid(grid, centre, semi_axes, blur=1.2, fineness=3), 10, grid)
    level_set = mp.fit_boundary(image, centre + 4, estimator=estimator).at(
        centre + even_directions(60, ndim) * semi_axes
    )
    error = np.sqrt(np.mean(level_set.mean**2))
    assert error < (0.2 if estimator == "spline" else 0.35)
    assert 0.5 < error / level_set.sd.mean() < 2


def test_grey_levels_that_vary_do_not_move_the_boundary():
    shaded = 1 + 0.7 * world_points(GRID)[..., 0] / 24
    (spline,) = mp.fit_boundary(noisy((1 - DISC) * shaded, 0.02), (0, 0)).shapes
    assert np.abs(spline.distance(14 * even_directions(30, 2))).max() < 0.35


def test_a_bright_speck_nearby_does_not_capture_the_edge():
    x, y = np.moveaxis(world_points(GRID), -1, 0)
    speck = 6.0 * ((np.abs(x - 17.5) < 0.6) & (np.abs(y - 0.5) < 0.6))
    radii = mp.paper.edge_radii(mp.Image(DISC + 0.3 * speck, GRID), sphere([0, 0], 15), "canny")
    np.testing.assert_allclose(radii, 14, atol=0.5)


@pytest.mark.parametrize(
    "values",
    [
        np.ones((48, 48)),
        *(noisy(np.zeros((48, 48)), 1, seed=seed).values for seed in range(4)),
        world_points(GRID)[..., 0],
        1.0 * (world_points(GRID)[..., 0] > 6),
    ],
)
def test_a_seed_with_no_closed_edge_is_refused(values):
    with pytest.raises(mp.InputError, match="no closed edge"):
        mp.fit_boundary(mp.Image(jnp.asarray(values), GRID), (0, 0))


@pytest.mark.parametrize(
    ("seeds", "message"),
    [((40, 0), "outside the image"), ([(0, 0), (3, 3)], "overlap"), ((0, 0, 0), "2 coord")],
)
def test_bad_seeds_are_refused(seeds, message):
    with pytest.raises(mp.InputError, match=message):
        mp.fit_boundary(noisy(DISC, 0.1), seeds)
