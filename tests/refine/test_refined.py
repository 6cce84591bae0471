import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import margpl as mp
from margpl.reports.tables import uptake_rows
from margpl.simulation.experiment import simulate_boundary
from margpl.simulation.metrics import Truth, standard_metrics
from margpl.simulation.noise import noisy_counts
from margpl.sweeps.table import summarize
from tests.refine.scenes import EXACT, GEOMETRY, HOT, anatomy, disc, holds, measured, scan
from tests.support import ellipsoid, sphere


@pytest.mark.parametrize(
    ("shift", "registration_sd", "disagrees"),
    [(0, 2.0, False), (3, 2.0, False), (9, 2.0, True), (4, 0.0, True)],
)
def test_two_regions_out_of_place_are_moved_back_and_measured(shift, registration_sd, disagrees):
    found = mp.estimate(scan(seed=None), anatomy(shift, registration_sd=registration_sd))
    assert found.reconstruction.converged and found.reconstruction.image.min() >= 0
    assert (
        found.diagnostics["anatomy_disagrees"] == disagrees
        and not found.diagnostics["missed_shifts_mm"].any()
    )
    np.testing.assert_allclose(found.diagnostics["anatomy_shift_mm"], [-shift, 0], atol=0.5)
    assert found.uptake.mean.tolist() == pytest.approx([50, 3], rel=0.01, abs=0.1)
    assert holds(found.uncertainty.mean(0), 50, within=2) and holds(found.uncertainty.mean(1), 3, within=1)
    assert holds(found.uncertainty.ratio(0), 5, within=0.4) and holds(
        found.uncertainty.ratio(1, 0), 0.06, within=0.02
    )


def test_a_wrong_size_is_corrected_and_widens_the_interval():
    sure, unsure = mp.estimate(scan(seed=None), anatomy()), mp.estimate(scan(seed=None), anatomy(growth=3.0))
    volume = np.pi * 16**2 * 4 / 1000
    assert holds(unsure.uncertainty.mean(0), 50, within=5)
    halos = tuple(halo._replace(probability=1.0 * (not any(halo.heights))) for halo in mp.Priors().halos)
    unspilt = mp.estimate(
        scan(seed=None), anatomy(growth=3.0), options=mp.Options(priors=mp.Priors(halos=halos))
    )
    assert holds(unspilt.uncertainty.total(0), 50 * volume, within=12)
    # The narrow halo holds as much as 2 mm more of radius, so it may lower the limit by 1 − (14 / 16)².
    assert holds(unsure.uncertainty.total(0), 50 * volume, within=12 + 0.23 * 50 * volume / 2)
    assert unsure.uptake.volume_ml[0] == pytest.approx(volume, rel=0.08)
    assert (
        unsure.uncertainty.mean(0).high - unsure.uptake.mean[0]
        > sure.uncertainty.mean(0).high - sure.uptake.mean[0]
    )
    assert mp.estimate(scan(seed=None), anatomy(growth=3.0), "plugin").uptake.mean[0] < 45


def test_a_boundary_with_no_change_in_uptake_makes_no_step_and_a_hidden_lesion_survives():
    runs = [mp.estimate(scan(hot=10.0, cold=10.0, hidden=30.0, seed=seed), anatomy()) for seed in range(16)]
    steps = [[found.uncertainty.ratio(region).value - 1 for region in (0, 1)] for found in runs]
    assert np.abs(np.mean(steps, axis=0)).max() < 0.05
    assert not any(found.diagnostics["missed_shifts_mm"].any() for found in runs)
    core = ellipsoid(GEOMETRY.grid(), [0, -50], 9.0) > 0.9
    assert np.mean([found.reconstruction.image[core] for found in runs]) > 33


SWEEP = mp.Sweep(
    methods="refined",
    beta="auto",
    boundary_sd=1,
    registration_sd=2,
    counts=2e5,
    priors={"sampling_sd": [mp.Priors.sampling_sd, 0.2]},
    realisations=1,
    phantom={"name": "irregular", "size": 0.15, "seed": 7},
    scanner={"size": 40, "views": 32, "additive_share": 0.2},
)


@functools.cache
def swept_scene():
    return mp.make_scene(*SWEEP.phantom.load(SWEEP.scanner), additive_share=0.2)


def realisation(number):
    """The sweep's run of that number, outside `jit`."""
    scene, (counts,) = swept_scene(), SWEEP.counts
    scan_key, boundary_key = jax.random.split(jax.random.fold_in(jax.random.key(SWEEP.seed), number))
    measured = noisy_counts(scan_key, counts * scene.projections)
    boundary = jax.jit(simulate_boundary)(
        boundary_key, scene, mp.Conditions(boundary_sd=1.0, registration_sd=2.0)
    )
    problem = mp.Problem.of(measured, scene.projector, counts * scene.additive)
    return standard_metrics(mp.estimate(problem, boundary, options=EXACT), Truth.of(scene, counts))


@pytest.mark.slow
def test_a_sweep_gives_the_interval_that_a_patient_gets():
    (row, unsure), alone = mp.sweep(SWEEP), realisation(0)
    assert row["beta"] == "auto" and row["bias"] == pytest.approx(float(alone["uptake_error"]), abs=1e-3)
    assert row["half_width"] == pytest.approx(float(alone["half_width"]), rel=0.02)
    assert unsure["prior_sampling_sd"] == 0.2 and unsure["half_width"] > 1.2 * row["half_width"]


