import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize
from scipy.stats import norm

import margpl as mp
from margpl.rivals.blurred import blurred_label_weights
from margpl.rivals.bowsher import bowsher_penalty
from margpl.rivals.kernel import anatomical_kernel
from margpl.rivals.parallel_level_sets import parallel_level_sets
from margpl.rivals.relative_difference import RelativeDifference
from tests.support import dense_matrix, ellipsoid, relative_error, sphere, world_points

GEOMETRY = mp.SpectGeometry.circular(16, 8, 1, 8.0, 60.0)
GRID = GEOMETRY.grid()
ANATOMY = ellipsoid(GRID, 0, 18.0) + 0.1 * np.random.default_rng(0).normal(size=GRID.shape)
VOXELS = list(itertools.product(range(8), repeat=2))
NEIGHBOURS = {i: [j for j in VOXELS if np.abs(np.subtract(i, j)).max() == 1] for i in VOXELS}
FIRST, SECOND = np.array(
    [(8 * i[0] + i[1], 8 * j[0] + j[1]) for i in VOXELS for j in NEIGHBOURS[i] if i < j]
).T
NEAR = 1 / np.hypot(FIRST // 8 - SECOND // 8, FIRST % 8 - SECOND % 8)


@pytest.fixture(scope="module")
def study():
    projector = mp.spect_projector(GEOMETRY, mu=None, collimator=mp.Collimator(0.03, 2.0))
    counts = np.random.default_rng(1).poisson(projector.forward(5 + 15 * ellipsoid(GRID, 0, 18.0)) + 1)
    return projector, dense_matrix(projector), counts


def relative_difference(x):
    difference = x[FIRST] - x[SECOND]
    return 0.05 * np.sum(NEAR * difference**2 * 16 / (x[FIRST] + x[SECOND] + 2 * np.abs(difference) + 0.08))


def level_sets(x):
    def slope(image):
        return np.stack([np.diff(image, axis=axis, append=image.take([-1], axis)) for axis in (0, 1)])

    steepness = np.hypot(*slope(ANATOMY))
    edges, own = slope(ANATOMY) / np.hypot(steepness, steepness[steepness > 0].mean()), slope(x.reshape(8, 8))
    return 0.3 * 1.6 * np.sum(np.sqrt(0.64 + np.sum(own**2, axis=0) - np.sum(own * edges, axis=0) ** 2))


@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (
            lambda: RelativeDifference(mp.uniform_weights(GRID, diagonals=True), 8.0, 0.05),
            relative_difference,
        ),
        (lambda: parallel_level_sets(ANATOMY, 8.0, 0.3), level_sets),
    ],
)
def test_the_solver_finds_the_optimum_of_the_published_objective(study, build, reference):
    projector, matrix, counts = study

    def loss(x):
        expected = matrix @ x + 1
        return np.sum(expected - counts.ravel() * (1 + np.log(expected / counts.ravel()))) + reference(x)

    options = {"ftol": 1e-14, "maxfun": 10**6}
    best = optimize.minimize(
        loss, np.full(64, 8.0), jac="3-point", bounds=optimize.Bounds(0), options=options
    ).x
    result = mp.reconstruct(counts, projector, build(), additive=1.0)
    assert build().value(jnp.asarray(best.reshape(8, 8))) == pytest.approx(reference(best), rel=1e-4)
    assert result.converged and relative_error(result.image.ravel(), best) < 0.005


def test_bowsher_pulls_each_voxel_to_its_three_most_similar_neighbours(study):
    projector, matrix, counts = study
    chosen = np.zeros((8, 8, 8, 8))
    for i in VOXELS:
        for j in sorted(NEIGHBOURS[i], key=lambda j, i=i: abs(ANATOMY[i] - ANATOMY[j]))[:3]:
            chosen[*i, *j] = 1 / np.linalg.norm(np.subtract(i, j))
    chosen, penalty = chosen.reshape(64, 64), bowsher_penalty(ANATOMY, 0.1)
    forms = [(penalty, chosen), (mp.Quadratic(penalty.symmetric_weights(), 0.1), (chosen + chosen.T) / 2)]
    for form, weights in forms:
        image = np.ravel(mp.reconstruct(counts, projector, form, additive=1.0, tolerance=2e-4).image)
        pull = 0.2 * (weights.sum(axis=1) * image - weights @ image)
        np.testing.assert_allclose(matrix.T @ (counts.ravel() / (matrix @ image + 1) - 1), pull, atol=0.01)
        assert np.abs(pull).max() > 0.2


def test_kernel_em_is_mlem_on_the_kernels_coefficients(study):
    projector, matrix, counts = study
    kernel = np.zeros((64, 64))
    for row, i in enumerate(VOXELS):
        window = [j for j in VOXELS if np.abs(np.subtract(i, j)).max() <= 2]
        for j in sorted(window, key=lambda j, i=i: abs(ANATOMY[i] - ANATOMY[j]))[:9]:
            kernel[row, 8 * j[0] + j[1]] = norm.pdf(ANATOMY[i] - ANATOMY[j], scale=ANATOMY.std())
    kernel /= kernel.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        anatomical_kernel(ANATOMY)(jnp.asarray(ANATOMY)).ravel(), kernel @ ANATOMY.ravel(), atol=1e-5
    )
    system, coefficients = matrix @ kernel, np.ones(64)
    for _ in range(5):
        coefficients *= system.T @ (counts.ravel() / (system @ coefficients)) / system.sum(axis=0)
    options, anatomy = mp.Options(iterations=5, subsets=1), mp.Image(ANATOMY, GRID)
    found = mp.estimate(mp.Problem.of(counts, projector), method="kernel", options=options, anatomy=anatomy)
    np.testing.assert_allclose(found.reconstruction.image.ravel(), kernel @ coefficients, rtol=1e-3)


def test_blurred_labels():
    weights = blurred_label_weights(mp.Boundary.exact(sphere([0, 0], 18)).with_registration_error(5.0), GRID)
    label = norm.cdf(18, loc=np.linalg.norm(world_points(GRID), axis=-1), scale=5)
    np.testing.assert_allclose(
        weights.values[0, :-1], label[1:] * label[:-1] + (1 - label[1:]) * (1 - label[:-1]), atol=1e-4
    )
