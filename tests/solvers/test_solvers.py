import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from tests.support import dense_matrix, ellipsoid, float64_optimum, pair_matrix, sphere, uncertain_blob


@functools.cache
def study(rows=1):
    geometry = mp.SpectGeometry.circular(22, 20 if rows == 1 else 12, rows, 4.0 if rows == 1 else 6.0, 40.0)
    grid = geometry.grid()
    body, region = ellipsoid(grid, 0, 30.0), ellipsoid(grid, 0, 13.0)
    projector = mp.spect_projector(
        geometry, mu=mp.Image(0.15 * body, grid), collimator=mp.Collimator(0.03, 1.5)
    )
    return projector, dense_matrix(projector), body + 3 * region


def scan(total, additive=0.0, rows=1):
    projector, matrix, activity = study(rows)
    expected = matrix @ activity.ravel()
    return (
        np.random.default_rng(0)
        .poisson(expected * total / expected.sum() + additive)
        .reshape(projector.data_shape)
    )


def objective(counts, penalty, image):
    expected = study()[1] @ np.ravel(image).astype(float) + 0.5
    return np.sum(counts.ravel() * np.log(expected) - expected) - penalty(image)


@pytest.mark.parametrize(
    ("rows", "total", "additive", "beta"),
    [
        (1, 1e5, 0, 0.003),
        (1, 1e5, 0, 0.1),
        (1, 1e3, 0, 0.1),
        (1, 1e8, 0, 0.03),
        (1, 1e4, 5.0, 1),
        (1, 1e5, 0, 300),
        (6, 1e5, 0.5, 0.05),
    ],
)
def test_the_solver_reaches_an_independent_float64_optimum(rows, total, additive, beta):
    (projector, matrix, activity), counts = study(rows), scan(total, additive, rows)
    weights = mp.plugin_weights(mp.Boundary.exact(sphere([0] * activity.ndim, 13)), projector.grid)
    beta = float(mp.warm_start(counts, projector, additive=additive).absolute_beta(beta))
    result = mp.reconstruct(counts, projector, mp.Quadratic(weights, beta), additive=additive)
    field = matrix.sum(axis=0).reshape(activity.shape) > 0
    reference = float64_optimum(matrix, counts, additive, pair_matrix(weights, field), beta).reshape(
        field.shape
    )
    error = (result.image - reference) / reference[np.isclose(activity, 1)].mean()
    assert result.converged and result.image.min() >= 0
    assert np.sqrt(np.mean(error[activity > 0] ** 2)) < 0.01
    assert abs(error[activity > 3].mean()) < 0.005


def test_a_run_that_is_cut_short_says_so():
    projector = study()[0]
    result = mp.reconstruct(
        scan(1e5), projector, mp.Quadratic(mp.uniform_weights(projector.grid), 0.0), max_iterations=6
    )
    assert not result.converged and result.error > 0.01 and result.passes == 14


def test_no_counts_give_an_empty_image():
    projector = study()[0]
    result = mp.reconstruct(
        np.zeros(projector.data_shape), projector, mp.Quadratic(mp.uniform_weights(projector.grid), 1.0)
    )
    np.testing.assert_allclose(result.image, 0, atol=1e-6)


def test_changing_beta_or_the_counts_does_not_compile_again(compilations):
    projector = study()[0]
    weights = mp.uniform_weights(projector.grid, diagonals=True)
    first = mp.reconstruct(scan(1e5), projector, mp.Quadratic(weights, 0.1))
    assert compilations
    compilations.clear()
    second = mp.reconstruct(scan(2e4), projector, mp.Quadratic(weights, 3.0))
    assert not compilations and not np.allclose(first.image, second.image)
    for beta in (3, np.float64(3), np.int32(3)):
        same = mp.reconstruct(scan(2e4), projector, mp.Quadratic(weights, beta))
        assert not compilations and np.array_equal(same.image, second.image)


def test_a_batch_gives_what_single_runs_give():
    projector, counts = study()[0], scan(1e5)
    weights = mp.uniform_weights(projector.grid)

    def solve(beta):
        return mp.reconstruct(counts, projector, mp.Quadratic(weights, beta)).image

    np.testing.assert_allclose(jax.vmap(solve)(jnp.array([0.01, 1.0])), [solve(0.01), solve(1.0)], atol=0.05)


