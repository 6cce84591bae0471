import dataclasses

import numpy as np
import pytest

import margpl as mp

BLUR = mp.Collimator(0.0163, 1.466)


def patient(rows, middle=(30.0, -18.0), source=0.0):
    """A body off the axis, and a source in the air beside it."""
    circle = mp.SpectGeometry.circular(12, 48, rows, 6.0, 200.0)
    geometry = dataclasses.replace(circle, radii=170 + 20 * np.cos(2 * np.array(circle.angles)))
    points = np.asarray(geometry.grid().points())[..., :2]
    body = np.linalg.norm((points - middle) / (70, 50), axis=-1) < 1
    activity = body * np.random.default_rng(0).uniform(5, 15, body.shape)
    activity[44, 22] += source
    mu = mp.Image(0.15 * body + 0.001, geometry.grid())
    counts = mp.spect_projector(geometry, mu=mu, collimator=BLUR).forward(activity)
    return mp.Scan(counts, geometry), mu, mp.Image(activity, geometry.grid())


@pytest.mark.parametrize("rows", [1, 5])
def test_the_model_of_the_body_alone_gives_the_counts_of_the_whole_field(rows):
    scan, mu, activity = patient(rows)
    grid = mp.body_grid(scan, mu, BLUR)
    projector = mp.scan_projector(scan, mu=mu, blur=BLUR, grid=grid)
    assert projector.grid.shape[:2] == (36, 36) and mp.adjoint_mismatch(projector) < 1e-4
    counts = projector.forward(mp.resample(activity, grid))
    # The two blend different Gaussians, each to 1% of a kernel.
    np.testing.assert_allclose(counts, scan.counts, atol=0.005 * float(scan.counts.max()))


def test_counts_that_the_body_cannot_give_keep_the_whole_field():
    scan, mu, _ = patient(1, source=300.0)
    assert mp.body_grid(scan, mu, BLUR) is None
    scan, mu, _ = patient(1)
    scattered = dataclasses.replace(scan, counts=scan.counts + 20)
    assert mp.body_grid(scattered, mu, BLUR) is None
    assert mp.body_grid(scattered, mu, BLUR, additive=18.0) == mp.body_grid(scan, mu, BLUR)
    assert mp.body_grid(scan, None, BLUR) is None


def test_a_grid_between_the_bins_is_refused():
    scan, mu, _ = patient(1)
    with pytest.raises(mp.InputError, match="square part"):
        mp.scan_projector(scan, mu=mu, blur=BLUR, grid=mp.Grid.centred((20, 20), 5.0))


def test_a_scan_keeps_its_scatter_whichever_way_it_is_reconstructed():
    scan, mu, _ = patient(1)
    scan = dataclasses.replace(scan, counts=scan.counts + 20, scatter=np.full(scan.counts.shape, 20.0))
    projector = mp.scan_projector(scan, mu=mu, blur=BLUR)
    stated, left_out, none = (
        mp.osem(scan.counts, projector, 2, 3, **additive).image
        for additive in ({"additive": scan.scatter}, {}, {"additive": 0.0})
    )
    np.testing.assert_array_equal(left_out, stated)
    assert none.sum() > 1.2 * stated.sum()
    np.testing.assert_array_equal(mp.Problem.of(scan.counts, projector).additive, scan.scatter)
