import jax
import numpy as np
import pytest
from scipy.stats import norm

import margpl as mp
from margpl.boundary.regions import fractions_and_distances, require_apart
from tests.support import world_points

GRID = mp.Grid.centred((56, 52, 14), (1.0, 1.0, 1.5), (5, -3, 40))
RING, TUBE = 16.0, 5.0


def into_torus(points):
    x, y, z = np.moveaxis(np.asarray(points) - GRID.centre, -1, 0)
    return TUBE - np.hypot(np.hypot(x, y) - RING, z)


TORUS = mp.Image(1.0 * (into_torus(world_points(GRID)) > 0), GRID)
on_outline = jax.jit(
    lambda boundary: (boundary.shapes[0].outline(), boundary.at(boundary.shapes[0].outline()))
)


def test_a_torus_keeps_its_surface_volume_and_stated_error():
    boundary = mp.mask_boundary(TORUS, sd=0.8)
    outline, level_set = on_outline(boundary)
    assert np.sqrt(np.mean(into_torus(outline) ** 2)) < 0.25
    sizes, area = mp.region_sizes(boundary, GRID), 4 * np.pi**2 * RING * TUBE
    np.testing.assert_allclose(sizes.volume_ml, TORUS.values.sum() * GRID.voxel_ml, rtol=1e-4)
    np.testing.assert_allclose(sizes.radial_sd_mm, 0.8, rtol=1e-3)
    np.testing.assert_allclose(
        sizes.volume_sd_ml, area * np.linalg.norm(level_set.loadings[0].mean(0)) / 1000, rtol=0.07
    )
    assert np.mean((mp.region_probability(boundary, GRID).values > 0.5) != TORUS.values) < 0.004


def test_coarse_voxels_hold_the_volume_of_a_thin_shape_as_it_swells_and_moves():
    coarse = mp.Grid.centred((16, 16, 8), 4.0, GRID.centre + 0.7)
    (shape,) = mp.mask_boundary(TORUS).shapes
    turn = np.array([[1, 0, 0], [0, 0.98, -0.199], [0, 0.199, 0.98]], "f4")
    tube = np.sqrt(TORUS.values.sum() * 1.5 / (2 * np.pi**2 * RING))
    for push in (-1.0, 0.0, 1.0):
        changed = shape.reshaped(np.full(32, push, "f4")).placed(shape.centre + 1, turn)
        fractions, _ = fractions_and_distances([changed], coarse.lattice)
        expected = 2 * np.pi**2 * RING * (tube + push) ** 2
        np.testing.assert_allclose([fractions.sum() * 64, changed.size()], expected, rtol=0.03)


