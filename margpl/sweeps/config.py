"""What a sweep varies, as Python objects or as a TOML file."""

import itertools
import numbers
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import jax.numpy as jnp
import numpy as np
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, StrictBool

from margpl.boundary.spline import DEFAULT_KNOTS
from margpl.errors import InputError
from margpl.io.settings import Integer, NotNegative, Number, Positive, Table, first_problem, one_of, read_toml
from margpl.methods.method import FROM_OPTIONS, Method
from margpl.methods.problem import Estimate
from margpl.methods.solving import require_refinable
from margpl.mri.inputs import ESTIMATORS
from margpl.penalties.schemes import SCHEMES
from margpl.refine.priors import Priors
from margpl.simulation.metrics import Metrics, Truth, standard_metrics
from margpl.simulation.phantoms import Phantom
from margpl.simulation.variant import Variant, method_of
from margpl.solvers.accelerated import TOLERANCE
from margpl.sweeps import own
from margpl.sweeps.own import name_of
from margpl.sweeps.scenes import PhantomSettings, ScannerSettings

DEFAULT_MRI_NOISE = 0.25
SCALAR_PRIORS = [name for name, value in vars(Priors()).items() if not isinstance(value, tuple)]
PRIOR, PARAMETER = "prior_", "parameter_"  # They begin the names of those columns.
TAKEN = {  # The tables' columns that are neither settings nor standard metrics.
    *("method", "realisation", "image_rmse", "boundary_error", "boundary_rmse"),
    *("fit_failed", "failed_fits", "not_converged"),
    *(kind + figure for kind in ("", "true_region_", "predicted_") for figure in ("bias", "sd", "rmse")),
}


def _listed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    return np.asarray(value).tolist() if np.ndim(value) else [value]


def _none_if_auto(value: Any) -> Any:
    return None if [str(each).lower() for each in _listed(value)] == ["auto"] else value


def _distinct[T](values: tuple[T, ...]) -> tuple[T, ...]:
    if len(set(map(name_of, values))) < len(values):
        raise ValueError("a value or a name is listed twice")
    return values


def _phantom(given: Any) -> Phantom | PhantomSettings:
    return (
        found
        if isinstance(found := own.own_phantom(given), Phantom)
        else PhantomSettings.model_validate(found)
    )


def _combinations(axes: Mapping[str, Sequence[Any] | None]) -> list[dict[str, Any]]:
    given = {name: values for name, values in axes.items() if values}
    return [dict(zip(given, values, strict=True)) for values in itertools.product(*given.values())]


type Axis[T] = Annotated[
    tuple[T, ...], Field(min_length=1), BeforeValidator(_listed), AfterValidator(_distinct)
]


