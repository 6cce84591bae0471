import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from margpl.io.interfile.header import read_header
from margpl.io.interfile.sinograms import read_sinogram
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry

ORIGIN = (0.0, 0.0, 0.0)
SCANNER = dataclasses.replace(
    PetGeometry.cylindrical(9, 48, 90.0, 8.0, span=3, mashing=2, bins=21), first_angle=0.1, centre=ORIGIN
)
RING = dataclasses.replace(PetGeometry.cylindrical(1, 24, 150.0, 4.0, bins=61, bin_size=2.0), centre=ORIGIN)


def world(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def blob(grid, centre, sigma):
    values = np.exp(-0.5 * np.sum((world(grid) - centre) ** 2, axis=-1) / sigma**2)
    return mp.Image(values.astype("f4"), grid)


def blob_integrals(centre, sigma):
    """In mm, along SCANNER's lines, which are worked out here from its detectors."""
    angle = 0.1 + np.pi * np.arange(12)[:, None] / 12
    half_turn = np.pi / 2 - np.pi * np.arange(-10, 11) / 48
    planes = []
    for middle in range(-9, 10, 3):
        pairs = [(a, b) for a in range(9) for b in range(9) if abs(b - a - middle) <= 1]
        for total in sorted({a + b for a, b in pairs}):
            members = []
            for a, b in (pair for pair in pairs if sum(pair) == total):
                start, end = (
                    np.stack([90 * np.cos(at), 90 * np.sin(at), np.full(at.shape, 8.0 * (ring - 4))], -1)
                    for at, ring in [(angle - half_turn, a), (angle + half_turn, b)]
                )
                cross = np.cross(-np.array(centre) - start, end - start)
                distances = np.sum(cross**2, -1) / np.sum((end - start) ** 2, -1)
                members.append(np.sqrt(2 * np.pi) * sigma * np.exp(-0.5 * distances / sigma**2))
            planes.append(np.mean(members, axis=0))
    return np.stack(planes, -1)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def test_a_blob_projects_to_its_integrals_on_a_grid_in_any_voxel_order():
    order = np.array([[0, 0, 1], [0, -1, 0], [1, 0, 0]])
    grid = mp.Grid.centred((17, 40, 46), (4.0, 2.5, 2.0), (5.0, -3.0, 0.0), order)
    centre, efficiencies = (12.0, -9.0, 2.0), np.random.default_rng(0).uniform(0.5, 1, SCANNER.data_shape)
    # The map is tilted, and lies mostly beside the activity.
    tilt = np.array([[0.8, 0, -0.6], [0, 1, 0], [0.6, 0, 0.8]])
    mu = blob(mp.Grid.centred((40,) * 3, 2.0, (-20, 20, 0), tilt), (-20, 20, 0), 10.0)
    projector = pet_projector(
        dataclasses.replace(SCANNER, bin_size=3.0),
        mu=mp.Image(0.3 * mu.values, mu.grid),
        norm=efficiencies,
        blur=3.0,
        grid=grid,
    )
    wider = np.hypot(9, 3)
    expected = blob_integrals(centre, wider) * (9 / wider) ** 3 / 2.0
    expected *= efficiencies * np.exp(-0.03 * blob_integrals((-20, 20, 0), 10.0))
    # Interpolating between slices of 4 mm widens the blob by over 1%.
    assert error(projector.forward(blob(grid, centre, 9.0).values), expected) < 0.02


@pytest.mark.parametrize("rings", [1, 3])
def test_the_adjoint_is_the_transpose_of_a_matrix_with_no_negative_entry(rings):
    # The grid is off the axis, its corners leave the ring, and one view runs exactly along its rows.
    geometry = PetGeometry.cylindrical(rings, 16, 20.0, 6.0, bins=11).centred_on(mp.Grid.centred((1, 1), 1))
    grid = mp.Grid.centred((7, 6, 4)[: len(geometry.data_shape)], (5.0, 6.5, 4.0), (2.0, 1.0, 1.0))
    rng = np.random.default_rng(1)
    projector = pet_projector(geometry, mu=None, norm=rng.random(geometry.data_shape), blur=2.0, grid=grid)
    views = jnp.array([2, 0, 7, 2, 5])
    size = np.prod(grid.shape)
    matrix = jax.vmap(lambda image: projector.forward(image, views))(np.eye(size).reshape(-1, *grid.shape))
    matrix = np.asarray(matrix)
    assert matrix.min() == 0 < matrix.max()
    np.testing.assert_array_equal(matrix[:, 0], matrix[:, 3])
    data = rng.normal(size=matrix.shape[1:]).astype("f4")
    expected = matrix.reshape(size, -1).astype(float) @ data.ravel()
    np.testing.assert_allclose(projector.adjoint(data, views).ravel(), expected, atol=2e-5)


def test_the_blur_and_the_excess_add_up_to_the_width_of_a_point():
    grid = RING.grid(15, 4.0)
    projector = pet_projector(RING.refined(2), mu=None, blur=1.5, grid=grid)
    profiles = np.asarray(projector.forward(np.pad([[1.0]], 7)))
    variance = np.mean(profiles @ RING.refined(2).offsets ** 2 / profiles.sum(axis=1))
    # The voxel's own width stands in for that of a bin, here 1 mm.
    assert variance + 4**2 / 12 == pytest.approx(1.5**2 + 1 / 12 + 4**2 * projector.excess_blur[0], rel=0.04)


def test_tissue_attenuates_outside_the_image():
    grid, body = RING.grid(15, 4.0), mp.Grid.centred((50, 50), 2.0)
    mu = mp.Image(np.full(body.shape, 0.096), body)
    counts = pet_projector(RING, mu=mu, grid=grid).forward(np.ones(grid.shape))
    assert counts[0, 30] == pytest.approx(15 * np.exp(-0.96), rel=1e-4)
    assert counts[3, 30] == pytest.approx(15 * 2**0.5 * np.exp(-0.96 * 2**0.5), rel=1e-3)


@pytest.mark.parametrize("bins", [20, 21])
@pytest.mark.parametrize("bin_size", [None, 3.0])
def test_refined_bins_are_centred_on_the_whole_ones(bins, bin_size):
    geometry = PetGeometry.cylindrical(2, 96, 90.0, 8.0, mashing=2, bins=bins, bin_size=bin_size)
    fine = geometry.refined(2)
    np.testing.assert_allclose(fine.offsets.reshape(-1, 2).mean(axis=1), geometry.offsets, atol=2e-3)
    np.testing.assert_array_equal(fine.angles, geometry.angles)


@pytest.mark.parametrize(("name", "limit"), [("span3", 0.02), ("span1", 0.05)])
def test_it_agrees_with_stir(data, name, limit):
    counts, geometry = read_sinogram(read_header(data / "peer-pet" / f"{name}.hs"))
    image = mp.read_image(data / "peer-pet" / "pet_activity.hv")
    assert error(pet_projector(geometry, mu=None, grid=image.grid).forward(image.values), counts) < limit


def test_stirs_demonstration_reconstructs(data):
    scan = mp.read_projections(data / "stir-pet-smalllong" / "smalllong.hs")
    counts, geometry = scan.counts, scan.geometry
    projector = pet_projector(geometry, mu=None)
    image = mp.osem(counts, projector, 4, 8).image
    assert image.shape == (75, 75, 27)
    smooth = [ndimage.gaussian_filter(each, 1) for each in (projector.forward(image), counts)]
    assert error(*smooth) < 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": mp.Grid.centred((4, 4), 4.0)}, "image is 2D"),
        ({"grid": mp.Grid.centred((4,) * 3, 4.0, axes=[[1, 0, 0], [0, 0.8, -0.6], [0, 0.6, 0.8]])}, "tilted"),
        ({"grid": mp.Grid.centred((4,) * 3, 4.0, (0, 0, 500))}, "image lies outside"),
        (
            {"mu": mp.Image(np.full((4,) * 3, 0.1), mp.Grid.centred((4,) * 3, 4.0, (0, 0, 500)))},
            "map lies out",
        ),
        ({"norm": np.ones((3, 3))}, "efficiencies of shape"),
        ({"norm": np.full(SCANNER.data_shape, np.nan)}, "finite"),
        ({"blur": -1.0}, "0 or more"),
    ],
)
def test_a_model_that_cannot_be_right_is_refused(change, message):
    with pytest.raises(mp.InputError, match=message):
        pet_projector(SCANNER, **{"mu": None} | change)
