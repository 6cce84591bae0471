"""Each fit is one function, says that it ran, and compiles nothing for the next patient."""

import jax
import numpy as np
import pytest
import threadpoolctl
from scipy import ndimage
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.mri.edge_fit import outline
from margpl.mri.spline_fit import band
from tests.support import ellipsoid, world_points

GRID = mp.Grid.centred((48, 48), 1.0)
X, Y = np.moveaxis(world_points(GRID), -1, 0)
DISC = ellipsoid(GRID, 0, 14.0, blur=1.0)
LOBED = ndimage.gaussian_filter(np.clip(14.5 + 0.8 * np.cos(7 * np.arctan2(Y, X)) - np.hypot(X, Y), 0, 1), 1)


def noisy(clean, sd, correlation=0.0, grid=GRID):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=clean.shape), correlation)
    return mp.Image(clean + sd * noise / noise.std(), grid)


def assert_same(found, expected):
    """To the optimizer's tolerance, which is 0.02 standard errors."""
    sd = np.linalg.norm(expected.shape_factor(0), axis=1).mean()
    assert found.sources == expected.sources
    for one, other in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=min(0.02 * sd, 0.005))


def test_the_papers_fit_is_the_same_under_jit_vmap_and_neither():
    # Plain, too lobed for the knots, shaded, and not of the paper's model at all.
    images = [
        noisy(DISC, 0.2),
        noisy(LOBED, 0.1),
        noisy((1 - DISC) * (1 + X / 35), 0.02),
        noisy(DISC, 0.1, 1),
    ]
    seeds = np.array([[2.0, 1], [0.5, -0.5], [-3, 4], [0, 0]])
    plain = [mp.fit_spline(image, seed) for image, seed in zip(images, seeds, strict=True)]
    assert {(each.sources, each.shapes[0].knots) for each in plain} == {(("fit_spline",), 12)}
    assert_same(jax.jit(mp.fit_spline)(images[0], seeds[0]), plain[0])
    batch = jax.jit(jax.vmap(mp.fit_spline))(
        mp.Image(np.stack([each.values for each in images]), GRID), seeds
    )
    for index, expected in enumerate(plain):
        assert_same(jax.tree.map(lambda leaf, index=index: np.asarray(leaf)[index], batch), expected)


@pytest.mark.parametrize("most", [band.MOST_VOXELS, band.BATCH])
def test_a_band_has_the_same_voxels_under_jit_even_if_they_are_a_sample(monkeypatch, most):
    monkeypatch.setattr(band, "MOST_VOXELS", most)
    numbered = mp.Image(np.arange(100.0 * 90).reshape(100, 90), mp.Grid.centred((100, 90), 1.0))
    steep = mp.Spline(np.array([1.3, -0.4]), 27 + 15 * (-1.0) ** np.arange(12))
    plain, traced = (
        np.sort(np.asarray(voxels.values)[np.asarray(voxels.used) > 0])
        for voxels in (
            mp.paper.band_around(numbered, steep).batches,
            jax.jit(lambda *arguments: mp.paper.band_around(*arguments))(numbered, steep).batches,
        )
    )
    np.testing.assert_array_equal(plain, traced)
    assert (len(plain) == most) == (most == band.BATCH)


@pytest.mark.parametrize(
    ("image", "knots", "fit"),
    [
        (noisy(DISC, 0.2), None, mp.fit_spline),
        (noisy(LOBED, 0.1), 12, mp.fit_spline),
        (noisy(DISC, 0.03, 1), None, mp.fit_edges),
    ],
)
def test_the_choice_gives_one_of_the_two_fits_and_says_which(image, knots, fit):
    chosen = mp.fit_boundary(image, (2, 1), knots=knots)
    assert chosen.sources == (fit.__name__,)
    jax.tree.map(np.testing.assert_array_equal, chosen, fit(image, (2, 1), knots=knots))


def test_each_region_has_its_own_source():
    values = np.concatenate([noisy(DISC, 0.1).values, noisy(DISC, 0.03, 1).values])
    image, seeds = mp.Image(values, mp.Grid.centred(values.shape, 1.0)), [(-24, 0), (24, 0)]
    assert mp.fit_boundary(image, seeds).sources == ("fit_spline", "fit_edges")
    assert mp.fit_edges(image, seeds).sources == ("fit_edges", "fit_edges")


@pytest.mark.parametrize("fit", [mp.fit_boundary, mp.fit_edges])
def test_fits_that_look_at_the_values_refuse_to_be_traced(fit):
    image = noisy(DISC, 0.2)
    for transformed in (
        lambda: jax.jit(fit)(image, (0.0, 0.0)),
        lambda: jax.vmap(lambda seed: fit(image, seed))(np.zeros((3, 2))),
        jax.jit(lambda: fit(image, (0, 0))),
    ):
        with pytest.raises(mp.InputError, match="fit_spline"):
            transformed()


@pytest.mark.parametrize(
    ("ndim", "correlation", "estimator", "source"),
    [(2, 0, "canny", "fit_spline"), (3, 0, "spline", "fit_spline"), (2, 1, "canny", "fit_edges")],
)
def test_nothing_compiles_for_the_next_patient(compilations, ndim, correlation, estimator, source):
    def fit(shape, spacing, turn, centre, radius, largest_radius):
        axes = Rotation.from_rotvec([0, 0, turn]).as_matrix()
        grid = mp.Grid.centred(shape[:ndim], spacing, centre, axes)
        image = noisy(ellipsoid(grid, centre[:ndim], radius, 1.0, 2), 0.1, correlation, grid)
        seed = np.add(centre[:ndim], radius / 5)
        return mp.fit_boundary(image, seed, estimator=estimator, largest_radius=largest_radius)

    first = fit((28, 28, 24), 1.0, 0.0, (0, 0, 0), 6.0, 70)
    compilations.clear()
    shape, radius = {2: ((90, 81), 28.0), 3: ((37, 40, 26), 14.0)}[ndim]
    second = fit(shape, (1.2, 1.1, 1.6), 0.5, (80, -31, 12), radius, 55.0)
    assert not compilations
    assert first.sources == second.sources == (source,)


def test_a_fit_keeps_blas_to_one_thread_and_then_lets_it_go(monkeypatch):
    blas, seen = threadpoolctl.ThreadpoolController().select(user_api="blas"), set()
    if not blas.info():
        pytest.skip("this BLAS has no threads to limit")
    posterior = outline.log_radius_posterior

    def watched(*arguments):
        seen.update(library["num_threads"] for library in blas.info())
        return posterior(*arguments)

    monkeypatch.setattr(outline, "log_radius_posterior", watched)
    with blas.limit(limits=2):
        mp.fit_edges(noisy(DISC, 0.03, 1), (0, 0))
        assert seen == {1} and {library["num_threads"] for library in blas.info()} == {2}
