"""The steps of an experiment with nothing drawn at random, for predicting its bias and variance."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.methods.prediction import at_node
from margpl.methods.problem import Problem
from margpl.mri.prior import vague_prior
from margpl.mri.spline_fit.band import band_around
from margpl.mri.spline_fit.information import expected_information
from margpl.mri.spline_fit.scoring import fit_model
from margpl.simulation.experiment import Conditions, nearest_spline, overconfident
from margpl.simulation.noise import allowing_shape_error
from margpl.simulation.scene import Scene


def expected_problem(scene: Scene, counts: Float[Array, ""]) -> Problem:
    return Problem.of(counts * scene.projections, scene.projector, counts * scene.additive)


def mri_information(scene: Scene, knots: int) -> Float[Array, "knot knot"]:
    """About the spline's coefficients, where the MRI's noise is as large as its edge contrast."""
    spline = nearest_spline(scene, knots)
    band = band_around(scene.anatomy, spline)
    return expected_information(fit_model(band, spline.coefficients)._replace(log_noise=np.float32(0)), band)


def boundary_at_node(
    node: Float[Array, " parameter"],
    scene: Scene,
    conditions: Conditions,
    information: Float[Array, "knot knot"],
) -> Boundary:
    """As `simulate_boundary`, but the fit's error is taken to be Gaussian and at the Cramér-Rao bound."""
    spline = nearest_spline(scene, len(information))
    variance = 0.0 if conditions.mri_noise is None else conditions.mri_noise**2
    precision = information + variance * vague_prior(spline).precision
    boundary = Boundary.gaussian(spline, variance * jnp.linalg.inv(precision))
    if conditions.boundary_sd is not None:
        boundary = allowing_shape_error(boundary, conditions.boundary_sd * scene.projector.grid.voxel_size)
    if conditions.registration_sd is not None:
        boundary = boundary.with_registration_error(conditions.registration_sd)
    return overconfident(at_node(boundary, node), conditions)
