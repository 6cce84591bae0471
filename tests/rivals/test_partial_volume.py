import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from margpl.methods.partial_volume import osem_with_spreads
from margpl.rivals.compartments import Compartments
from margpl.rivals.transfer_matrix import transfer_matrix_levels, voxelwise_correction
from margpl.rivals.wide_volume import wide_volume_means
from tests.support import ellipsoid, relative_error, sphere

GEOMETRY = mp.SpectGeometry.circular(36, 40, 1, 4.0, 100.0)
GRID = GEOMETRY.grid()
CENTRE, RADIUS, LEVEL = np.array([20.0, -6.0]), 14.0, 200.0
BODY, DISC = ellipsoid(GRID, 0, 70.0), ellipsoid(GRID, CENTRE, RADIUS)
EVERYWHERE = jnp.ones(GRID.shape)


def blurred(image, voxels=0.5):
    """By default, half the wide volume's margin."""
    return ndimage.gaussian_filter(image, voxels, mode="nearest")


def compartments(*discs, body=EVERYWHERE):
    return Compartments.of(mp.Boundary.exact(*(sphere(*disc) for disc in discs)), GRID, body)


def scan(contrast):
    mu = mp.Image(0.15 * BODY, GRID)
    projector = mp.spect_projector(GEOMETRY, mu=mu, collimator=mp.Collimator(0.02, 2.0))
    expected = projector.forward(LEVEL * (BODY + (contrast - 1) * DISC)) + LEVEL
    return mp.Problem.of(np.random.default_rng(0).poisson(expected), projector, LEVEL)


def misplaced(shift, sd):
    return mp.Boundary.exact(sphere(CENTRE + shift, RADIUS)).with_registration_error(sd)


@pytest.mark.parametrize("contrast", [6.0, 0.2])
def test_a_wide_volume_recovers_what_blur_spreads(contrast):
    image = blurred(1 + (contrast - 1) * DISC)
    assert abs(np.average(image, weights=DISC) - contrast) > 0.1 * abs(contrast - 1)
    (mean,) = wide_volume_means(image, compartments((CENTRE, RADIUS)))
    assert mean - 1 == pytest.approx(contrast - 1, rel=0.03)


def test_a_wide_volume_counts_no_background_in_air_and_leaves_out_a_hot_organ():
    at_skin = np.array([55.0, 0.0])
    image = blurred(BODY + 2 * ellipsoid(GRID, at_skin, RADIUS))
    assert wide_volume_means(image, compartments((at_skin, RADIUS), body=BODY)) == pytest.approx(3, rel=0.03)
    image = blurred(1 + 3 * DISC + 9 * ellipsoid(GRID, CENTRE - [50, 0], 26.0))
    assert wide_volume_means(image, compartments((CENTRE, RADIUS))) == pytest.approx(4, rel=0.05)


def test_the_transfer_matrix_unmixes_neighbours_and_the_voxelwise_correction_restores_their_edges():
    discs = [(CENTRE, RADIUS), (CENTRE - [27, 0], 10.0)]
    shares = np.stack([ellipsoid(GRID, *disc) for disc in discs])
    truth = 2 + np.tensordot([1.5, -1.5], shares, 1)
    image, spreads = blurred(truth, 1.5), np.stack([blurred(share, 1.5) for share in shares])
    regions = compartments(*discs)
    levels = transfer_matrix_levels(image, regions, spreads)
    np.testing.assert_allclose(levels, [[3.5, 0.5], [2, 2]], rtol=1e-3)
    corrected, means = voxelwise_correction(image, regions, spreads, levels)
    np.testing.assert_allclose(means, [3.5, 0.5], rtol=1e-3)
    assert relative_error(corrected, truth) < 0.1 * relative_error(image, truth)


def test_a_spread_function_is_the_change_that_a_little_more_activity_makes():
    problem = scan(5)
    _, (spread,) = osem_with_spreads(problem, jnp.asarray(DISC[None]), jnp.array(4), 12)
    change = 0.05 * LEVEL * problem.projector.forward(DISC)
    more, less = (
        mp.osem(problem.counts + sign * change, problem.projector, 4, 12, additive=LEVEL).image
        for sign in (1, -1)
    )
    assert relative_error(spread, (more - less) / (0.1 * LEVEL)) < 0.01


@pytest.mark.parametrize("method", ["physicist", "gtm", "rbv"])
def test_corrections_recover_a_misplaced_region_that_osem_does_not(method):
    problem, boundary = scan(5), misplaced([4.0, -4.0], 4.0)
    assert mp.estimate(problem, boundary, "osem").uptake.mean[0] < 0.85 * 5 * LEVEL
    found = mp.estimate(problem, boundary, method).uptake
    assert found.mean[0] == pytest.approx(5 * LEVEL, rel=0.04)
    assert found.total[0] == pytest.approx(5 * LEVEL * DISC.sum() * GRID.voxel_ml, rel=0.04)


@pytest.mark.parametrize("contrast", [5.0, 0.1])
def test_registration_moves_the_mask_and_the_anatomy_onto_the_activity(contrast):
    shift = np.array([4.0, -3.0])
    anatomy = mp.Image(ellipsoid(GRID, CENTRE + shift, RADIUS), GRID)
    boundary, moved, found = mp.register_to_scan(scan(contrast), misplaced(shift, 3.0), anatomy)
    np.testing.assert_allclose(found, -shift, atol=0.7)
    np.testing.assert_allclose(boundary.shapes[0].centre, CENTRE, atol=0.7)
    np.testing.assert_allclose(
        GRID.to_world(ndimage.center_of_mass(np.asarray(moved.values))), CENTRE, atol=0.7
    )
    assert np.linalg.norm(boundary.rigid_factor[:2], axis=1).max() < 1.5


def test_registration_leaves_a_region_that_is_unseen_or_certain():
    boundary, _, shift = mp.register_to_scan(scan(1), misplaced(0, 2.0))
    assert np.linalg.norm(shift) < 0.5
    np.testing.assert_allclose(np.linalg.norm(boundary.rigid_factor[:2], axis=1), 2, rtol=0.1)
    assert not mp.register_to_scan(scan(5), misplaced(3.0, 0.0)).shift_mm.any()


def test_a_sweep_can_register_before_it_reconstructs():
    settings = {"boundary_sd": 0, "registration_sd": 5, "realisations": 4, "counts": 1e6}
    settings |= {"scanner": {"size": 32, "views": 24}, "phantom": {"size": 0.15}}
    (plain,) = mp.sweep(mp.Sweep(methods="osem", beta=0, **settings))
    registered, gtm = mp.sweep(mp.Sweep(methods=["osem", "gtm"], beta=0, registered=True, **settings))
    assert gtm["rmse"] < registered["rmse"] < plain["rmse"] / 1.5
