"""Slices with known uptakes, all on one scanner, so that they compile once."""

import functools

import numpy as np

import margpl as mp
from tests.support import ellipsoid, sphere

GEOMETRY, COLLIMATOR = mp.SpectGeometry.circular(40, 48, 1, 4.0, 120.0), mp.Collimator(0.02, 1.5)
HOT, COLD = np.array([-22.0, 5]), np.array([20.0, 0])
EXACT = mp.Options(priors=mp.Priors().exact_physics())


def disc(centre, radius):
    return ellipsoid(GEOMETRY.refined(4).grid(), centre, radius)


def measured(activity, seed=0):
    """A scan of an activity on a grid four times as fine as the model's. With no seed, it has no noise."""
    expected = mp.spect_projector(GEOMETRY.refined(4), mu=None, collimator=COLLIMATOR).forward(activity)
    expected = expected.reshape(40, 48, 4).sum(axis=2) / 16
    counts = expected if seed is None else np.random.default_rng(seed).poisson(expected)
    return mp.Problem.of(counts, mp.spect_projector(GEOMETRY, mu=None, collimator=COLLIMATOR))


@functools.cache
def scan(hot=50.0, cold=3.0, hidden=0.0, seed=0):
    """Two regions in a body of 10."""
    discs = [(10, 0, 85.0), (hot - 10, HOT, 16.0), (cold - 10, COLD, 18.0), (hidden, [0, -50], 9.0)]
    return measured(sum(level * disc(centre, radius) for level, centre, radius in discs), seed)


def anatomy(shift=0.0, growth=0.0, registration_sd=2.0):
    splines = (
        sphere(HOT + np.array([shift, 0]), 16 + growth),
        sphere(COLD + np.array([shift, 0]), 18 - growth),
    )
    regions = [mp.Boundary.gaussian(spline, growth**2 + 0.01 * np.eye(12)) for spline in splines]
    return mp.Boundary.joined(regions).with_registration_error(registration_sd)


def holds(interval, truth, within):
    return interval.low < truth < interval.high and interval.high - interval.low < 2 * within
