import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.projectors.collimator import blur_matrices, gaussian_mixture
from margpl.projectors.matrix import as_matrix
from tests.support import dense_matrix, ellipsoid, relative_error, world_points

SHARP = mp.Collimator(0, 0)


def odd_projector(rows):
    rng = np.random.default_rng(rows)
    geometry = mp.SpectGeometry((0.0, np.pi / 4, 1.9, np.pi, 4.4), rng.uniform(15, 30, 5), 7, rows, 4.0, 3.0)
    mu = mp.Image(jnp.asarray(rng.uniform(0, 0.3, geometry.grid().shape)), geometry.grid())
    return mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0.05, 1.0), width=9)


@pytest.mark.parametrize("rows", [1, 3])
def test_the_adjoint_is_the_dense_transpose(rows):
    projector = odd_projector(rows)
    matrix = dense_matrix(projector)
    units = np.eye(len(matrix)).reshape(-1, *projector.data_shape)
    np.testing.assert_allclose([np.ravel(projector.adjoint(unit)) for unit in units], matrix, atol=1e-6)
    assert matrix.min() >= 0 and matrix.max() > 0.05


@pytest.mark.parametrize("tabulate", [False, True])
def test_subsets_are_rows_of_the_whole(tabulate):
    whole, views = odd_projector(3), jnp.array([3, 0])
    projector = as_matrix(whole) if tabulate else whole
    image = np.random.default_rng(0).uniform(size=whole.grid.shape)
    data = whole.forward(image)
    np.testing.assert_allclose(projector.forward(image, views), data[views], rtol=1e-5)
    expected = whole.adjoint(jnp.zeros_like(data).at[views].set(data[views]))
    np.testing.assert_allclose(projector.adjoint(data[views], views), expected, rtol=1e-5)


def test_the_projector_can_be_built_and_differentiated_under_jit():
    geometry = mp.SpectGeometry.circular(4, 8, 1, 10.0, 60.0)

    def total(level):
        mu = mp.Image(jnp.full((8, 8), level), geometry.grid())
        return mp.spect_projector(geometry, mu=mu, collimator=SHARP).forward(jnp.ones((8, 8))).sum()

    paths = np.arange(8) + 0.5
    np.testing.assert_allclose(
        jax.jit(jax.grad(total))(0.1), -32 * np.sum(paths * np.exp(-0.1 * paths)), rtol=2e-3
    )


def test_a_point_gives_one_count_at_the_right_place_with_the_right_blur():
    angles = np.radians([0, 30, 45, 90, 200])
    geometry = mp.SpectGeometry(angles, [150, 120, 200, 150, 170], 41, 21, 2.0, 3.0)
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.03, 2.0))
    data = np.asarray(projector.forward(jnp.zeros((41, 41, 21)).at[24, 17, 10].set(1)))
    x, y, bins, rows = 8.0, -6.0, 2.0 * (np.arange(41) - 20), 3.0 * (np.arange(21) - 10)
    sigma = 0.03 * (geometry.radii + x * np.sin(angles) + y * np.cos(angles)) + 2.0
    np.testing.assert_allclose(data.sum(axis=(1, 2)), 1, atol=1e-3)
    np.testing.assert_allclose(data.sum(axis=2) @ bins, x * np.cos(angles) - y * np.sin(angles), atol=0.2)
    np.testing.assert_allclose(np.sqrt(data.sum(axis=1) @ rows**2), sigma, rtol=0.005)


def test_an_attenuating_disc_has_its_analytic_projections():
    geometry = mp.SpectGeometry.circular(8, 64, 1, 2.0, 100.0)
    disc = ellipsoid(geometry.grid(), 0, 50.0)
    projector = mp.spect_projector(geometry, mu=mp.Image(0.15 * disc, geometry.grid()), collimator=SHARP)
    chords = 2 * np.sqrt(50**2 - (2.0 * (np.arange(12, 52) - 31.5)) ** 2)
    expected = np.tile((1 - np.exp(-0.015 * chords)) / 0.015 / 2, (8, 1))
    np.testing.assert_allclose(projector.forward(disc)[:, 12:52], expected, rtol=0.01)


def test_tissue_outside_the_grid_attenuates_on_its_own_side():
    geometry = dataclasses.replace(mp.SpectGeometry.circular(4, 9, 1, 4.0, 100.0), centre=(0.0, 0.0, 0.0))
    wide = mp.Grid.centred((31, 31), 4.0)
    in_front = mp.Image(0.2 * (world_points(wide)[..., 1] > 30), wide)  # 32 mm of it, anterior.
    data = mp.spect_projector(geometry, mu=in_front, collimator=SHARP).forward(
        jnp.zeros((9, 9)).at[4, 4].set(1)
    )
    np.testing.assert_allclose(data.sum(axis=1), [np.exp(-0.02 * 32), 1, 1, 1], rtol=1e-3)


@pytest.mark.parametrize("tolerance", [0.01, 0.001])
def test_the_blur_keeps_its_tolerance(tolerance):
    sigmas = np.linspace(1, 6, 200)
    widths, shares = gaussian_mixture(mp.Collimator(1.0, 1.0), sigmas[None] - 1, 1.0, tolerance)
    mixed = shares[0].T @ np.asarray(blur_matrices(widths, 81))[:, 40]
    exact = np.exp(-0.5 * (np.arange(-40, 41) / sigmas[:, None]) ** 2) / sigmas[:, None] / np.sqrt(2 * np.pi)
    assert tolerance / 3 < np.abs(mixed - exact).sum(axis=1).max() < 1.05 * tolerance


@pytest.mark.parametrize(
    ("level", "message"), [(0.015, "per cm"), (150.0, "per cm"), (-1000.0, "Hounsfield")]
)
def test_attenuation_in_other_units_is_refused(level, message):
    geometry = mp.SpectGeometry.circular(4, 9, 1, 4.0, 100.0)
    with pytest.raises(mp.InputError, match=message):
        mp.spect_projector(geometry, mu=mp.Image(np.full((9, 9), level), geometry.grid()), collimator=SHARP)


def test_the_python_route_matches_a_peer(data):
    folder = data / "peer-spect"
    scan, mu = mp.read_projections(folder / "stir.hs"), mp.read_image(folder / "mu.hv")
    projector = mp.spect_projector(scan.geometry, mu=mu, collimator=mp.Collimator(0.0163, 1.466))
    assert (
        relative_error(projector.forward(mp.read_image(folder / "activity.hv").values), scan.counts) < 0.015
    )


def test_attenuation_that_is_computed_at_each_use_is_the_same():
    geometry = mp.SpectGeometry.circular(5, 10, 3, 4.0, 40.0)
    image, mu = np.random.default_rng(0).uniform(0.1, 0.2, (2, 10, 10, 3))
    physics = {"mu": mp.Image(mu, geometry.grid()), "collimator": mp.Collimator(0.02, 1.0)}
    stored, computed = (mp.spect_projector(geometry, **physics, memory=memory) for memory in (None, 0))
    assert computed.transmission.per_step.size < stored.transmission.table.size / 5
    np.testing.assert_allclose(computed.forward(image), stored.forward(image), rtol=1e-5)
    assert mp.adjoint_mismatch(computed) < 1e-5
