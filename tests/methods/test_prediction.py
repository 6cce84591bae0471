import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.methods import prediction
from margpl.simulation.scene import standard_geometry

COUNTS, BETA, RUNS = 2e5, 0.1, 600


@pytest.fixture(scope="module")
def scene():
    geometry = standard_geometry(2, 20, 12)
    return mp.make_scene(mp.Lesion(size=0.2).render(geometry.refined(2).grid()), geometry, additive_share=0.2)


def problem_of(scene, projections):
    return mp.Problem.of(projections, scene.projector, COUNTS * scene.additive)


@pytest.fixture(scope="module")
def boundary(scene):
    spline = mp.Spline.through(scene.outline.centre, scene.outline.radius, 12)
    return mp.Boundary.gaussian(spline, 0.1 * np.eye(12))


@pytest.fixture(scope="module")
def predicted(scene, boundary):
    return mp.predict(problem_of(scene, COUNTS * scene.projections), boundary, "averaged", BETA)


def test_the_uptake_and_the_image_agree_with_monte_carlo(scene, boundary, predicted):
    def run(counts, z):
        found = mp.estimate(problem_of(scene, counts), boundary.moved(z), "averaged", BETA)
        return found.uptake.mean[0], found.reconstruction.image

    rng = np.random.default_rng(0)
    counts = rng.poisson(COUNTS * scene.projections, (RUNS, *scene.projections.shape))
    uptakes, images = jax.device_get(jax.jit(jax.vmap(run))(counts, rng.normal(size=(RUNS, 12))))
    uptake, image, inside = predicted.uptake(), predicted.image(), scene.activity > scene.activity.max() / 10
    # 600 runs give a standard deviation to 3%.
    assert uptake.sd[0] == pytest.approx(uptakes.std(), rel=0.1)
    assert uptake.mean[0] == pytest.approx(uptakes.mean(), abs=float(uptakes.std()) / 4)
    assert 0.1 < uptake.counting_variance[0] / uptake.sd[0] ** 2 < 0.9  # Neither part could be left out.
    assert np.sqrt(np.mean((image.sd / images.std(axis=0) - 1)[inside] ** 2)) < 0.1
    assert np.abs((image.mean - images.mean(axis=0)) / image.sd)[inside].max() < 0.4


def test_the_impulse_response_is_what_a_faint_point_adds(scene):
    point, expected = jnp.zeros((20, 20)).at[12, 9].set(1), COUNTS * scene.projections
    found = mp.predict(problem_of(scene, expected), None, "uniform", BETA)
    penalty = mp.Quadratic(
        mp.uniform_weights(scene.projector.grid), problem_of(scene, expected).start.absolute_beta(BETA)
    )
    above, below = (
        mp.reconstruct(
            expected + step * scene.projector.forward(point),
            scene.projector,
            penalty,
            additive=COUNTS * scene.additive,
            tolerance=1e-4,
        ).image
        for step in (20, -20)
    )
    response = found.impulse_response((12, 9)).mean
    # Outside the body, a finite step crosses the bound.
    assert np.abs(response - (above - below) / 40)[scene.activity > 0].max() < 0.02 * response.max()
    assert found.weighted_sum(point).sd == pytest.approx(float(found.image().sd[12, 9]), rel=0.01)


def test_probes_give_the_variance_of_a_large_image(scene, predicted, monkeypatch):
    exact = predicted.image().counting_variance
    monkeypatch.setattr(prediction, "MOST_EXACT_VOXELS", 0)
    errors = np.sqrt(predicted.image().counting_variance / exact)[scene.activity > 0] - 1
    assert 0.02 < np.sqrt(np.mean(errors**2)) < 0.07


@pytest.mark.parametrize(
    ("method", "beta", "message"), [("huber", 0.1, "not quadratic"), ("plugin", None, "Give β")]
)
def test_what_cannot_be_predicted_is_refused(scene, boundary, method, beta, message):
    with pytest.raises(mp.InputError, match=message):
        mp.predict(problem_of(scene, COUNTS * scene.projections), boundary, method, beta)
