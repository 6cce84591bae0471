import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

import margpl as mp
from tests.support import ellipsoid, pair_matrix, uncertain_blob

GRID = mp.Grid.centred((16, 16), 3.0)
FIELD = np.ones(GRID.shape, bool)
IMAGE = jnp.asarray(1 + 3 * ellipsoid(GRID, 0, 14.0))


def penalty_at(beta):
    return mp.paper.marginal_penalty(uncertain_blob(2), GRID, beta, samples=32)


def sampled_weights(penalty):
    return [penalty.pairs.on_whole_grid(penalty.pairs.gibbs(node)) for node in penalty.nodes]


@pytest.mark.parametrize("beta", [1e-3, 0.1, 1e6])
def test_the_value_is_stable_at_any_beta_and_below_jensens_bound(beta):
    """The paper calls eq. 4 unstable, and says that the bound under-penalizes."""
    penalty, flat = penalty_at(beta), np.ravel(IMAGE).astype(float)
    costs = beta * np.array(
        [flat @ pair_matrix(weights, FIELD) @ flat for weights in sampled_weights(penalty)]
    )
    exact = -logsumexp(-costs, b=1 / 32)
    gap, effective = penalty.diagnostics(IMAGE)
    assert penalty.value(IMAGE) == pytest.approx(exact, rel=1e-4)
    assert gap == pytest.approx(costs.mean() - exact, rel=0.01) and gap > 0
    assert effective == pytest.approx(1 / np.sum(np.exp(exact - costs - np.log(32)) ** 2), rel=1e-3)


def test_the_penalty_is_not_convex():
    """The paper says that it is."""
    penalty = penalty_at(1.0)
    first, second = ((penalty.pairs.level_set.draw(node)[0] > 0).astype(float) for node in penalty.nodes[:2])
    assert penalty.value((first + second) / 2) > (penalty.value(first) + penalty.value(second)) / 2 + 1


def test_the_gibbs_priors_normalizer_depends_on_the_boundary():
    """The paper takes α for a constant, and so does `marginal`: a flat image favours no boundary."""
    penalty = penalty_at(1.0)
    spectra = (
        np.linalg.eigvalsh(pair_matrix(weights, FIELD).toarray()) for weights in sampled_weights(penalty)[:8]
    )
    assert np.ptp([np.log(values[values > 1e-8]).sum() / 2 for values in spectra]) > 1
    assert penalty.diagnostics(jnp.ones(GRID.shape)).effective_samples == pytest.approx(32)


def test_the_majorizer_touches_the_penalty_and_lies_above_it():
    penalty = penalty_at(0.1)
    quadratic = penalty.quadratic_at(IMAGE, FIELD).quadratic
    np.testing.assert_allclose(quadratic.gradient(IMAGE), jax.grad(penalty.value)(IMAGE), atol=1e-4)
    other = jnp.roll(IMAGE, 1, axis=0)
    assert quadratic.value(other) - quadratic.value(IMAGE) > penalty.value(other) - penalty.value(IMAGE)
