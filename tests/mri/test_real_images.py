"""Images that the paper's model does not describe, and the choice between it and the edges."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from experiments.validation.real_mri import agreement, distance_and_sd
from margpl.boundary.spline import even_directions
from margpl.mri.edge_fit.surface import Surface, log_radius_posterior, ray_directions
from margpl.mri.prior import ShapePrior
from tests.support import ellipsoid, sphere, world_points

GRID = mp.Grid.centred((48, 48), 1.0)
X, Y = np.moveaxis(world_points(GRID), -1, 0)
DISC = ellipsoid(GRID, 0, 14.0, blur=1.0)
CIRCLE = 14 * even_directions(40, 2)


def with_noise(clean, sd=0.03, correlation=0.0, seed=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=clean.shape), correlation)
    return mp.Image(clean + sd * noise / noise.std(), mp.Grid.centred(clean.shape, 1.0))


def errors_and_sds(boundary, points=CIRCLE):
    return tuple(map(np.asarray, distance_and_sd(boundary, points)))


def test_the_surface_follows_its_rays_and_is_least_sure_where_they_see_nothing():
    rays = ray_directions(2)
    truth, blind = np.log(10 + 2 * rays[:, 1] ** 2), rays[:, 0] > 0.7
    samples = np.tile(np.linspace(1.5, 3.2, 200), (len(rays), 1))
    likelihood = 0.05 + ~blind[:, None] * np.exp(-0.5 * ((samples - truth[:, None]) / 0.02) ** 2)
    mean, covariance = log_radius_posterior(Surface(np.zeros(2), np.full(64, 10.0)), samples, likelihood)
    sds = np.sqrt(np.diag(covariance))
    assert np.abs(mean - truth)[~blind].max() < 0.02
    assert np.all(np.abs(mean - truth) < 2 * sds) and sds[0] > 3 * sds[32]


@pytest.mark.parametrize("correlation", [0, 1])
def test_an_edge_that_changes_sign_and_vanishes_is_found_and_is_wide_where_it_is_missing(correlation):
    outside = np.where(np.abs(np.arctan2(Y, X)) < 0.7, 1, np.where(Y > 0, 2, 0.5))
    errors, sds = errors_and_sds(
        mp.fit_boundary(with_noise(DISC + (1 - DISC) * outside, correlation=correlation), (-4, 5))
    )
    assert np.abs(errors[CIRCLE[:, 0] < 7]).max() < 0.7
    assert np.all(np.abs(errors) < 2 * sds) and sds[0] > 1.4 * sds[CIRCLE[:, 0] < 0].mean()


def test_a_stronger_edge_beyond_does_not_capture_the_boundary():
    skin = ndimage.gaussian_filter(1.0 * (X < 18), 1)
    errors, _ = errors_and_sds(mp.fit_boundary(with_noise((4 - DISC) * skin, correlation=1), (5, 0)))
    assert np.abs(errors).max() < 0.7


def test_a_graded_edge_is_as_uncertain_as_it_is_wide():
    sharp, graded = (
        errors_and_sds(mp.fit_boundary(with_noise(ellipsoid(GRID, 0, 14.0, blur), 0.01, 1.5), (0, 0)))[1]
        for blur in (1.0, 2.0)
    )
    assert sharp.mean() == pytest.approx(1, rel=0.25) and graded.mean() > 1.4 * sharp.mean()


def test_the_papers_own_model_gives_the_inverse_information():
    image = with_noise(DISC, 0.2)
    band = mp.paper.band_around(image, sphere([0, 0], 14))
    information = mp.paper.observed_information(mp.paper.fit_model(band, jnp.full(12, 14.0)), band)
    bound = mp.paper.cramer_rao_bound(information, CIRCLE / 14)
    np.testing.assert_allclose(errors_and_sds(mp.fit_boundary(image, (3, 1)))[1], bound, rtol=0.05)


def test_a_lobed_region_gets_more_knots_and_too_few_make_it_less_sure():
    def radius(angle):
        return 14 + 0.8 * np.cos(7 * angle)

    image = with_noise(
        ndimage.gaussian_filter(np.clip(radius(np.arctan2(Y, X)) - np.hypot(X, Y) + 0.5, 0, 1), 1), 0.1
    )
    edge = CIRCLE / 14 * radius(np.arctan2(*CIRCLE.T[::-1]))[:, None]
    chosen, few = (mp.fit_boundary(image, (0, 0), knots=knots) for knots in (None, 12))
    assert len(chosen.shape_factor(0)) > 12
    for boundary, most in [(chosen, 0.2), (few, 0.7)]:
        errors, sds = errors_and_sds(boundary, edge)
        assert errors.std() < most and errors.std() < 1.6 * sds.mean() < 2 * most


def test_a_prior_is_combined_with_the_edges():
    image, prior = with_noise(DISC, correlation=1), ShapePrior(jnp.full(12, 15.0), 100 * jnp.eye(12))
    errors, sds = errors_and_sds(mp.fit_boundary(image, (0, 0), prior=prior))
    assert errors.mean() == pytest.approx(1, abs=0.1) and sds.max() < 0.1


def test_a_region_cut_by_the_border_is_less_sure_there_or_refused():
    cut, centre = ellipsoid(GRID, (13, 0), 14.0, blur=1.0), np.array([13, 0])
    errors, sds = errors_and_sds(mp.fit_boundary(with_noise(cut), (10, 0), knots=12), CIRCLE + centre)
    assert np.all(np.abs(errors) < 2.5 * sds) and sds[0] > 1.4 * sds[20]
    with pytest.raises(mp.InputError, match="image's border"):
        mp.fit_boundary(with_noise(cut, correlation=1), (10, 0))


@pytest.mark.parametrize("correlation", [0, 1])
def test_a_region_of_a_few_voxels_is_found_or_refused(correlation):
    image = with_noise(ellipsoid(GRID, 0, 3.0, blur=0.5), correlation=correlation)
    errors, sds = errors_and_sds(mp.fit_boundary(image, (0, 0)), CIRCLE * 3 / 14)
    assert np.abs(errors).max() < 0.4 and sds.max() < 1
    with pytest.raises(mp.InputError, match="no closed edge"):
        mp.fit_boundary(with_noise(ellipsoid(GRID, 0.5, 0.6), correlation=1), (0.5, 0.5))


@pytest.mark.parametrize("correlation", [1, 2])
@pytest.mark.parametrize("clean", [0 * X, 1.0 * (X > 6), 1.0 * (np.abs(X) < 6)])
def test_texture_a_half_plane_and_a_stripe_are_refused(clean, correlation):
    with pytest.raises(mp.InputError, match="no closed edge"):
        mp.fit_boundary(with_noise(clean, correlation=correlation), (0, 0))


def test_a_tumour_is_the_same_in_any_voxel_order_and_grey_scale():
    grid = mp.Grid.centred((56, 52, 16), (1, 1, 4))
    tumour, (x, y, z) = ellipsoid(grid, 0, (13, 16, 20), 1.0, 2), np.moveaxis(world_points(grid), -1, 0)
    around = ndimage.gaussian_filter(np.where(x + z / 2 > 0, 1, 0.3) * (y < 20), 0.7)
    shaded = (0.4 * tumour + (1 - tumour) * around) * (1 + x / 150)
    image, mask = mp.Image(with_noise(shaded, 0.02, (1, 1, 0)).values, grid), tumour > 0.5
    order = np.array([[0, 1, 0, 0], [0, 0, -1, mask.shape[1] - 1], [1, 0, 0, 0], [0, 0, 0, 1]])
    values = 3 - 1e-4 * image.values[:, ::-1].transpose(2, 0, 1)
    stored = mp.Image(values, mp.Grid.from_affine(values.shape, image.grid.affine @ order))
    first, second = (
        agreement(mp.fit_boundary(each, (3, -2, 2)), image.grid, mask, np.random.default_rng(0))
        for each in (image, stored)
    )
    assert first == pytest.approx(second, abs=0.02)
    assert first["dice"] > 0.88 and abs(first["volume_z"]) < 2 and first["band_coverage"] > 0.9
