"""Valid but awkward scans give the right answer, say that they did not converge, or name what is wrong."""

import numpy as np
import pytest

import margpl as mp
from margpl.projectors.matrix import as_matrix
from margpl.reports.tables import uptake_rows
from tests.support import ellipsoid, sphere

GEOMETRY, CENTRE = mp.SpectGeometry.circular(24, 24, 1, 5.0, 80.0), np.array([12.0, 8])
GRID = GEOMETRY.grid()
BODY, LESION = ellipsoid(GRID, 0, np.array([52.0, 46])), ellipsoid(GRID, CENTRE, 15.0)
FAIRLY_SURE = 0.2 * np.eye(12)
ACTIVITY = 10 * BODY + 30 * LESION


def model(**options):
    mu = mp.Image(0.15 * BODY, GRID)
    return mp.spect_projector(GEOMETRY, mu=mu, collimator=mp.Collimator(0.02, 1.5), **options)


def anatomy(centre=CENTRE, radius=15, covariance=FAIRLY_SURE):
    return mp.Boundary.gaussian(sphere(centre, radius), covariance).with_registration_error(2.0)


def counts_of(activity, scale=5.0):
    return np.random.default_rng(0).poisson(scale * np.asarray(model().forward(activity), float))


def measured(counts, scale=5.0, boundary=None, **options):
    found = mp.estimate(mp.Problem.of(counts, model()), boundary or anatomy(), **options).scaled(1 / scale)
    assert np.isfinite(found.reconstruction.image).all() and found.reconstruction.image.min() >= 0
    return found, uptake_rows(found, ["1"])[0]


def beyond_the_field():
    wide = model(width=40)
    return counts_of(ACTIVITY) + np.round(500 * wide.forward(ellipsoid(wide.grid, [-68, 0], 8.0)))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        pytest.param(lambda: counts_of(ACTIVITY, 0.05), {"scale": 0.05}, id="few counts"),
        pytest.param(lambda: counts_of(ACTIVITY, 1e9), {"scale": 1e9}, id="very many counts"),
        pytest.param(lambda: counts_of(40 * LESION), {}, id="no background"),
        pytest.param(
            lambda: counts_of(ACTIVITY + 200 * ellipsoid(GRID, [-50, -45], 7.0)), {}, id="outside mu"
        ),
        pytest.param(lambda: counts_of(ACTIVITY), {"beta": 3.0}, id="stiff"),
        pytest.param(
            lambda: counts_of(ACTIVITY), {"boundary": anatomy(covariance=np.ones((12, 12)))}, id="rank 1"
        ),
        pytest.param(
            lambda: counts_of(ACTIVITY), {"boundary": anatomy(covariance=1e4 * np.eye(12))}, id="vague"
        ),
    ],
)
def test_the_interval_holds_the_truth(make, options):
    found, row = measured(make(), **options)
    assert found.reconstruction.converged and 32 < row["mean_low"] < 40 < row["mean_high"] < 48


def test_a_source_beyond_the_field_costs_the_interval_but_not_the_estimate():
    found, row = measured(beyond_the_field())
    assert found.reconstruction.converged and "--width" in row["note"] and row["mean_low"] is None
    _, low, high, _ = found.uncertainty._replace(withheld=None).mean(0)
    assert 32 < low < 40 < high < 48


def test_empty_views_are_taken_as_not_measured():
    counts = counts_of(ACTIVITY) * (np.arange(24) // 4 != 1)[:, None]
    assert measured(counts, method="osem")[1]["mean"] == pytest.approx(
        measured(counts_of(ACTIVITY), method="osem")[1]["mean"], rel=0.03
    )


def test_empty_rows_do_not_drain_their_neighbours():
    geometry = mp.SpectGeometry.circular(8, 8, 12, 5.0, 80.0)
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.05, 2.0))
    counts = np.asarray(projector.forward(np.full((8, 8, 12), 50.0))) * (np.arange(12) < 8)
    image = mp.estimate(mp.Problem.of(counts, projector), method="osem").reconstruction.image
    np.testing.assert_allclose(image[..., 7], 50, rtol=0.02)


