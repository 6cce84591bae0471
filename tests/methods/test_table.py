import numpy as np
import pytest

import margpl as mp
from tests.support import ellipsoid, relative_error, sphere

BOUNDARY = mp.Boundary.exact(sphere([10, 0], 20)).with_registration_error(2.0)


def noise_free(voxel, scale=1.0):
    geometry = mp.SpectGeometry.circular(40, round(160 / voxel), 1, voxel, 100.0)
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.02, 2.0))
    activity = ellipsoid(projector.grid, 0, 70.0) + 3 * ellipsoid(projector.grid, [10, 0], 20.0)
    return mp.Problem.of(projector.forward(scale * activity), projector)


def test_the_default_beta_needs_no_retuning_for_counts_or_voxel_size():
    usual, more, finer = (
        mp.estimate(p, BOUNDARY, "uniform") for p in (noise_free(4.0), noise_free(4.0, 10), noise_free(2.0))
    )
    assert relative_error(more.reconstruction.image / 10, usual.reconstruction.image) < 2e-3
    assert finer.uptake.plain_mean[0] == pytest.approx(usual.uptake.plain_mean[0], rel=0.02)


def test_relative_beta_is_beta_times_mean_activity_over_mean_sensitivity():
    found = mp.estimate(noise_free(4.0, 5), method="uniform", beta=0.1)
    true_mean_activity = 5 * (1 + 3 * (20 / 70) ** 2)
    assert found.diagnostics["beta_absolute"] == pytest.approx(0.1 * 40 / true_mean_activity, rel=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "plugin"}, "needs a region"),
        ({"method": "best"}, "no method 'best'"),
        ({"beta": -1}, "not negative"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(mp.InputError, match=message):
        mp.estimate(noise_free(4.0), **arguments)


def test_a_measured_scan_shows_two_striata(data):
    counts = np.asarray(mp.read_image(data / "niftyrec-striatal-spect/sinogram_01.nii.gz").values)
    counts = counts.transpose(2, 0, 1)[:, :, 66:90]
    geometry = mp.SpectGeometry.circular(120, 128, 24, 2.946, radius=140.0)
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.0163, 1.466))
    result = mp.estimate(mp.Problem.of(counts, projector)).reconstruction
    across = np.asarray(result.image)[:, :, 8:15].mean(axis=2).max(axis=1)
    left, right = across[:64].argmax(), 64 + across[64:].argmax()
    assert result.converged
    assert 20 < (right - left) * 2.946 < 60
    assert across[left:right].min() < 0.9 * min(across[left], across[right])
