"""Why the stated model cannot be right for these counts, if it cannot. See docs/checks.md."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from margpl.boundary.level_set import Boundary
from margpl.checks.arrays import as_cube, ratio
from margpl.checks.attenuation import map_findings
from margpl.checks.limits import Limits
from margpl.checks.outline import rim_share
from margpl.checks.patterns import Patterns, beyond_the_grid, motion, other_cause, patterns, too_much_additive
from margpl.checks.refit import Fit, Measurement, refit
from margpl.checks.settings import Scanner, too_sharp
from margpl.checks.slices import Slicing
from margpl.projectors.projector import innermost, is_list_mode

TAINTED_SHARE = 0.1  # A bin with more of its counts from slices that lack a map is not judged.


class Misfits(NamedTuple):
    """What the checks found. Each sentence gives a likely cause and its remedy.

    Attributes:
        reasons: For each region, why it should have no interval, or None.
        notes: All that was found, for the run as a whole. Empty for a sound study.
        statistics: Pearson's χ² per bin, and the sizes that were compared with `Limits`.
    """

    reasons: list[str | None]
    notes: list[str]
    statistics: dict[str, float]


def misfits(
    problem: Measurement, boundary: Boundary | None, *, psf_sd: float, additive_sd: float, mu_sd: float
) -> Misfits:
    """Check the model against the counts, and the activity against the attenuation map. Not for `jit`.

    It makes its own unpenalized fit, so it finds the same whichever method gives the image.

    Args:
        psf_sd, additive_sd, mu_sd: The stated relative errors of the model, which raise no alarm.
    """
    scanner, shapes = innermost(problem.projector), () if boundary is None else boundary.shapes
    if is_list_mode(scanner):  # Its bins are events, and have no residual.
        return Misfits([None] * len(shapes), [], {})
    fit = refit(problem)
    additive_share = float(ratio(np.mean(np.asarray(problem.additive)), fit.trues.mean()))
    limits = Limits().allowing(psf_sd, additive_sd, mu_sd, additive_share)
    if not isinstance(scanner, Scanner):
        residual = _residual(problem, fit, fit.trues > 0, limits)
        reason = too_much_additive(residual, limits) or other_cause(residual, limits, lacks_attenuation=False)
        return Misfits([reason] * len(shapes), [reason] if reason else [], residual.sizes())

    slicing = Slicing(scanner.grid, getattr(scanner, "z_axis", 2))
    of_map, judged = map_findings(scanner, slicing, fit), fit.trues > 0
    if of_map.uncovered.any():
        tainted = problem.projector.forward(jnp.asarray(slicing.within(of_map.uncovered, fit.image)))
        judged &= np.asarray(tainted) <= TAINTED_SHARE * fit.trues
    residual = _residual(problem, fit, judged, limits)
    on_rim = rim_share(slicing.volume(fit.image), slicing.volume(fit.sensitivity))

    # Faults of the inputs themselves come first, since the residual's pattern may be only their effect.
    reason = (
        _joined(of_map.wrong_values, too_sharp(scanner), too_much_additive(residual, limits))
        or beyond_the_grid(residual, limits, on_rim)
        or _joined(motion(residual, limits), of_map.wrong_outline(limits))  # Who moves may leave the map.
        or other_cause(residual, limits, lacks_attenuation=scanner.mu is None)
    )
    too_short = of_map.too_short()
    return Misfits(
        reasons=[reason or (too_short if slicing.meets(of_map.unsound, shape) else None) for shape in shapes],
        notes=list(filter(None, [reason, too_short if of_map.uncovered.any() else None])),
        statistics=residual.sizes() | {"spilling_share": of_map.spilling_share, "rim_share": on_rim},
    )


def _residual(
    problem: Measurement, fit: Fit, judged: Bool[np.ndarray, "view *bins"], limits: Limits
) -> Patterns:
    counts, trues, additive = (
        as_cube(np.asarray(each, np.float32) * judged)
        for each in (problem.counts, fit.trues, problem.additive)
    )
    return patterns(counts, trues, additive, innermost(problem.projector), limits)


def _joined(*reasons: str | None) -> str | None:
    return " ".join(filter(None, reasons)) or None
