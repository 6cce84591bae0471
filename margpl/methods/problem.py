"""What every method is given, and what it returns."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.boundary.level_set import Boundary
from margpl.checks.elements.search import faulty_elements
from margpl.compiling import jit
from margpl.errors import InputError
from margpl.intervals import Uncertainty
from margpl.numerics import Scalar
from margpl.penalties.schemes import Scheme
from margpl.projectors.projector import Projector, is_list_mode
from margpl.projectors.scaled import ScaledProjector
from margpl.pytrees import is_concrete
from margpl.refine.priors import Priors
from margpl.solvers.accelerated import TOLERANCE
from margpl.solvers.likelihood import additive_or_own
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import Start, warm_start
from margpl.uptake import Uptake

Diagnostics = dict[str, Any]


@jax.tree_util.register_static
class Sentences(tuple[str, ...]):
    """Words for the user, in a form that can pass through `jit`."""


class Problem(NamedTuple):
    """One scan, with the work on it that all methods share.

    Attributes:
        left_out: Which detector elements were dead or hot. Their bins have no counts and no sensitivity.
    """

    counts: Float[Array, "view *bins"]
    projector: Projector
    additive: Float[Array, "*view_and_bins"]
    start: Start
    left_out: Sentences = Sentences()

    @staticmethod
    def of(counts: ArrayLike, projector: Projector, additive: ArrayLike | None = None) -> Problem:
        """By default `additive` is the scan's own scatter, if the projector is from `scan_projector`.

        Dead and hot detector elements are left out. That takes the counts' values, so for measured ones,
        build the problem outside `jit` and pass it in.
        """
        additive, left_out = additive_or_own(additive, projector), Sentences()
        if is_concrete(counts, projector, additive):
            live, notes = faulty_elements(counts, projector, additive)
            if notes:
                projector, left_out = ScaledProjector(projector, jnp.asarray(live, float)), Sentences(notes)
                counts, additive = live * np.asarray(counts), live * np.asarray(additive)
        start = warm_start(counts, projector, additive=additive)
        if is_concrete(start) and not float(start.mean_activity) > 0:
            raise InputError("The projections hold no counts from the field of view.")
        if is_concrete(counts, additive) and not is_list_mode(projector):
            total, extra = (
                np.asarray(counts, float).sum(),
                np.asarray(additive, float).mean() * np.size(counts),
            )
            if extra > total:
                raise InputError(
                    f"The additive term totals {extra:.4g}, which is more than all {total:.4g} counts."
                )
        return Problem(jnp.asarray(counts, float), projector, jnp.asarray(additive, float), start, left_out)

    def scaled(self, factor: Scalar) -> Problem:
        """As if the counts were in other units."""
        counts, additive, start = _in_other_units(self.counts, self.additive, self.start, factor)
        return self._replace(counts=counts, additive=additive, start=start)


@jit
def _in_other_units(
    counts: Array, additive: Array, start: Start, factor: Scalar
) -> tuple[Array, Array, Start]:
    levels = {name: factor * getattr(start, name) for name in ("image", "mean_activity", "background")}
    return factor * counts, factor * additive, start._replace(**levels)


@dataclasses.dataclass(frozen=True)
class Options:
    """A method's settings, other than β.

    Attributes:
        scheme: The weight scheme. Default: binary, or smooth for `taylor`. Only the paper's methods have one.
        diagonals: Whether voxels that share only an edge or a corner are neighbours too. Default: no.
        iterations: For `osem` and `kernel`, how many to run (default 4). For the others, the most to allow.
        subsets: Default: 10 for `osem` and `kernel`, and otherwise one for every 4 to 8 views.
        resolution_mm: Choose β for this full width at half maximum, not from the data.
        progress: Called after each iteration. Not for use under `jit`.
        priors: Those of `refined`.
        parameters: The method's own, by name, such as the `knee` of `huber` and `tv`.
        tolerance: As in `reconstruct`. `refined` keeps its own.
    """

    scheme: Scheme | None = None
    diagonals: bool | None = None
    iterations: int | None = None
    subsets: int | None = None
    resolution_mm: float | None = None
    progress: Callable[[Reconstruction], object] | None = None
    priors: Priors = dataclasses.field(default_factory=Priors)
    parameters: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    tolerance: float = TOLERANCE


class SideInformation(NamedTuple):
    """The regions' boundary, and the anatomical image on the scan's grid. Either may be missing."""

    boundary: Boundary | None = None
    anatomy: Float[Array, "*grid"] | None = None


class Estimate(NamedTuple):
    """A method's result. What a method cannot give is None.

    Attributes:
        beta: The relative β that was used.
        uncertainty: The source of intervals for means, totals and ratios.
        boundary: The boundary's posterior, if the method updated it from the scan.
    """

    reconstruction: Reconstruction
    diagnostics: Diagnostics
    beta: Float[Array, ""] | None = None
    uptake: Uptake | None = None
    uncertainty: Uncertainty | None = None
    boundary: Boundary | None = None

    def scaled(self, factor: Scalar, relative_sd: float | None = None) -> Estimate:
        """In other units, such as Bq/mL, by a factor that may have a standard uncertainty."""
        uptake = self.uptake and self.uptake._replace(
            **{name: factor * getattr(self.uptake, name) for name in ("mean", "total", "plain_mean")}
        )
        return self._replace(
            reconstruction=self.reconstruction._replace(image=factor * self.reconstruction.image),
            uptake=uptake,
            uncertainty=self.uncertainty and self.uncertainty.scaled(factor, relative_sd),
        )
