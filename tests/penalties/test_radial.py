import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm, truncnorm

import margpl as mp
from margpl.boundary.spline import radial_matrix
from margpl.penalties.averages import normal_nodes
from margpl.penalties.radial import PAPER_TRUNCATION
from tests.support import sphere, world_points

GRID = mp.Grid.centred((24, 24), 2.0)


def test_the_radii_have_covariance_b_f_inverse_b_transposed():
    """The paper has B F Bᵀ for their information."""
    information, basis = np.diag(np.linspace(1, 3, 12)), radial_matrix(256, 2, 12)
    posterior = mp.paper.radial_posterior(
        mp.Boundary.gaussian(sphere([0, 0], 14), np.linalg.inv(information))
    )
    covariance = basis @ np.linalg.inv(information) @ basis.T
    np.testing.assert_allclose(posterior.covariance(), covariance, atol=2e-3)
    np.testing.assert_allclose(posterior.information, np.linalg.pinv(covariance, 1e-8), atol=1e-3)
    assert not np.allclose(posterior.information, basis @ information @ basis.T, atol=0.1)


@pytest.mark.parametrize("truncation", [PAPER_TRUNCATION, 5.0])
def test_the_pixel_domain_sum_for_a_circle_of_uncertain_radius(truncation):
    """The sum is over w(r), not w(r̂), and is normalized."""
    posterior = mp.paper.radial_posterior(mp.Boundary.gaussian(sphere([0, 0], 14), 9 * jnp.ones((12, 12))))
    found = mp.paper.pixel_domain_weights(posterior, GRID, components=1, steps=2000, truncation=truncation)
    outside = truncnorm(-truncation, truncation, 14, 3).cdf(np.linalg.norm(world_points(GRID), axis=-1))
    np.testing.assert_allclose(found.values[0, :-1], 1 - np.abs(np.diff(outside, axis=0)), atol=3e-3)


def test_the_papers_truncation_holds_92_percent_of_each_axis_and_less_jointly():
    kept = np.abs(normal_nodes(12, 8192)) <= PAPER_TRUNCATION
    assert kept.mean() == pytest.approx(0.917, abs=0.002) and kept.mean() < 2 * norm.cdf(2) - 1
    assert kept.all(axis=1).mean() == pytest.approx(0.917**12, abs=0.02)
