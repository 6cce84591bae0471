"""The paper's intermediate steps, for those who study the method itself."""

from margpl.mri.detectors import edge_radii
from margpl.mri.prior import learn_prior
from margpl.mri.spline_fit.band import band_around
from margpl.mri.spline_fit.information import cramer_rao_bound, expected_information, observed_information
from margpl.mri.spline_fit.likelihood import MriModel, log_likelihood
from margpl.mri.spline_fit.scoring import fit_model
from margpl.penalties.averages import monte_carlo_weights, principal_component_weights
from margpl.penalties.marginal import marginal_penalty
from margpl.penalties.radial import pixel_domain_weights, radial_posterior
from margpl.penalties.taylor import taylor_weights
from margpl.solvers.em import de_pierro

__all__ = [
    "MriModel",
    "band_around",
    "cramer_rao_bound",
    "de_pierro",
    "edge_radii",
    "expected_information",
    "fit_model",
    "learn_prior",
    "log_likelihood",
    "marginal_penalty",
    "monte_carlo_weights",
    "observed_information",
    "pixel_domain_weights",
    "principal_component_weights",
    "radial_posterior",
    "taylor_weights",
]
