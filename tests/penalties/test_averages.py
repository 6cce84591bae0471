import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate
from scipy.stats import norm

import margpl as mp
from margpl.penalties.closed_form import straddle_probability
from margpl.penalties.matched import matched_penalty
from tests.support import pair_matrix, sphere, uncertain_blob, world_points

GRIDS = {2: mp.Grid.centred((22, 20), 3.0), 3: mp.Grid.centred((12, 11, 10), (4, 4, 5))}
KEY = jax.random.key(0)


def largest_difference(first, second):
    return np.abs(first.values - second.values).max()


@pytest.mark.parametrize("angle", [1e-3, 0.05, 0.7, 1.6, 3.0])
def test_the_straddle_probability_matches_quadrature(angle):
    def reference(h, k):
        def density(x):
            second_positive = norm.cdf((k + np.cos(angle) * x) / np.sin(angle))
            return norm.pdf(x) * (second_positive if x < -h else 1 - second_positive)

        turn = -k / np.cos(angle) + np.tan(angle) * np.array([-4, 0, 4])
        return integrate.quad(density, -9, 9, points=np.clip([-h, *turn], -8, 8), limit=200)[0]

    cases = np.array([(0, 0), (0, 0.3), (0.5, 0.501), (-1, 1), (2, 1.7), (-0.02, 0.01), (-3, -3)])
    found = straddle_probability(*jnp.array(cases.T), jnp.array(angle))
    np.testing.assert_allclose(found, [reference(*case) for case in cases], atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_three_averages_agree(ndim):
    boundary, grid = uncertain_blob(ndim).with_registration_error(1.0), GRIDS[ndim]
    exact = mp.average_weights(boundary, grid, diagonals=True)
    principal, share = mp.paper.principal_component_weights(boundary, grid, nodes=4096, diagonals=True)
    assert share == pytest.approx(1)
    assert largest_difference(principal, exact) < 0.02
    assert (
        largest_difference(
            mp.paper.monte_carlo_weights(KEY, boundary, grid, samples=10_000, diagonals=True), exact
        )
        < 0.025
    )
    assert largest_difference(mp.plugin_weights(boundary, grid, diagonals=True), exact) > 0.4


def test_the_average_is_over_splines_with_covariance_the_inverse_information():
    """The paper's §6 has F^(−1/2) where F^(1/2) belongs."""
    grid, (spline,), information = GRIDS[2], uncertain_blob(2).shapes, np.diag(np.linspace(0.1, 2, 8))
    draws = np.random.default_rng(0).multivariate_normal(
        spline.coefficients, np.linalg.inv(information), 8000
    )
    offsets = world_points(grid) - np.asarray(spline.centre)
    lengths = np.linalg.norm(offsets, axis=-1)
    inside = jax.vmap(lambda c: mp.Spline(spline.centre, c).radius(offsets / lengths[..., None]) > lengths)(
        draws
    )
    found = mp.average_weights(mp.Boundary.gaussian(spline, np.linalg.inv(information)), grid)
    np.testing.assert_allclose(
        found.values[0, :-1], np.mean(inside[:, 1:] == inside[:, :-1], axis=0), atol=0.02
    )


def test_few_components_use_a_joint_tensor_grid():
    boundary = mp.Boundary.exact(sphere([0, 0], 14)).with_registration_error(3.0)
    weights, share = mp.paper.principal_component_weights(boundary, GRIDS[2], components=2, nodes=10_000)
    assert share > 0.999
    assert largest_difference(weights, mp.average_weights(boundary, GRIDS[2])) < 0.015


@pytest.mark.parametrize(
    "scheme", [mp.Binary(), mp.Dilated(), mp.Smooth(), lambda a, b: jnp.exp(-jnp.abs(a + b) / 9)]
)
def test_zero_covariance_gives_the_plug_in_weights(scheme):
    boundary, grid = uncertain_blob(2, sd=0.0), GRIDS[2]
    plugin = mp.plugin_weights(boundary, grid, scheme)
    assert largest_difference(mp.average_weights(boundary, grid, scheme), plugin) < 1e-5
    assert (
        largest_difference(mp.paper.monte_carlo_weights(KEY, boundary, grid, scheme, samples=5), plugin)
        < 1e-5
    )
    distance = boundary.shapes[0].distance(grid.points()) / 3
    np.testing.assert_allclose(plugin.values[1, :, :-1], scheme(distance[:, :-1], distance[:, 1:]), atol=1e-5)


def test_the_schemes_across_a_straight_edge():
    first = jnp.array([-2.5, -1.2, -0.5, 0.2, 1.5])
    np.testing.assert_array_equal(mp.Binary()(first, first + 1), [1, 1, 0, 1, 1])
    np.testing.assert_array_equal(mp.Dilated()(first, first + 1), [1, 0, 0, 0, 1])
    np.testing.assert_allclose(mp.Smooth(0.01)(first, first + 1), [1, 1, 0, 1, 1], atol=1e-6)


@pytest.mark.parametrize("scheme", [mp.Binary(), mp.Dilated(), mp.Smooth()])
def test_working_only_near_the_regions_changes_nothing(scheme):
    grid = mp.Grid.centred((90, 70), 3.0, (60, 40))
    boundary = mp.Boundary.joined(
        [uncertain_blob(2), mp.Boundary.exact(sphere([35, 0], 9))]
    ).with_registration_error(1.0)
    everywhere = jax.jit(lambda b: mp.paper.monte_carlo_weights(KEY, b, grid, scheme, samples=50))(boundary)
    assert (
        largest_difference(mp.paper.monte_carlo_weights(KEY, boundary, grid, scheme, samples=50), everywhere)
        < 1e-4
    )


def test_the_penalty_counts_each_pair_once_and_beta_once():
    """The paper's R carries a factor −β that J applies again."""
    weights = mp.average_weights(uncertain_blob(3), GRIDS[3], diagonals=True)
    image = np.random.default_rng(0).uniform(size=GRIDS[3].shape)
    laplacian, penalty = pair_matrix(weights, np.ones(image.shape, bool)), mp.Quadratic(weights, 0.7)
    assert penalty.value(image) == pytest.approx(0.7 * image.ravel() @ laplacian @ image.ravel(), rel=1e-4)
    np.testing.assert_allclose(penalty.gradient(image).ravel(), 1.4 * laplacian @ image.ravel(), atol=1e-4)
    np.testing.assert_allclose(penalty.diagonal().ravel(), 1.4 * laplacian.diagonal(), rtol=1e-5)


def test_taylor_is_right_to_second_order_and_then_leaves_its_range():
    grid, scheme = GRIDS[2], mp.Smooth(0.5)
    small, large = uncertain_blob(2, sd=0.6), uncertain_blob(2, sd=8.0)
    reference = mp.paper.principal_component_weights(small, grid, scheme, nodes=8192)[0]
    corrected, clipped = mp.paper.taylor_weights(small, grid, scheme)
    assert largest_difference(corrected, reference) < 0.1 * largest_difference(
        mp.plugin_weights(small, grid, scheme), reference
    )
    assert clipped == 0
    corrected, clipped = mp.paper.taylor_weights(large, grid, scheme)
    assert clipped > 0.1 and corrected.values.min() >= 0 and corrected.values.max() <= 1
    with pytest.raises(mp.InputError, match="smooth"):
        mp.paper.taylor_weights(small, grid, mp.Binary())


def test_matched_weights_add_the_steps_variance_to_the_pairs():
    grid, boundary = GRIDS[2], mp.Boundary.exact(sphere([2, 1], 16)).with_registration_error(3.0)
    contrast = jnp.zeros((1, *grid.shape)).at[0, 0, 0].set(1)
    found = matched_penalty(boundary, grid, contrast, beta=0.5).weights(jnp.full(grid.shape, 4.0)).values
    straddling = 1 - mp.average_weights(boundary, grid).values
    np.testing.assert_allclose(found[0, :-1], 1 / (1 + 16 * straddling[0, :-1]), atol=1e-5)