@pytest.mark.slow
def test_intervals_cover_over_repeated_studies():
    row = summarize(jax.tree.map(lambda *runs: np.stack(runs), *map(realisation, range(40))))
    assert row["coverage"] > 0.85 and row["half_width"] < 3 * row["rmse"] < 0.15 and row["not_converged"] <= 2


def test_intervals_of_totals_and_ratios_match_sampling():
    values, root = np.array([8.0, 2, 3]), np.array([[0.3, 0, 0], [0.1, 0.3, 0], [-0.1, 0, 0.1]])
    covariance = root @ root.T
    uncertainty = mp.Uncertainty(
        jnp.array(values), jnp.stack([0.75 * covariance, 0.25 * covariance, 0 * root, 0 * root])
    )
    mean, background, volume = np.random.default_rng(0).multivariate_normal(values, covariance, 200_000).T
    for interval, samples in [
        (uncertainty.mean(0), mean),
        (uncertainty.total(0), mean * volume),
        (uncertainty.ratio(0), mean / background),
    ]:
        np.testing.assert_allclose(
            [interval.low, interval.high], np.quantile(samples, [0.025, 0.975]), rtol=0.005
        )
        np.testing.assert_allclose(interval.shares, [0.75, 0.25, 0, 0], atol=1e-5)
    assert uncertainty._replace(values=jnp.array([8, 0.3, 3])).ratio(0).high == np.inf


@pytest.mark.parametrize(
    ("name", "true_mean", "true_ratio"),
    [
        ("in air", 200, None),
        ("a hundred to one", 100, 100),
        ("beside a bladder", 12, 4),
        ("rim only", 10 + 70 * 135 / 256, 4.69),
    ],
)
def test_hard_but_ordinary_uptakes(name, true_mean, true_ratio):
    body, region = disc(0, 85.0), disc(HOT, 16.0)
    activity = {
        "in air": 200 * region,
        "a hundred to one": body + 99 * region,
        "beside a bladder": 3 * body + 9 * region + 900 * disc([40, 20], 20.0),
        "rim only": 10 * body + 70 * (region - disc(HOT, 11.0)),
    }[name]
    found = mp.estimate(measured(activity), anatomy().regions(0))
    assert found.reconstruction.converged and np.abs(found.diagnostics["anatomy_shift_mm"]).max() < 1
    assert holds(found.uncertainty.mean(0), true_mean, within=0.08 * true_mean)
    if true_ratio is not None:
        ratio = found.uncertainty.ratio(0)
        assert ratio.value == pytest.approx(true_ratio, rel=0.15) and holds(
            ratio, true_ratio, within=true_ratio
        )


def test_a_region_that_misses_its_activity_gets_no_interval():
    activity = 10 * disc(0, 85.0) + 40 * disc([0, -22], 9.0)
    found = mp.estimate(measured(activity), mp.Boundary.exact(sphere([0, 0], 9)).with_registration_error(2.0))
    ends_at = found.diagnostics["anatomy_shift_mm"] + found.diagnostics["missed_shifts_mm"][0]
    np.testing.assert_allclose(ends_at, [0, -22], atol=3)
    (row,) = uptake_rows(found, ["1"])
    assert row["mean_low"] is None and "MISS ITS ACTIVITY" in row["note"]
    assert np.isnan(found.uncertainty.mean(0)[1:3]).all()


def test_plain_background_beside_air_is_measured_and_raises_no_alarm():
    boundary = mp.Boundary.gaussian(sphere([72, 0], 7), 0.5 * np.eye(12)).with_registration_error(2.0)
    runs = [mp.estimate(measured(10 * disc(0, 85.0), seed), boundary) for seed in range(8)]
    assert not any(found.diagnostics["doubts"][0] for found in runs)
    # True 95% intervals miss more than twice in eight with a probability of 0.6%.
    assert sum(holds(found.uncertainty.mean(0), 10, within=6) for found in runs) >= 6


def test_the_image_keeps_a_cortex_and_has_no_specks_or_rim():
    outer, inner = disc(HOT, 30.0), disc(HOT + np.array([6, 0]), 17.0)
    boundary = mp.Boundary.gaussian(sphere(HOT, 31), np.eye(12)).with_registration_error(2.0)
    image = mp.estimate(measured(5 * disc(0, 85.0) + 55 * outer - 42 * inner), boundary).reconstruction.image
    outer, inner, around = (
        ellipsoid(GEOMETRY.grid(), *each)
        for each in [(HOT, 30.0), (HOT + np.array([6, 0]), 17.0), (HOT, 38.0)]
    )
    medulla = ellipsoid(GEOMETRY.grid(), HOT + np.array([6, 0]), 11.0) == 1
    assert image[(outer == 1) & (inner == 0)].mean() == pytest.approx(60, rel=0.1)
    assert image[medulla].mean() == pytest.approx(18, abs=6)
    assert image.max() < 1.25 * 60 and image[around == 0].max() < 1.5 * 5
