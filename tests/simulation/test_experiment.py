import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.simulation.experiment import simulate_boundary
from tests.support import ellipsoid, relative_error

GEOMETRY = mp.SpectGeometry.circular(16, 24, 1, 4.0, 60.0)
KEYS = jax.random.split(jax.random.key(0), 400)


@pytest.fixture(scope="module")
def scene():
    grid = mp.Grid.centred((96, 96), 1.0)
    body, region = ellipsoid(grid, 0, 42.0), ellipsoid(grid, [6, -4], [18.0, 14])
    images = (mp.Image(values, grid) for values in (body + 4 * region, 0.15 * body, region))
    return mp.make_scene(mp.Phantom(*images), GEOMETRY)


def test_the_scene_is_the_users_phantom_projected_from_a_finer_grid(scene):
    assert scene.outline.size() == pytest.approx(np.pi * 18 * 14, rel=0.005)
    np.testing.assert_allclose(scene.outline.centre, [6, -4], atol=0.05)
    assert scene.true_mean / scene.activity.max() == pytest.approx(1, abs=1e-3)
    assert scene.projections.sum() == pytest.approx(1)
    assert 0.002 < relative_error(scene.projector.forward(scene.activity), scene.projections) < 0.03


@pytest.mark.parametrize(
    ("conditions", "sd"),
    [({"boundary_sd": 0.25}, 1.0), ({"registration_sd": 1.0}, 1.0), ({"mri_noise": 0.3}, None)],
)
def test_each_error_is_drawn_at_the_size_that_the_posterior_claims(scene, conditions, sd):
    def errors(key):
        level_set = simulate_boundary(key, scene, mp.Conditions(0.0, **conditions)).at(
            scene.outline.outline()
        )
        return level_set.mean, level_set.sd

    found, claimed = (np.sqrt(np.mean(values**2)) for values in jax.jit(jax.vmap(errors))(KEYS))
    assert found == pytest.approx(claimed, rel=0.1)
    assert sd is None or claimed == pytest.approx(sd, rel=0.05)


def test_the_experiment_is_pure_and_takes_a_users_scheme_and_metric(scene, compilations):
    def metrics(estimate, truth):
        return mp.standard_metrics(estimate, truth) | {
            "peak": estimate.reconstruction.image.max() / truth.mean
        }

    methods = [
        "ideal",
        "plugin",
        "averaged",
        "uniform",
        mp.Variant("plugin", lambda a, b: jnp.ones_like(a)),
        "osem",
    ]

    @jax.jit
    @jax.vmap
    def run(key, conditions):
        return mp.experiment(key, scene, conditions, methods, metrics)

    def conditions(sd):
        return mp.Conditions(np.tile([0.03, 1.0], (3, 1)), np.full(3, 1e6), boundary_sd=np.full(3, sd))

    keys = KEYS[:3]
    ideal, plugin, averaged, uniform, ones, osem = jax.device_get(run(keys, conditions(0.0)))
    compilations.clear()
    blurred = jax.device_get(run(keys, conditions(1.0)))
    assert not compilations
    assert ideal["peak"].shape == (3, 2) and ideal["converged"].all()
    # Equal weights give equal results only if every method sees the same noise.
    np.testing.assert_allclose(averaged["peak"], plugin["peak"], rtol=1e-4)
    np.testing.assert_allclose(ones["peak"], uniform["peak"], rtol=1e-4)
    np.testing.assert_array_equal(blurred[0]["peak"], ideal["peak"])
    assert np.abs(ideal["uptake_error"]).max() < 0.12 and uniform["uptake_error"][:, 1].max() < -0.2
    assert np.all(blurred[1]["image_error"][:, 1] > plugin["image_error"][:, 1])
    assert np.all(osem["peak"][:, 0] == osem["peak"][:, 1]) and np.ptp(osem["peak"]) > 0


def test_a_region_that_is_not_star_shaped_is_refused():
    grid = mp.Grid.centred((48, 48), 2.0)
    ring = mp.Image(ellipsoid(grid, 0, 30.0) - ellipsoid(grid, 0, 20.0), grid)
    with pytest.raises(mp.InputError, match="star-shaped"):
        mp.make_scene(mp.Phantom(ring, None, ring), GEOMETRY)
