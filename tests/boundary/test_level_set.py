import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.stats import norm

import margpl as mp
from tests.support import sphere, uncertain_blob, world_points


def test_the_loadings_give_the_distance_to_a_perturbed_and_moved_spline():
    boundary = uncertain_blob(3, sd=0.05).with_registration_error(0.05, 0.004)
    (spline,), z = boundary.shapes, np.random.default_rng(0).normal(size=26)
    errors, points = np.asarray(boundary.factor @ z), np.asarray(spline.outline())
    undone = Rotation.from_rotvec(-errors[-3:]).apply(points - errors[-6:-3] - spline.centre) + spline.centre
    expected = mp.Spline(spline.centre, spline.coefficients + errors[:20]).distance(undone)
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(boundary.at(points).draw(z)[0], expected, atol=2e-3)


def test_regions_share_registration_error_but_not_shape_error():
    parts = [mp.Boundary.gaussian(sphere([x, 0], 5), np.eye(12)) for x in (-20, 20)]
    boundary = mp.Boundary.joined(parts).with_registration_error(2.0, 0.0)
    loadings = boundary.at(np.array([[-15.0, 0], [25, 0]])).loadings
    np.testing.assert_allclose(loadings[0, 0] @ loadings[1, 1], 4, rtol=1e-4)


def test_the_probability_of_a_shifted_sphere():
    grid = mp.Grid.centred((50, 40, 40), 2.0)
    found = mp.region_probability(mp.Boundary.exact(sphere([20, 0, 0], 9)).with_registration_error(1.5), grid)
    expected = norm.cdf((9 - np.linalg.norm(world_points(grid) - [20, 0, 0], axis=-1)) / 1.5)
    np.testing.assert_allclose(found.values, expected, atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_volumes_spread_matches_sampling(ndim):
    boundary, grid = uncertain_blob(ndim, sd=0.5), mp.Grid.centred((4,) * ndim, (1, 1, 5))
    (spline,) = boundary.shapes
    draws = spline.coefficients + 0.5 * np.random.default_rng(1).normal(size=(2000, spline.knots))
    volumes = jax.vmap(lambda c: mp.Spline(spline.centre, c).size())(draws) * (5 if ndim == 2 else 1) / 1000
    sizes = mp.region_sizes(boundary.with_registration_error(2.0), grid)
    np.testing.assert_allclose(sizes.volume_ml, volumes.mean(), rtol=0.005)
    np.testing.assert_allclose(sizes.volume_sd_ml, volumes.std(), rtol=0.05)


def test_principal_components_come_largest_first():
    boundary = uncertain_blob(2, sd=0.1).with_registration_error(3.0, 0.0)
    leading, share = boundary.principal_components(2)
    assert 0.99 < share < 1
    np.testing.assert_allclose(np.linalg.norm(leading.factor[-3:-1], axis=1), 3, rtol=0.01)
