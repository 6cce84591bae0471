import numpy as np
import pytest

import margpl as mp
from tests.support import ellipsoid, sphere


@pytest.mark.parametrize("ndim", [2, 3])
def test_a_perfect_image_gives_the_true_means_of_two_close_regions(ndim):
    grid = mp.Grid.centred((30, 20, 16)[:ndim], 4.0)
    hot, cold = np.array([-15.0, 1, 0])[:ndim], np.array([16.0, 0, 1])[:ndim]
    image = 2 + 8 * ellipsoid(grid, hot, 17.0, fineness=8) - 1.5 * ellipsoid(grid, cold, 11.0, fineness=8)
    uptake = mp.regional_uptake(mp.Image(image, grid), mp.Boundary.exact(sphere(hot, 17), sphere(cold, 11)))
    volumes = np.array([17.0, 11]) ** ndim * np.pi * (4 if ndim == 2 else 4 / 3) / 1000
    np.testing.assert_allclose(uptake.mean, [10, 0.5], atol=0.04)
    np.testing.assert_allclose(uptake.volume_ml, volumes, rtol=1e-4)
    np.testing.assert_allclose(uptake.total, uptake.mean * volumes, rtol=1e-4)
    assert uptake.plain_mean[0] < 9.6


def test_the_share_of_a_region_that_the_image_holds():
    image = mp.Image(np.ones((10, 20)), mp.Grid.centred((10, 20), 4.0))
    uptake = mp.regional_uptake(image, mp.Boundary.exact(sphere([14, 0], 12)))
    assert uptake.share_in_field[0] == pytest.approx(2 / 3 + 3**0.5 / (4 * np.pi), abs=0.01)
    assert uptake.mean[0] == pytest.approx(1, abs=1e-4)


def test_a_region_outside_the_image_is_refused():
    with pytest.raises(mp.InputError, match="do not overlap"):
        mp.regional_uptake(
            mp.Image(np.ones((9, 9)), mp.Grid.centred((9, 9), 4.0)), mp.Boundary.exact(sphere([90, 0], 9))
        )
