"""Registering the regions and the anatomy to the scan, for methods that take them as they are given."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.compiling import jit
from margpl.geometry.grid import Lattice
from margpl.geometry.image import Image, interpolate
from margpl.methods.problem import Problem
from margpl.projectors.attenuation import TISSUE_PER_CM
from margpl.projectors.projector import attenuation_map
from margpl.rivals.sliding import slide
from margpl.solvers.em import osem
from margpl.uptake import require_measurable

FIRST_ITERATIONS, SUBSETS = 3, 12


class Registered(NamedTuple):
    boundary: Boundary
    anatomy: Image | None
    shift_mm: Float[Array, " dim"]


def body_share(problem: Problem) -> Float[Array, "*grid"]:
    """Each voxel's share of soft tissue or bone: by the attenuation map or, failing that, by the scan."""
    mu, in_object = attenuation_map(problem.projector), 1.0 * problem.start.in_object
    if mu is None:
        return in_object
    tissue = jnp.nanmedian(jnp.where(mu > TISSUE_PER_CM, mu, jnp.nan))
    return jnp.where(tissue > 0, jnp.clip(mu / tissue, 0, 1), in_object)


def slid_onto_scan(problem: Problem, boundary: Boundary) -> tuple[Boundary, Float[Array, " dim"]]:
    subsets = min(SUBSETS, len(problem.counts))
    first = osem(problem.counts, problem.projector, FIRST_ITERATIONS, subsets, additive=problem.additive)
    return slide(boundary, first.image, body_share(problem), problem.projector.grid)


def register_to_scan(problem: Problem, boundary: Boundary, anatomy: Image | None = None) -> Registered:
    """Shift the regions, and the anatomy with them, to where a first reconstruction shows them.

    The boundary's registration error is the shift's prior: with none nothing moves, and a faint region moves
    little. The result has `boundary`, whose error is what remains, `anatomy` and `shift_mm`.
    """
    require_measurable(boundary, problem.projector.grid)
    moved, shift = slid_onto_scan(problem, boundary)
    return Registered(moved, None if anatomy is None else _shifted(anatomy, shift), shift)


def _shifted(image: Image, shift: Float[Array, " dim"]) -> Image:
    return Image(_sampled(image.values, image.grid.lattice, shift), image.grid)


@jit
def _sampled(values: Float[Array, "*grid"], lattice: Lattice, shift: Float[Array, " dim"]) -> Array:
    return interpolate(values, lattice, lattice.points() - shift)[0]
