"""Derivatives of the maximum, against finite differences of a Newton solver in double precision."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, sparse

import margpl as mp
from margpl.projectors.matrix import as_matrix
from margpl.rivals.bowsher import bowsher_penalty

GEOMETRY = mp.SpectGeometry.circular(10, 12, 1, 4.0, 40.0)
GRID, CIRCLE = GEOMETRY.grid(), np.full(12, 9.0)
RADII = np.linalg.norm(GRID.points(), axis=-1)
TRUTH = 6.0 * (RADII < 17) + 12.0 * (RADII < 9)


def projector_for(mu):
    return mp.spect_projector(
        GEOMETRY, mu=mp.Image(mu * (RADII < 17), GRID), collimator=mp.Collimator(0.01, 1.5)
    )


@pytest.fixture(scope="module")
def given():
    matrix = np.asarray(as_matrix(projector_for(0.15)).matrix, float).reshape(120, -1)
    counts = np.random.default_rng(0).poisson(matrix @ TRUTH.ravel() + 0.5).astype(float)
    # All the covariance's eigenvalues are equal.
    arrays = {"matrix": matrix, "counts": counts, "radii": CIRCLE, "covariance": 4 * np.eye(12)}
    return arrays | {"beta": np.array(0.05), "additive": np.array(0.5), "factors": np.ones((2, *GRID.shape))}


def penalty_of(given):
    boundary = mp.Boundary.gaussian(mp.Spline(jnp.array([0.7, -0.4]), given["radii"]), given["covariance"])
    return mp.Quadratic(mp.average_weights(boundary, GRID).scaled(given["factors"]), given["beta"])


def uptake(image):
    return (image * np.exp(-(RADII**2) / 100)).sum()


def by_newton(given):
    """On the voxels that L-BFGS-B leaves free."""
    with jax.enable_x64():
        field = given["matrix"].any(axis=0)
        weights = np.asarray(penalty_of(given).weights.within(field.reshape(GRID.shape)).values).ravel()
    steps = sparse.vstack([sparse.eye_array(144) - sparse.eye_array(144, k=k) for k in (12, 1)]).toarray()
    matrix, counts, penalty = given["matrix"], given["counts"], 2 * given["beta"] * steps.T * weights @ steps

    def loss(image):
        expected = matrix @ image + given["additive"]
        value = expected.sum() - counts @ np.log(expected) + image @ penalty @ image / 2
        return value, (1 - counts / expected) @ matrix + penalty @ image

    image = optimize.minimize(loss, 5.0 * field, jac=True, bounds=optimize.Bounds(0), tol=1e-14).x
    free = image > 0
    for _ in range(3):
        hessian = matrix.T * (counts / (matrix @ image + given["additive"]) ** 2) @ matrix + penalty
        image[free] -= np.linalg.solve(hessian[np.ix_(free, free)], loss(image)[1][free])
    return image.reshape(GRID.shape)


def by_margpl(given):
    projector = mp.matrix_projector(given["matrix"], GRID, (10, 12))
    counts = given["counts"].reshape(10, 12)
    return mp.reconstruct(
        counts, projector, penalty_of(given), additive=given["additive"], tolerance=1e-3
    ).image


@pytest.fixture(scope="module")
def gradients(given):
    return jax.jit(jax.grad(lambda given: uptake(by_margpl(given))))(given)


@pytest.mark.parametrize("name", ["beta", "factors", "radii", "covariance", "counts", "additive", "matrix"])
def test_the_gradient_agrees_with_finite_differences(given, gradients, name):
    change = np.random.default_rng(1).uniform(0, 1, given[name].shape)
    change = change @ change.T if name == "covariance" else change * given[name]
    above, below = (by_newton(given | {name: given[name] + step * change}) for step in (1e-5, -1e-5))
    assert np.sum(above == 0) > np.sum(~given["matrix"].any(axis=0))  # The bound takes part.
    assert np.sum(gradients[name] * change) == pytest.approx(uptake(above - below) / 2e-5, rel=0.01)


def test_the_objective_is_highest_at_the_reconstruction(given):
    projector, best = mp.matrix_projector(given["matrix"], GRID), by_newton(given)
    value, slopes = jax.value_and_grad(mp.objective)(
        best, given["counts"], projector, penalty_of(given), additive=0.5
    )
    assert np.abs(slopes[best > 0]).max() < 1e-3 and slopes.min() < -0.1 and slopes.max() < 1e-3
    assert value > mp.objective(TRUTH, given["counts"], projector, penalty_of(given), additive=0.5) + 1


@pytest.mark.parametrize("case", ["attenuation", "huber", "asymmetric", "outside JAX"])
def test_other_models_and_penalties_in_both_modes(given, case):
    counts, weights = given["counts"].reshape(10, 12), mp.uniform_weights(GRID)
    outside = mp.matrix_projector(sparse.csr_array(given["matrix"]), GRID, (10, 12))
    projector = outside if case == "outside JAX" else mp.matrix_projector(given["matrix"], GRID, (10, 12))

    def measured(x):
        scan, model, penalty = counts, projector, mp.Quadratic(weights, 0.05)
        if case == "attenuation":
            model = projector_for(0.15 * x)
        elif case == "huber":
            penalty = mp.Huber(weights, 2.0 * x, 0.1)
        elif case == "asymmetric":
            penalty = dataclasses.replace(bowsher_penalty(jnp.asarray(TRUTH), 0.0), beta=0.05 * x)
        else:
            scan = counts * x ** (np.arange(12) / 12)
        return uptake(mp.reconstruct(scan, model, penalty, additive=0.5, tolerance=1e-4).image)

    slope = jax.jit(jax.jacfwd(measured) if case == "huber" else jax.grad(measured))(1.0)
    assert slope == pytest.approx(float(measured(1.02) - measured(0.98)) / 0.04, rel=0.03)


def test_principal_components_with_equal_variances_have_a_slope():
    def cut(sd):
        boundary = mp.Boundary.gaussian(mp.Spline(jnp.zeros(2), CIRCLE), sd**2 * jnp.eye(12))
        return jnp.sum((1 - mp.average_weights(boundary, GRID, mp.Smooth()).values[:, :-1, :-1]) ** 2)

    assert jax.grad(cut)(2.0) == pytest.approx(float(cut(2.2) - cut(1.8)) / 0.4, rel=0.03)


@pytest.mark.parametrize("kind", ["huber", "tv"])
def test_edge_preserving_penalties_say_truly_how_far_they_are_from_the_maximum(given, kind):
    weights, counts = mp.uniform_weights(GRID), given["counts"].reshape(10, 12)
    penalty = mp.Huber(weights, 0.5, 0.5) if kind == "huber" else mp.TotalVariation(weights, 0.02, 0.1, 8.0)
    matrix, field = given["matrix"], given["matrix"].any(axis=0).reshape(GRID.shape)
    found = mp.reconstruct(counts, mp.matrix_projector(matrix, GRID, (10, 12)), penalty, additive=0.5)
    steps = sparse.vstack([sparse.eye_array(144) - sparse.eye_array(144, k=k) for k in (12, 1)]).toarray()
    steps = steps[np.ravel(weights.within(field).values) > 0]

    def loss(image):
        expected, t = matrix @ image + 0.5, steps @ image
        if kind == "huber":
            costs, slopes = 0.5 * np.where(abs(t) < 0.5, t**2, abs(t) - 0.25), t.clip(-0.5, 0.5)
        else:
            costs, slopes = 0.8 * (np.hypot(t, 0.02) - 0.02), 0.8 * t / np.hypot(t, 0.02)
        value = expected.sum() - counts.ravel() @ np.log(expected) + costs.sum()
        return value, (1 - counts.ravel() / expected) @ matrix + slopes @ steps

    best = optimize.minimize(loss, 5.0 * field.ravel(), jac=True, bounds=optimize.Bounds(0), tol=1e-14).x
    distance = np.sqrt(np.mean((found.image - best.reshape(GRID.shape))[TRUTH > 0] ** 2)) / 6
    assert found.converged and found.passes < 100 and distance < 0.004
    values = [
        mp.objective(x, counts.ravel(), mp.matrix_projector(matrix, GRID), penalty, additive=0.5)
        for x in (TRUTH, found.image)
    ]
    assert values[1] - values[0] == pytest.approx(loss(TRUTH.ravel())[0] - loss(best)[0], rel=1e-3)
