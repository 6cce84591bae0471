"""The parts of a region's posterior, each against an independent calculation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import margpl as mp
from margpl.refine.box import CELLS, OBSERVED, PROBES, Frame
from margpl.refine.fields import TERMS, Probes
from margpl.refine.linear import linearize
from margpl.refine.mixture import Gaussian, Marginals, components, limits
from margpl.refine.model import Activity, Region, texture_terms
from margpl.refine.observation import Observation
from margpl.refine.shapes import MODES, Pose, box_around, outline_of, surface_in
from margpl.refine.sizes import _over_scales
from margpl.refine.surroundings import Surroundings
from tests.support import ellipsoid, relative_error


def test_the_linear_model_has_the_derivatives_of_the_full_one():
    grid = mp.Grid.centred((60, 60), 1.0)
    blob = mp.mask_boundary(mp.Image(ellipsoid(grid, 0, np.array([17, 12])), grid), sd=1.0)
    error = blob.shape_factor(0) @ blob.shape_factor(0).T
    frame = Frame.of(mp.Grid.centred((40, 40), 3.0), (0, 0))
    (outline, scales), background = outline_of(blob.shapes[0], error), 2.0
    pose = Pose(jnp.zeros(MODES).at[1].set(0.5), jnp.array([1.0, -0.5, 0.05]))
    box = box_around(frame, blob.pivot, outline, pose, jnp.array(4.0))
    ones, probes = jnp.ones((CELLS[2],) * 2), jnp.ones(OBSERVED[2])
    observation = Observation(*[0 * probes] * len(Observation._fields))._replace(
        chosen=jnp.arange(OBSERVED[2]) + (PROBES[2] ** 2 - OBSERVED[2]) // 2, seen=probes > 0, field=ones
    )
    around = Surroundings(background * ones, 0 * ones, 0 * ones, 0 * ones, ones / ones.size)
    texture = 0.3 * np.random.default_rng(0).normal(size=TERMS[2] ** 2)
    activity = Activity(
        jnp.array([6.0, 7, 8, 9, 9, 7]), jnp.array([1.5, 0.5]), texture, jnp.array([1.0, 2.0])
    )

    def region_with(pose, activity):
        seen = Probes(box, observation, box.probe_sd_on_cells(frame, activity.blur))
        surface, terms = surface_in(frame, blob.pivot, outline, pose, box), texture_terms(box)
        return Region(seen, frame, scales, surface, around, terms, pose, activity, pose.motion, jnp.eye(3))

    def averages_total_and_size(pose, activity):
        region = region_with(pose, activity)
        inside, (interior, halo) = (
            region.surface.inside(),
            region.activities(activity, region.surface.distance),
        )
        averages = region.probes(inside * (interior - background) + (1 - inside) * halo)
        return jnp.append(averages, box.cell_size * jnp.array([jnp.sum(inside * interior), inside.sum()]))

    by_pose, by_activity = jax.jit(jax.jacfwd(averages_total_and_size, (0, 1)))(pose, activity)
    effects = jax.jit(lambda: linearize(region_with(pose, activity), jnp.zeros(()), mp.Priors()).effects)()
    for name in ("profile", "halo", "texture"):
        assert relative_error(getattr(effects, name)[:, :-1].T, getattr(by_activity, name)) < 1e-4
    assert relative_error(effects.breathing[:, :-3].T, by_activity.blur[:-2]) < 1e-4
    # The loadings leave out the hold on the exact size, and take a traced distance's slope for a unit normal.
    assert relative_error(effects.scores[:, :-3].T, by_pose.scores[:-2]) < 0.03
    assert relative_error(effects.motion[:, :-3].T, by_pose.motion[:-2]) < 0.1
    np.testing.assert_allclose(effects.scores[0, -3:-1], by_pose.scores[-2:, 0], rtol=0.02)


def test_each_components_evidence_and_posterior_match_dense_algebra():
    rng = np.random.default_rng(0)
    columns, residual, readouts = rng.normal(size=(9, 30)), 3 * rng.normal(size=30), rng.normal(size=(2, 9))
    mean, sds = rng.normal(size=6), rng.uniform(0.1, 2, (2, 6))
    patterns = Gaussian(rng.normal(size=(3, 3)), rng.normal(size=(3, 3, 2)))
    found = jax.jit(jax.vmap(components, (None, None, None, None, 0, None)))(
        columns, residual, readouts, mean, sds, patterns
    )
    for scale, pattern in np.ndindex(2, 3):
        prior, centre = np.diag([*sds[scale] ** 2, 0, 0, 0]), np.append(mean, patterns.mean[pattern])
        prior[6:, 6:] = patterns.factor[pattern] @ patterns.factor[pattern].T
        marginal = stats.multivariate_normal(centre @ columns, columns.T @ prior @ columns + np.eye(30))
        gain, own = prior @ columns @ np.linalg.inv(marginal.cov), found.own[scale, pattern]
        evidence = marginal.logpdf(residual) + 15 * np.log(2 * np.pi)
        np.testing.assert_allclose(found.log_weight[scale, pattern], evidence, rtol=1e-4)
        expected = readouts @ (centre + gain @ (residual - marginal.mean))
        np.testing.assert_allclose(found.readouts[scale, pattern], expected, atol=1e-3)
        expected = readouts @ (prior - gain @ columns.T @ prior) @ readouts.T
        np.testing.assert_allclose(found.shared[scale] + own @ own.T, expected, atol=1e-4)


def test_an_unknown_scale_has_the_evidence_of_quadrature():
    """Where the data determine the coefficients well, they are a sample of the texture."""
    coefficients, logs = 0.6 * np.random.default_rng(0).normal(size=20), np.linspace(-1, 1, 2001)
    densities = stats.norm.pdf(coefficients, scale=np.exp(logs)[:, None]).prod(axis=1)
    weights = densities * stats.norm.pdf(logs, scale=0.4) / stats.norm.pdf(coefficients).prod()
    gain, mean = _over_scales(jnp.full((1, 1, 1), np.sum(coefficients**2)), jnp.full((1, 1), 20.0), 0.4)
    assert gain.item() == pytest.approx(np.log(np.trapezoid(weights, logs)), abs=0.03)
    assert mean.item() == pytest.approx(np.average(logs, weights=weights), abs=0.01)


def test_limits_are_the_mixtures_quantiles():
    weights, means, sds = np.array([0.9, 0.1]), np.array([10.0, 4]), np.array([0.5, 2])
    (found,) = np.asarray(limits(Marginals(np.log(3 * weights), means[None], sds[None])))
    np.testing.assert_allclose(
        special.ndtr((found[:, None] - means) / sds) @ weights, [0.025, 0.975], atol=1e-4
    )
