import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.geometry.neighbours import neighbour_offsets
from tests.support import world_points


def test_a_linear_image_survives_resampling_from_an_oblique_grid():
    axes = Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix()
    source, target = (
        mp.Grid.centred((40, 44, 20), (1, 1, 3), axes=axes),
        mp.Grid.centred((5, 4, 3), 3.0, (2, 1, 0)),
    )
    slope = np.array([1.0, -2.0, 0.5])
    found = mp.resample(mp.Image(jnp.asarray(world_points(source) @ slope), source), target)
    np.testing.assert_allclose(found, world_points(target) @ slope, atol=1e-3)


def test_resampling_averages_fine_detail_and_is_zero_outside():
    fine = mp.Grid.centred((12, 12), 1.0)
    stripes = jnp.zeros((12, 12)).at[::3].set(3.0)
    found = mp.resample(mp.Image(stripes, fine), mp.Grid.centred((6, 4), 3.0))
    np.testing.assert_allclose(found[:, 1], [0, 1, 1, 1, 1, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("ndim", "diagonals", "neighbours"), [(2, False, 4), (2, True, 8), (3, False, 6), (3, True, 26)]
)
def test_each_pair_is_listed_once(ndim, diagonals, neighbours):
    offsets = np.array(neighbour_offsets(ndim, diagonals))
    assert len(np.unique(np.concatenate([offsets, -offsets]), axis=0)) == 2 * len(offsets) == neighbours


def test_a_flat_grid_is_refused():
    with pytest.raises(mp.InputError, match="voxel sizes"):
        mp.Grid.centred((3, 3, 3), (1, 0, 1))


def test_slices_at_different_heights_do_not_overlap():
    level, near, far = (mp.Grid.centred((9, 9), 4.0, (0, 0, z)) for z in (0, 3, 80))
    assert level.overlaps(near) and not level.overlaps(far)
