"""What each method makes of the side information. That serves every β, so penalties are built with β = 1."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from margpl.boundary.level_set import Boundary
from margpl.geometry.grid import Grid
from margpl.methods.problem import Diagnostics, Options
from margpl.methods.solving import EarlyStop
from margpl.penalties.averages import average_weights, plugin_weights
from margpl.penalties.marginal import marginal_penalty
from margpl.penalties.matched import matched_penalty
from margpl.penalties.quadratic import Quadratic, Weights, uniform_weights
from margpl.penalties.schemes import BINARY, SMOOTH
from margpl.penalties.taylor import taylor_weights
from margpl.projectors.projector import Projector, own_scatter
from margpl.refine.plan import Plan
from margpl.rivals.blurred import blurred_label_weights
from margpl.rivals.bowsher import bowsher_penalty
from margpl.rivals.kernel import anatomical_kernel
from margpl.rivals.parallel_level_sets import parallel_level_sets
from margpl.rivals.relative_difference import RelativeDifference
from margpl.uptake import UptakeGauge

EM_ITERATIONS = 4
Model = tuple[Any, Diagnostics]


class Scale(NamedTuple):
    """The scan's system model and mean activity, and the gauge of the regions' uptake."""

    projector: Projector
    level: Array
    gauge: UptakeGauge | None

    @property
    def grid(self) -> Grid:
        return self.projector.grid


def _quadratic(weights: Weights, **diagnostics: Array) -> Model:
    return Quadratic(weights, 1.0), diagnostics


def osem(_: None, scale: Scale, options: Options) -> Model:
    return EarlyStop(jnp.asarray(options.iterations or EM_ITERATIONS)), {}


def uniform(_: None, scale: Scale, options: Options) -> Model:
    return _quadratic(uniform_weights(scale.grid, options.diagonals))


def plugin(boundary: Boundary, scale: Scale, options: Options) -> Model:
    return _quadratic(
        plugin_weights(boundary, scale.grid, options.scheme or BINARY, diagonals=options.diagonals)
    )


def taylor(boundary: Boundary, scale: Scale, options: Options) -> Model:
    weights, clipped = taylor_weights(
        boundary, scale.grid, options.scheme or SMOOTH, diagonals=options.diagonals
    )
    return _quadratic(weights, share_clipped=clipped)


def averaged(boundary: Boundary, scale: Scale, options: Options) -> Model:
    return _quadratic(
        average_weights(boundary, scale.grid, options.scheme or BINARY, diagonals=options.diagonals)
    )


def marginal(boundary: Boundary, scale: Scale, options: Options) -> Model:
    return marginal_penalty(
        boundary, scale.grid, 1.0, options.scheme or BINARY, diagonals=options.diagonals
    ), {}


def matched(boundary: Boundary, scale: Scale, options: Options) -> Model:
    assert scale.gauge is not None
    return matched_penalty(boundary, scale.grid, scale.gauge.contrast, 1.0, diagonals=options.diagonals), {}


def refined(boundary: Boundary, scale: Scale, options: Options) -> Model:
    scatter = own_scatter(scale.projector)
    priors = options.priors.for_scatter(scatter is not None and scatter.is_from_windows)
    return Plan.of(boundary, scale.grid, scale.projector.excess_blur, priors, options.diagonals), {}


def blurred(boundary: Boundary, scale: Scale, options: Options) -> Model:
    return _quadratic(blurred_label_weights(boundary, scale.grid, diagonals=options.diagonals))


def bowsher(anatomy: Array, scale: Scale, options: Options) -> Model:
    return _quadratic(bowsher_penalty(anatomy, 1.0).symmetric_weights())


def asymmetric_bowsher(anatomy: Array, scale: Scale, options: Options) -> Model:
    return bowsher_penalty(anatomy, 1.0), {}


def rdp(_: None, scale: Scale, options: Options) -> Model:
    return RelativeDifference(uniform_weights(scale.grid, diagonals=True), scale.level, 1.0), {}


def pls(anatomy: Array, scale: Scale, options: Options) -> Model:
    return parallel_level_sets(anatomy, scale.level, 1.0), {}


def kernel(anatomy: Array, scale: Scale, options: Options) -> Model:
    return EarlyStop(jnp.asarray(options.iterations or EM_ITERATIONS), anatomical_kernel(anatomy)), {}