def test_the_voxels_order_makes_no_difference():
    flipped = GRID.affine[:, [2, 0, 1, 3]] @ np.array(
        [[-1, 0, 0, 13], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    )
    other = mp.Image(TORUS.values.transpose(2, 0, 1)[::-1], mp.Grid.from_affine((14, 56, 52), flipped))
    first, second = (mp.region_probability(mp.mask_boundary(m), GRID).values for m in (TORUS, other))
    np.testing.assert_allclose(first, second, atol=0.05)


PLANE = mp.Grid.centred((60, 60), 1.0)
X, Y = np.moveaxis(world_points(PLANE), -1, 0)


def test_a_probability_map_gives_its_own_probabilities_back():
    given = norm.cdf((15 - np.hypot(X, Y)) / np.where(X > 0, 2.5, 1.0))
    found = mp.region_probability(mp.mask_boundary(mp.Image(given, PLANE), sd=0.0), PLANE).values
    assert np.abs(found - given)[np.abs(X) > 9].max() < 0.07


def halves(sd):
    return mp.mask_boundary(
        [mp.Image(1.0 * (np.hypot(X, Y / 1.2) < 20) * side, PLANE) for side in (X < 0, X > 0)], sd
    )


def test_regions_that_touch_move_together_and_their_weights_match_sampling():
    boundary, grid = halves(1.5).with_registration_error(1.0), mp.Grid.centred((20, 20), 3.0)
    left, right = boundary.at(np.array([[0.0, y] for y in range(-15, 16)])).loadings
    assert np.linalg.norm(left + right) < 0.4 * np.linalg.norm(left)
    sampled = mp.paper.monte_carlo_weights(jax.random.key(0), boundary, grid, samples=8000)
    np.testing.assert_allclose(mp.average_weights(boundary, grid).values, sampled.values, atol=0.1)


def test_the_order_of_masks_that_touch_changes_nothing():
    masks = [mp.Image(1.0 * (np.hypot(X, Y) < 20) * side, PLANE) for side in (X < 5, X > 5)]
    forwards, backwards = (mp.region_sizes(mp.mask_boundary(each), PLANE) for each in (masks, masks[::-1]))
    np.testing.assert_allclose(forwards, np.flip(backwards, axis=1), rtol=1e-5)


def test_thin_ridges_keep_their_share_of_a_masks_area():
    ridges = (Y > 0) & (Y < 20) & (np.floor(X) % 8 < 2)
    comb = (np.abs(X) < 24) & (((Y < 0) & (Y > -20)) | ridges)
    fractions, _ = fractions_and_distances(
        mp.mask_boundary(mp.Image(1.0 * comb, PLANE)).shapes, PLANE.lattice
    )
    assert float(fractions[0][Y > 2].sum()) == pytest.approx(comb[Y > 2].sum(), rel=0.05)


@pytest.mark.parametrize(("values", "message"), [(0 * X, "reach 0.5"), (X, "from 0 to 1")])
def test_an_image_that_is_no_membership_is_refused(values, message):
    with pytest.raises(mp.InputError, match=message):
        mp.mask_boundary(mp.Image(values, PLANE))


def test_one_voxel_is_a_region():
    sizes = mp.region_sizes(
        mp.mask_boundary(mp.Image(1.0 * (np.hypot(X - 0.5, Y - 0.5) < 0.1), PLANE)), PLANE
    )
    np.testing.assert_allclose(sizes.volume_ml, PLANE.voxel_ml, rtol=1e-4)
    assert np.isfinite(sizes.volume_sd_ml).all()


def test_the_mri_pulls_a_mask_onto_its_edges_and_noise_leaves_it_alone():
    noise = np.random.default_rng(0).normal(size=X.shape)
    drawn = mp.mask_boundary(mp.Image(1.0 * (np.hypot(X - 1.5, Y / 1.2) < 21), PLANE), sd=1.5)
    mri = norm.cdf(20 - np.hypot(X, Y / 1.2)) * np.where(Y > 0, 1, -1) + 0.15 * noise
    found, unmoved = (mp.snap_to_edges(drawn, mp.Image(values, PLANE)) for values in (mri, noise))
    assert found.sources == ("snap_to_edges",)
    x, y = found.shapes[0].outline().T
    assert np.sqrt(np.mean((np.hypot(x, y / 1.2) - 20) ** 2)) < 0.5
    (volume,), (sd,), (radial_sd,) = mp.region_sizes(found, PLANE)
    assert abs(volume - np.pi * 20 * 24 / 1000) < 2 * sd and radial_sd < 0.9
    assert mp.region_sizes(unmoved, PLANE).radial_sd_mm[0] > 1.3


def test_a_saved_boundary_of_masks_opens_whole(tmp_path):
    boundary = halves(1.0)
    mp.write_boundary(tmp_path / "boundary.json", boundary, PLANE)
    jax.tree.map(np.testing.assert_array_equal, mp.read_boundary(tmp_path / "boundary.json"), boundary)


def test_a_thin_rind_does_not_overlap_its_core():
    core, outer = np.hypot(X + 12, Y) < 8, (np.hypot(X + 12, Y) < 10) | (np.hypot(X - 11, Y) < 16)
    require_apart(mp.mask_boundary([mp.Image(1.0 * m, PLANE) for m in (core, outer & ~core)]), "ab")
    with pytest.raises(mp.InputError, match="'a' and 'b' overlap"):
        require_apart(mp.mask_boundary([mp.Image(1.0 * m, PLANE) for m in (core, outer)]), "ab")


def test_regions_far_apart_are_averaged_apart_with_the_same_result():
    discs = [mp.Image(1.0 * (np.hypot(X - x, Y) < 6), PLANE) for x in (-18, 18)]
    boundary, grid = mp.mask_boundary(discs).with_registration_error(1.0), mp.Grid.centred((20, 20), 3.0)
    together = jax.jit(lambda boundary: mp.average_weights(boundary, grid, diagonals=True))(boundary)
    np.testing.assert_allclose(
        mp.average_weights(boundary, grid, diagonals=True).values, together.values, atol=1e-3
    )
