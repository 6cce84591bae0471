"""A method with its settings in an experiment."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from margpl.methods.method import Method
from margpl.methods.problem import Options
from margpl.methods.table import as_method
from margpl.penalties.schemes import Scheme
from margpl.refine.priors import Priors

IDEAL = "ideal"


@dataclasses.dataclass(frozen=True)
class Variant:
    """A method with its settings. "ideal" is `plugin` at the true boundary. `iterations` is for EM.

    If it is `registered`, its boundary and anatomy are first shifted onto the scan, as by `register_to_scan`,
    unless the method does that itself. `parameters` are the method's own, by name.
    """

    method: str | Method
    scheme: Scheme | None = None
    knots: int | None = None
    estimator: str = "spline"
    iterations: int | None = None
    registered: bool = False
    diagonals: bool | None = None
    parameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)


class Outlining(NamedTuple):
    """How a method comes by its boundary. Methods that are alike in this share one."""

    knots: int | None = None
    estimator: str = "spline"
    registered: bool = False
    is_ideal: bool = False

    @staticmethod
    def of(variant: Variant) -> Outlining:
        if variant.method == IDEAL:
            return Outlining(is_ideal=True)
        registered = variant.registered and not method_of(variant.method).measures_itself
        return Outlining(variant.knots, variant.estimator, registered)


def method_of(given: str | Method) -> Method:
    return as_method("plugin" if given == IDEAL else given)


def options_of(variant: Variant, priors: Priors) -> Options:
    return Options(
        variant.scheme, variant.diagonals, variant.iterations, priors=priors, parameters=variant.parameters
    )
