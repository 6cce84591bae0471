import numpy as np
import pytest
from scipy.interpolate import BSpline

import margpl as mp
from margpl.boundary.shape import occupancy
from margpl.boundary.spline import crossing, even_directions, spline_basis
from tests.support import ellipsoid

SEMI_AXES = np.array([12.0, 15.0, 10.0])


def fitted_ellipsoid(ndim, knots):
    return mp.Spline.through(
        np.zeros(ndim), lambda u: 1 / np.linalg.norm(u / SEMI_AXES[:ndim], axis=1), knots
    )


def test_the_curve_is_the_periodic_cubic_b_spline():
    coefficients, angles = np.random.default_rng(0).uniform(5, 9, 7), np.linspace(0, 7, 50)
    reference = BSpline(np.arange(-3, 11), coefficients[np.arange(-1, 9) % 7], 3)
    directions = np.stack([np.cos(angles * 2 * np.pi / 7), np.sin(angles * 2 * np.pi / 7)], axis=1)
    np.testing.assert_allclose(spline_basis(directions, 7).value @ coefficients, reference(angles), atol=1e-5)


def test_the_surface_is_as_good_at_the_poles_as_elsewhere():
    spline = fitted_ellipsoid(3, 64)
    np.testing.assert_allclose(
        spline.radius(np.vstack([np.eye(3), -np.eye(3)])), np.tile(SEMI_AXES, 2), rtol=0.004
    )
    np.testing.assert_allclose(spline.size(), 4 / 3 * np.pi * SEMI_AXES.prod(), rtol=0.002)


@pytest.mark.parametrize(("ndim", "knots", "tolerance"), [(2, 32, 0.02), (3, 100, 0.15)])
def test_normals_and_curvatures_are_the_ellipsoids(ndim, knots, tolerance):
    spline, axes = fitted_ellipsoid(ndim, knots), SEMI_AXES[:ndim]
    points = even_directions(40, ndim) * axes
    where = crossing(spline.rays(points), spline.coefficients)
    gradient = points / axes**2
    length = np.linalg.norm(gradient, axis=1)
    normal = gradient / length[:, None]
    np.testing.assert_allclose(where.normal, normal, atol=0.015)
    np.testing.assert_allclose(where.curvature, (1 - normal**2) @ axes**-2 / length, rtol=tolerance)
    np.testing.assert_allclose(spline.distance(points - 0.5 * normal), 0.5, atol=0.03)


@pytest.mark.parametrize("blur", [0.0, 1.5])
def test_occupancy_matches_counting_sub_voxels(blur):
    grid, spline = mp.Grid.centred((24, 26, 12), (1.6, 1.6, 3)), fitted_ellipsoid(3, 64)
    found = occupancy(crossing(spline.rays(grid.points()), spline.coefficients), grid.steps, blur)
    expected = ellipsoid(grid, 0, SEMI_AXES, blur, fineness=6)
    assert np.abs(found - expected).max() < (0.02 if blur else 0.11)
    np.testing.assert_allclose(found.sum(), expected.sum(), rtol=0.005)


def test_the_centre_is_inside():
    assert fitted_ellipsoid(3, 42).distance(np.zeros(3)) > 9
