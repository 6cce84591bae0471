import numpy as np
import pytest

import margpl as mp
from tests.support import ellipsoid, relative_error


def study(voxel=4.0, scale=1.0, noisy=False):
    geometry = mp.SpectGeometry.circular(40, round(160 / voxel), 1, voxel, 100.0)
    projector = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.02, 2.0))
    activity = scale * (ellipsoid(projector.grid, 0, 70.0) + 3 * ellipsoid(projector.grid, [10, 0], 20.0))
    counts = projector.forward(activity)
    return mp.Problem.of(np.random.default_rng(0).poisson(counts) if noisy else counts, projector), activity


@pytest.mark.parametrize(("voxel", "scale"), [(4.0, 1), (4.0, 10), (4.0, 100), (2.5, 4)])
def test_the_default_beta_is_near_the_best_whatever_the_counts_and_voxel_size(voxel, scale):
    problem, truth = study(voxel, scale, noisy=True)
    found, *swept = (
        mp.estimate(problem, beta=beta).reconstruction for beta in [None, *np.geomspace(3e-4, 0.3, 7)]
    )
    assert found.converged
    assert relative_error(found.image, truth) < 1.15 * min(
        relative_error(each.image, truth) for each in swept
    )


def test_a_target_resolution_is_the_width_of_a_faint_point():
    problem, activity = study(scale=100)
    found = mp.estimate(problem, options=mp.Options(resolution_mm=16.0))
    penalty = mp.Quadratic(mp.uniform_weights(problem.projector.grid), found.diagnostics["beta_absolute"])
    without, with_point = (
        mp.reconstruct(problem.projector.forward(image), problem.projector, penalty, tolerance=1e-4).image
        for image in (activity, activity + np.pad([[50]], ((19, 20), (19, 20))))
    )
    profile = np.interp(np.arange(0, 39, 0.01), np.arange(40), (with_point - without)[19])
    assert 0.04 * np.sum(profile > profile.max() / 2) == pytest.approx(16, rel=0.1)


def test_relative_beta_is_beta_times_mean_activity_over_mean_sensitivity():
    found = mp.estimate(study(scale=5)[0], method="uniform", beta=0.1)
    true_mean_activity = 5 * (1 + 3 * (20 / 70) ** 2)
    assert found.diagnostics["beta_absolute"] == pytest.approx(0.1 * 40 / true_mean_activity, rel=0.12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "plugin"}, "needs the boundary"),
        ({"method": "best"}, "no method 'best'"),
        ({"beta": -1}, "not negative"),
        ({"options": mp.Options(resolution_mm=1.0)}, "No β gives"),
        ({"options": mp.Options(mp.Dilated())}, "no weight scheme"),
    ],
)
def test_bad_requests_are_refused(arguments, message):
    with pytest.raises(mp.InputError, match=message):
        mp.estimate(study()[0], **arguments)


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


def test_an_additive_term_above_the_counts_is_refused():
    problem = study()[0]
    with pytest.raises(mp.InputError, match="additive term totals"):
        mp.Problem.of(problem.counts, problem.projector, 2 * problem.counts)
