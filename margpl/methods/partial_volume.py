"""Methods that correct an OSEM image for partial volume, once the regions have been slid onto the scan."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import volumes_ml
from margpl.compiling import jit
from margpl.methods.problem import Estimate, Options, Problem
from margpl.methods.registering import SUBSETS, body_share, slid_onto_scan
from margpl.methods.solving import Beta
from margpl.projectors.projector import anywhere
from margpl.rivals.compartments import Compartments, normalized, sums
from margpl.rivals.transfer_matrix import Levels, transfer_matrix_levels, voxelwise_correction
from margpl.rivals.wide_volume import wide_volume_means
from margpl.solvers.em import osem
from margpl.solvers.result import Reconstruction
from margpl.uptake import Uptake

ITERATIONS = 8  # More gain nothing on the population's kinds for tuning.


class Drawn(NamedTuple):
    boundary: Boundary
    iterations: Int[Array, ""]


def drawn(boundary: Boundary, problem: Problem, iterations: int = ITERATIONS) -> Drawn:
    return Drawn(boundary, jnp.asarray(iterations))


class Placed(NamedTuple):
    """The regions once they have been slid onto the scan."""

    boundary: Boundary
    shift_mm: Float[Array, " dim"]
    regions: Compartments
    volume_ml: Float[Array, " region"]
    share_in_field: Float[Array, " region"]

    @staticmethod
    def of(problem: Problem, boundary: Boundary) -> Placed:
        (boundary, shift), grid = slid_onto_scan(problem, boundary), problem.projector.grid
        regions = Compartments.of(boundary, grid, body_share(problem))
        volumes = volumes_ml(boundary, grid)
        return Placed(boundary, shift, regions, volumes, regions.voxels * grid.voxel_ml / volumes)

    def estimate(self, result: Reconstruction, means: Float[Array, " region"]) -> Estimate:
        means, plain_means = means.clip(0), sums(normalized(self.regions.fractions), result.image)
        uptake = Uptake(self.volume_ml, means, means * self.volume_ml, plain_means, self.share_in_field)
        return Estimate(result, {"anatomy_shift_mm": self.shift_mm}, uptake=uptake, boundary=self.boundary)


def _subsets(problem: Problem, options: Options) -> int:
    return options.subsets or min(SUBSETS, len(problem.counts))


@functools.partial(jit, static_argnames="subsets")
def osem_with_spreads(
    problem: Problem, fractions: Float[Array, "region *grid"], iterations: Int[Array, ""], subsets: int
) -> tuple[Reconstruction, Float[Array, "region *grid"]]:
    """OSEM, and what it makes of a little more activity in each region.

    OSEM is not linear, and its blur depends on the object. This is the perturbation of Du, Tsui and Frey
    (2005), taken to its limit: the derivative along the region's projection.
    """

    def along(fraction: Array) -> tuple[Reconstruction, Reconstruction]:
        return jax.jvp(
            lambda counts: osem(counts, problem.projector, iterations, subsets, additive=problem.additive),
            (problem.counts,),
            (problem.projector.forward(fraction),),
        )

    results, changes = jax.lax.map(along, fractions)
    return jax.tree.map(lambda each: each[0], results), changes.image


def solve_wide_volume(problem: Problem, model: Drawn, beta: Beta, options: Options) -> Estimate:
    placed, subsets = Placed.of(problem, model.boundary), _subsets(problem, options)
    result = osem(problem.counts, problem.projector, model.iterations, subsets, additive=problem.additive)
    return placed.estimate(result, wide_volume_means(result.image, placed.regions))


def unmixed(
    problem: Problem, model: Drawn, options: Options
) -> tuple[Placed, Reconstruction, Float[Array, "region *grid"], Levels]:
    """The regions, OSEM's image, their spread functions in it, and the transfer matrix's levels."""
    placed, subsets = Placed.of(problem, model.boundary), _subsets(problem, options)
    result, spreads = osem_with_spreads(
        problem._replace(projector=anywhere(problem.projector)),
        placed.regions.fractions,
        model.iterations,
        subsets,
    )
    return placed, result, spreads, transfer_matrix_levels(result.image, placed.regions, spreads)


def solve_transfer_matrix(problem: Problem, model: Drawn, beta: Beta, options: Options) -> Estimate:
    placed, result, _, levels = unmixed(problem, model, options)
    return placed.estimate(result, levels.inside)


def solve_voxelwise(problem: Problem, model: Drawn, beta: Beta, options: Options) -> Estimate:
    placed, result, spreads, levels = unmixed(problem, model, options)
    image, means = voxelwise_correction(result.image, placed.regions, spreads, levels)
    return placed.estimate(result._replace(image=image), means)
