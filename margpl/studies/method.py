"""From a study's keys to its method and that method's settings."""

import dataclasses
from typing import Any

from margpl.errors import InputError
from margpl.methods.problem import Options
from margpl.methods.table import as_method, default_method
from margpl.penalties.schemes import SCHEMES
from margpl.refine.priors import Priors
from margpl.studies.regions import NONE_MARKED, has_regions
from margpl.studies.study import Study

STATED_ERRORS = ("psf_sd", "additive_sd", "mu_sd")


def _stated_errors(study: Study) -> dict[str, Any]:
    return {name: percent / 100 for name in STATED_ERRORS if (percent := getattr(study, name)) is not None}


def method_name(study: Study) -> str:
    """The method, which must have what it needs."""
    name = study.method or default_method(has_regions(study))
    method = as_method(name)
    if method.needs == "anatomy" and not study.anatomy:
        raise InputError(f"The method '{name}' needs --anatomy FILE.")
    if not has_regions(study) and (method.needs == "boundary" or (study.anatomy and not study.method)):
        raise InputError(NONE_MARKED)
    if not method.has_beta and (study.beta, study.resolution) != (None, None):
        raise InputError(f"The method '{name}' has no β. Set its --iterations and --subsets instead.")
    if _stated_errors(study) and name != "refined":
        raise InputError("--psf-sd, --additive-sd and --mu-sd are for the intervals of the method 'refined'.")
    if study.priors and name != "refined":
        raise InputError("Only the method 'refined' has priors.")
    if study.export_weights and not has_regions(study):
        raise InputError("--export-weights needs a region.")
    return name


def method_options(study: Study) -> Options:
    priors = dataclasses.replace(study.priors or Priors(), **_stated_errors(study)).checked()
    scheme = None if study.weights is None else SCHEMES[study.weights]
    return Options(scheme, study.diagonals, study.iterations, study.subsets, study.resolution, priors=priors)