def test_de_pierro_rises_monotonically_to_the_same_optimum():
    projector, counts = study()[0], scan(1e4, 0.5)
    penalty = mp.Quadratic(mp.average_weights(uncertain_blob(2), projector.grid), 0.5)
    value = penalty.quadratic_at(None, study()[1].sum(axis=0).reshape(20, 20) > 0).quadratic.value
    images = [
        mp.paper.de_pierro(counts, projector, penalty, n, additive=0.5).image for n in [*range(12), 2000]
    ]
    assert np.all(np.diff([objective(counts, value, image) for image in images]) > 0)
    np.testing.assert_allclose(
        mp.reconstruct(counts, projector, penalty, additive=0.5).image[study()[2] > 0],
        images[-1][study()[2] > 0],
        atol=0.02,
    )


@pytest.mark.parametrize("beta", [0.05, 5.0])
def test_the_marginal_objective_never_falls(beta):
    geometry = mp.SpectGeometry.circular(22, 20, 1, 4.0, 60.0)  # Wide enough to see every voxel.
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.03, 1.5))
    counts, results = np.random.default_rng(0).poisson(projector.forward(study()[2]) + 0.5), []
    penalty = mp.paper.marginal_penalty(uncertain_blob(2), projector.grid, beta, samples=32)
    assert mp.reconstruct(counts, projector, penalty, additive=0.5, progress=results.append).converged
    expected = [np.asarray(projector.forward(result.image), float) + 0.5 for result in results]
    values = [
        np.sum(counts * np.log(e) - e) - float(penalty.value(r.image))
        for e, r in zip(expected, results, strict=True)
    ]
    assert np.diff(values).min() > -2e-3 and values[-1] > values[0] + 0.1


def test_one_subset_is_mlem_and_uneven_subsets_converge_faster():
    (projector, matrix, _), counts = study(), scan(1e5, 0.5)
    sensitivity = matrix.sum(axis=0)
    image = (sensitivity > 0) * counts.sum() / sensitivity.sum()
    for _ in range(10):
        image *= matrix.T @ (counts.ravel() / (matrix @ image + 0.5)) / np.maximum(sensitivity, 1e-9)
    np.testing.assert_allclose(
        mp.osem(counts, projector, 10, 1, additive=0.5).image.ravel(), image, rtol=1e-3, atol=1e-5
    )
    ordered = mp.osem(counts, projector, 2, 5, additive=0.5)
    assert not ordered.converged
    assert np.linalg.norm(ordered.image.ravel() - image) < 0.03 * np.linalg.norm(image)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda y: y - 1, "negative"), (lambda y: y * np.nan, "finite"), (np.transpose, "shape")],
)
def test_bad_counts_are_refused(spoil, message):
    with pytest.raises(mp.InputError, match=message):
        mp.osem(spoil(scan(1e3)), study()[0], 1, 1)


def test_a_very_hot_organ_does_not_hide_the_body_from_the_stopping_rule():
    geometry = mp.SpectGeometry.circular(48, 48, 1, 4.0, 110.0)
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.0163, 1.466))
    body = ellipsoid(projector.grid, 0, 85.0)
    activity = 3 * body + 900 * ellipsoid(projector.grid, [-40, -20], 20.0)
    start = mp.warm_start(np.random.default_rng(0).poisson(projector.forward(activity)), projector)
    assert start.in_object[body == 1].mean() > 0.7 and start.background < 4 * 3


def test_the_faint_body_beside_a_very_hot_organ_is_at_its_optimum():
    projector, matrix, activity = study()
    activity = np.minimum(activity, 1) + 300 * ellipsoid(projector.grid, [12, 8], 8.0)
    counts = np.random.default_rng(0).poisson(10 * matrix @ activity.ravel()).reshape(projector.data_shape)
    weights, field = mp.uniform_weights(projector.grid), matrix.sum(axis=0).reshape(20, 20) > 0
    result = mp.reconstruct(counts, projector, mp.Quadratic(weights, 0.003))
    laplacian, faint = pair_matrix(weights, field), (activity == 1).ravel()
    reference = float64_optimum(matrix, counts, 0, laplacian, 0.003)
    # The optimum's own counting noise, by Fessler's (1996) formula, is the yardstick.
    information = matrix.T / (matrix @ reference + 1e-9) @ matrix
    inverse = np.linalg.pinv(information + 2 * 0.003 * laplacian.toarray(), hermitian=True)[faint]
    noise, error = inverse @ information @ inverse.T, (np.ravel(result.image) - reference)[faint]
    assert result.converged and np.mean(error**2) < np.diag(noise).mean()
    assert error.mean() ** 2 < 0.01 * noise.mean()