def test_a_handful_of_counts_gives_no_interval_and_none_gives_a_message():
    assert "fewer than 50 counts" in measured(counts_of(ACTIVITY, 5e-4))[1]["note"]
    with pytest.raises(mp.InputError, match="no counts"):
        measured(np.zeros(GEOMETRY.data_shape))


def test_the_extremes_of_beta():
    counts = counts_of(ACTIVITY)
    stiff, _ = measured(counts, method="uniform", beta=1e6)
    assert stiff.reconstruction.converged
    flat = counts.sum() / 5 / model().forward(np.ones(GRID.shape)).sum()
    np.testing.assert_allclose(stiff.reconstruction.image[1:-1], flat, rtol=0.01)
    free, row = measured(counts, method="uniform", beta=0.0)
    assert not free.reconstruction.converged and row["mean"] == pytest.approx(40, rel=0.05)
    for beta in (0.0, 1e6):
        with pytest.raises(mp.InputError, match="β above 0 and at most 100"):
            measured(counts, beta=beta)


@pytest.mark.parametrize(
    ("boundary", "message"),
    [(anatomy(radius=1.5), "less than a voxel"), (anatomy([70, 0]), "do not overlap")],
)
def test_a_region_that_cannot_be_measured_is_refused(boundary, message):
    with pytest.raises(mp.InputError, match=message):
        measured(counts_of(ACTIVITY), boundary=boundary)


def test_a_region_that_the_field_cuts_is_measured_where_it_is_seen():
    centre = np.array([54.0, 0])
    row = measured(
        counts_of(10 * BODY + 40 * ellipsoid(GRID, centre, 15.0) * (1 - BODY / 4)), boundary=anatomy(centre)
    )[1]
    assert "sees only" in row["note"] and row["mean"] == pytest.approx(40, rel=0.15)


def test_a_list_of_events_gives_what_their_histogram_does():
    counts, matrix = counts_of(ACTIVITY, 0.1), np.asarray(as_matrix(model()).matrix).reshape(24 * 24, -1)
    lines = np.random.default_rng(0).permutation(np.repeat(np.arange(counts.size), counts.ravel()))
    events = mp.list_mode_scan(
        lambda image, some: (matrix @ image.ravel())[lines[some]],
        lambda values, some: np.bincount(lines[some], values, counts.size) @ matrix,
        mp.Image(matrix.sum(axis=0).reshape(GRID.shape), GRID),
        len(lines),
    )
    histogram = counts, mp.matrix_projector(matrix, GRID, counts.shape)
    listed, binned = (mp.estimate(mp.Problem.of(*scan), anatomy()) for scan in (events, histogram))
    assert listed.reconstruction.converged
    (mean, low, high, _), expected = listed.uncertainty.mean(0), binned.uncertainty.mean(0)
    np.testing.assert_allclose(mean, expected.value, rtol=0.01)
    np.testing.assert_allclose(high - low, expected.high - expected.low, rtol=0.15)


def test_planes_beyond_a_short_pet_source_are_measured_zeros():
    geometry = mp.PetGeometry.cylindrical(3, 16, 40.0, 6.0, bins=6)
    projector = mp.pet_projector(geometry, mu=None)
    counts = np.full(geometry.data_shape, 50) * (np.arange(geometry.planes) % 2)
    assert not mp.Problem.of(counts, projector).left_out


def test_a_mask_that_its_file_cuts_gets_no_interval(tmp_path):
    fine = GRID.refined(4)
    whole = ellipsoid(fine, CENTRE, 15.0) > 0.5
    for columns, is_cut in [(96, False), (42, True)]:
        mp.write_image(tmp_path / "mask.nii", mp.Image(whole[:columns], fine.window((0, 0), (columns, 96))))
        boundary = mp.mask_boundary(list(mp.read_masks(tmp_path / "mask.nii").values()))
        row = measured(counts_of(ACTIVITY), boundary=boundary.with_registration_error(2.0))[1]
        assert (row["mean_low"] is None) == ("edge of its file" in row.get("note", "")) == is_cut


def test_a_misfit_withholds_the_interval_and_names_its_cause():
    found, row = measured(counts_of(ACTIVITY) * np.where(np.arange(24) < 12, 1, 0.6)[:, None])
    assert "heads' sensitivity" in row["note"] and np.isnan(found.uncertainty.total(0).high)
