"""Properties that must hold for any input. The examples are the same at every run."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import margpl as mp
from margpl.rivals.parallel_level_sets import parallel_level_sets
from margpl.rivals.relative_difference import RelativeDifference
from margpl.solvers.likelihood import poisson_likelihood
from tests.support import ellipsoid, relative_error, sphere

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=15)
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
GRID = mp.Grid.centred((8, 8), 4.0)


@seeded
@given(generators)
def test_spect_is_adjoint_at_any_angles_and_radii(rng):
    radii = [30, 60, *rng.uniform(30, 60, 3)]  # The extremes set the arrays' shapes, so it compiles once.
    geometry = mp.SpectGeometry(rng.uniform(-7, 7, 5), radii, 6, 3, 4.0, 3.0)
    mu = mp.Image(rng.uniform(0.05, 0.3, (6, 6, 3)), geometry.grid())
    assert (
        mp.adjoint_mismatch(mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0.03, 1.0))) < 1e-4
    )


@seeded
@given(generators)
def test_pet_is_adjoint_for_any_efficiencies_and_attenuation(rng):
    geometry = mp.PetGeometry.cylindrical(2, 16, 40.0, 6.0, bins=6)
    grid = geometry.grid(5, 6.0)
    mu, norm = mp.Image(rng.uniform(0.05, 0.2, grid.shape), grid), rng.random(geometry.data_shape)
    assert mp.adjoint_mismatch(mp.pet_projector(geometry, mu=mu, norm=norm, grid=grid)) < 1e-4


@jax.jit
def every_average(boundary):
    smooth = mp.average_weights(boundary, GRID, mp.Smooth())
    return jnp.stack(
        [w.values for w in (mp.average_weights(boundary, GRID), smooth, mp.plugin_weights(boundary, GRID))]
    )


@settings(seeded, max_examples=60)
@given(generators, st.sampled_from([0, 1e-6, 1e-2, 1, 1e3]), st.floats(0.125, 100))
def test_weights_lie_from_0_to_1(rng, sd, radius):
    spline = mp.Spline(jnp.array(2.0 * rng.integers(-9, 9, 2)), jnp.array(radius * rng.uniform(0.5, 1.5, 6)))
    factor = sd * rng.normal(size=(9, 4)) * (rng.random((9, 1)) < 0.5)
    values = every_average(mp.Boundary((spline,), jnp.array(factor)))
    assert np.all((values >= 0) & (values <= 1))


@seeded
@given(generators)
def test_gradients_match_finite_differences(rng):
    image, direction = rng.uniform(1, 3, GRID.shape), rng.normal(size=GRID.shape)
    uniform, field = mp.uniform_weights(GRID, diagonals=True), np.ones(GRID.shape, bool)
    with jax.enable_x64():
        weights = uniform.scaled(rng.random(uniform.values.shape))
        rivals = RelativeDifference(weights, 2.0, 0.7), parallel_level_sets(rng.random(GRID.shape), 2.0, 0.7)
        for penalty in (mp.Quadratic(weights, 0.7), *rivals):
            slope, (ahead, behind) = slope_and_values(penalty, image, field, direction)
            assert float(slope) == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)


@jax.jit
def slope_and_values(penalty, image, field, direction):
    slope = jnp.sum(penalty.quadratic_at(image, field).gradient(image) * direction)
    return slope, jax.vmap(lambda step: penalty.value(image + step * direction))(jnp.array([1e-6, -1e-6]))


@seeded
@given(generators)
def test_the_likelihoods_gain_matches_its_definition(rng):
    expected, change = rng.uniform(1, 50, (6, 1)), rng.uniform(-0.5, 0.5, (6, 1))
    counts = rng.poisson(expected)
    likelihood = poisson_likelihood(counts, mp.matrix_projector(np.ones((6, 64)), GRID, (6, 1)))
    gain = np.sum(counts * (np.log(expected + change) - np.log(expected)) - change)
    assert float(likelihood.gain(expected, change)) == pytest.approx(gain, abs=1e-5)


@seeded
@given(st.floats(-8, 8))
def test_the_units_of_activity_make_no_difference(power):
    factor, rng = 10.0**power, np.random.default_rng(0)
    matrix = rng.random((160, 64)) ** 8
    counts = rng.poisson(matrix @ (20 + 40 * ellipsoid(GRID, 0, 9.0)).ravel())
    weights = mp.plugin_weights(mp.Boundary.exact(sphere([0, 0], 9)), GRID)

    def image(sensitivity):
        projector = mp.matrix_projector(sensitivity * matrix, GRID)
        penalty = mp.Quadratic(weights, mp.warm_start(counts, projector).absolute_beta(0.1))
        return np.asarray(mp.reconstruct(counts, projector, penalty).image)

    assert relative_error(factor * image(factor), image(1.0)) < 2e-3