class Sweep(Table, frozen=True):
    """Every combination of the listed values is run `realisations` times. See `Conditions` for the units.

    With `beta = "auto"`, each method chooses its own β from the data of each run. With
    `registered = true`, each run's boundary and anatomy are first shifted onto its scan. `priors` gives
    values for any of the numbers in `Priors`, and `parameters` for the methods' own. `methods`, `weights`,
    `metrics`, `phantom` and `projector` take your own objects, or their import paths.

    >>> Sweep(beta=[0.01, 0.1], boundary_sd=1).cells()
    [{'counts': 100000.0, 'boundary_sd': 1.0}]
    """

    methods: Axis[Annotated[Any, PlainValidator(own.own_method)]] = ("ideal", "uniform", "plugin", "averaged")
    beta: Annotated[Axis[NotNegative] | None, BeforeValidator(_none_if_auto)] = (
        0.003,
        0.01,
        0.03,
        0.1,
        0.3,
        1.0,
    )
    counts: Axis[Annotated[float, Field(ge=100, le=1e10)]] = (1e5,)
    mri_noise: Axis[NotNegative] | None = None
    boundary_sd: Axis[NotNegative] | None = None
    registration_sd: Axis[NotNegative] | None = None
    overconfidence: Axis[Positive] | None = None
    knots: Axis[Annotated[int, Field(ge=4, le=400)]] | None = None
    weights: Axis[Annotated[Any, PlainValidator(own.own_scheme)]] | None = None
    diagonals: Axis[StrictBool] | None = None
    em_iterations: Axis[Annotated[Integer, Field(ge=1)]] | None = None
    parameters: dict[str, Axis[Any]] | None = None
    priors: dict[Annotated[str, one_of(*SCALAR_PRIORS)], Axis[NotNegative]] | None = None
    estimator: Annotated[str, one_of(*ESTIMATORS)] = "spline"
    registered: bool = False
    realisations: Annotated[Integer, Field(ge=0)] = 32
    tolerance: Annotated[Number, Field(gt=0, le=0.1)] = TOLERANCE
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    metrics: Annotated[Any, PlainValidator(own.own_metrics)] | None = None
    images: bool = False
    predict: bool = False
    phantom: Annotated[Any, PlainValidator(_phantom)] = PhantomSettings()
    projector: Annotated[Any, PlainValidator(own.own_projector)] | None = None
    scanner: ScannerSettings = ScannerSettings()

    @pydantic.model_validator(mode="after")
    def _methods_suit_the_axes(self) -> Self:
        for beta in self.beta or () if "refined" in self.methods else ():
            require_refinable(beta)
        known = {name for method in self.methods for name in method_of(method).parameters} - {*FROM_OPTIONS}
        if unknown := (self.parameters or {}).keys() - known:
            raise ValueError(f"none of the methods has a parameter '{min(unknown)}' of its own")
        built_in = {
            name for each in self.methods if isinstance(each, str) for name in method_of(each).parameters
        }
        for name, values in (self.parameters or {}).items():
            if not all(isinstance(value, numbers.Real if name in built_in else Hashable) for value in values):
                raise ValueError(
                    f"parameters.{name} needs " + ("numbers" if name in built_in else "no lists or arrays")
                )
        return self

    @pydantic.model_validator(mode="after")
    def _one_scanner(self) -> Self:
        others = self.scanner.model_dump(exclude_defaults=True).keys()
        if self.kind and self.projector:
            raise ValueError("a kind of patient has its own scanner, so 'projector' cannot be set")
        if self.kind and (misplaced := others - {"modality"}):
            raise ValueError(
                f"a kind of patient has its own scanner, so 'scanner.{min(misplaced)}' cannot be set"
            )
        if self.projector and (misplaced := others - {"additive_share"}):
            raise ValueError(f"your projector is the scanner, so 'scanner.{min(misplaced)}' cannot be set")
        return self

    @pydantic.model_validator(mode="after")
    def _something_to_run(self) -> Self:
        if not (self.realisations or self.predict):
            raise ValueError("realisations: at least 1 is needed, unless predict is true")
        if self.predict and (self.beta is None or self.registered or self.estimator != "spline"):
            raise ValueError(
                "predict needs values of beta, the estimator 'spline', and no registration to the scan"
            )
        return self

    @property
    def kind(self) -> str | None:
        """That of the population's patient, if the phantom is one."""
        return getattr(self.phantom, "kind", None)

    def measure(self, estimate: Estimate, truth: Truth) -> Metrics:
        """The standard metrics, with your own and the image if they were asked for."""
        standard = standard_metrics(estimate, truth)
        standard |= {"image": estimate.reconstruction.image} if self.images else {}
        more = self.metrics(estimate, truth) if self.metrics else {}
        if not isinstance(more, Mapping):
            raise InputError("Your metrics must be a dictionary of numbers by name.")
        # A function that was written for `experiment` may repeat all the standard ones.
        own = more.keys() - standard.keys() if more.keys() >= standard.keys() - {"image"} else more.keys()
        for name in own:
            is_column = name in TAKEN or name in type(self).model_fields or name.endswith("_se")
            if is_column or name in standard:
                raise InputError(f"The tables have a column '{name}' already. Give your metric another name.")
        return standard | {
            name: jnp.squeeze(jnp.asarray(x)) if jnp.size(x) == 1 else x
            for name, x in more.items()
            if name in own
        }

    def cells(self) -> list[dict[str, float]]:
        """Each combination of the conditions other than β. With no error of the boundary, it is fitted."""
        axes = {
            "counts": self.counts,
            "mri_noise": self.mri_noise or (None if self.boundary_sd else (DEFAULT_MRI_NOISE,)),
            "boundary_sd": self.boundary_sd,
            "registration_sd": self.registration_sd,
            "overconfidence": self.overconfidence,
        }
        return _combinations(axes | {PRIOR + name: values for name, values in (self.priors or {}).items()})

    def settings(self, ndim: int) -> list[tuple[dict[str, Any], Variant]]:
        """Each combination of a method and the settings: its columns, and what of it the method takes."""
        axes: dict[str, Any] = {
            "method": self.methods,
            "weights": self.weights or [None],
            "knots": self.knots or [DEFAULT_KNOTS[ndim]],
            "diagonals": self.diagonals,
            "em_iterations": self.em_iterations,
        } | {PARAMETER + name: values for name, values in (self.parameters or {}).items()}

        def label(value: Any) -> Any:
            return value if isinstance(value, numbers.Real | None) else name_of(value)

        return [
            ({name: label(value) for name, value in each.items()}, self._variant(each))
            for each in _combinations(axes)
        ]

    def _variant(self, setting: dict[str, Any]) -> Variant:
        method: str | Method = setting["method"]
        takes, scheme = method_of(method).parameters, setting["weights"]
        return Variant(
            method,
            scheme=(SCHEMES[scheme] if isinstance(scheme, str) else scheme) if "scheme" in takes else None,
            knots=setting["knots"],
            estimator=self.estimator,
            iterations=setting.get("em_iterations") if "iterations" in takes else None,
            registered=self.registered,
            diagonals=setting.get("diagonals") if "diagonals" in takes else None,
            parameters={name: setting[PARAMETER + name] for name in takes if PARAMETER + name in setting},
        )


def read_sweep(path: str | Path) -> Sweep:
    """Read a sweep from TOML. The phantom's files, and modules that it names, may lie beside that file.

    Naming a module runs its code, so trust such a file as you would a script.
    """
    path = Path(path)
    try:
        if not (given := read_toml(path)):
            raise InputError(f"{path}: the file sets nothing. List at least the methods.")
        with own.importing_from(path.parent):
            config = Sweep.model_validate(given)
    except pydantic.ValidationError as error:
        keys, problem = first_problem(error)
        where = ".".join(key for key in keys if isinstance(key, str))
        raise InputError(": ".join(filter(None, [str(path), where, problem]))) from error
    if isinstance(config.phantom, Phantom):
        return config
    files = {name: path.parent / file for name, file in config.phantom.files.items()}
    return config.model_copy(update={"phantom": config.phantom.model_copy(update=files)})
