"""What one round of `refine` hands to the next."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from margpl.intervals import Uncertainty
from margpl.penalties.quadratic import Quadratic
from margpl.refine import newton
from margpl.refine.model import AroundTemplate, RegionModel
from margpl.refine.newton import Template
from margpl.refine.prior import parameter_prior
from margpl.refine.template import Part
from margpl.solvers.result import Reconstruction
from margpl.solvers.spectrum import Curvature, Spectrum, penalty_spectrum
from margpl.solvers.start import Start


class State(NamedTuple):
    result: Reconstruction
    template: Template
    penalty: AroundTemplate
    data_spectra: tuple[Spectrum, ...]
    sharpenable: Float[Array, ""]
    uncertainty: Uncertainty
    slack_is_open: Bool[Array, ""]
    settled: Bool[Array, ""]
    finished: Bool[Array, ""]
    round: Int[Array, ""]


def near_boundary(part: Part) -> Float[Array, "*window"]:
    return jnp.exp(-(part.distance**2) / 4).max(axis=0)


def curvatures_of(model: RegionModel, state: State) -> list[Curvature]:
    quadratic, curvatures = Quadratic(state.penalty.weights, state.penalty.beta), []
    for part, window, data in zip(state.template.parts, model.windows, state.data_spectra, strict=True):
        near = window.embed(near_boundary(part)[None], outside=0)[0]
        curvatures.append(Curvature(data, penalty_spectrum(quadratic, near, window.grid.shape)))
    return curvatures


def covariance_of(start: Start, model: RegionModel, state: State) -> Float[Array, "z z"]:
    """The posterior covariance of z."""
    parameters = state.template.parameters
    prior = parameter_prior(model.boundary, parameters, start.background, state.slack_is_open)
    precision = newton.precision(state.template, curvatures_of(model, state), prior)
    return newton.solve(precision, jnp.eye(len(precision), len(parameters.z)))[: len(parameters.z)]
