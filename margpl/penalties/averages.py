"""Gibbs weights at the estimated boundary, and their average w̃ = E[w(θ)] over its posterior (§6)."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from scipy.special import ndtr, ndtri

from margpl.boundary.level_set import Boundary
from margpl.boundary.window import neighbourhoods
from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.numerics import divide
from margpl.penalties.closed_form import exact_binary_average
from margpl.penalties.pairs import Pairs
from margpl.penalties.quadratic import Weights, uniform_weights
from margpl.penalties.schemes import BINARY, Scheme

APART_VOXELS = 3  # Regions with more between them are averaged apart, each in a window of its own.
FEWEST_GRID_POINTS = 16  # Along each axis of a tensor grid. With fewer, Sobol points do better.


def plugin_weights(
    boundary: Boundary, grid: Grid, scheme: Scheme = BINARY, *, diagonals: bool = False
) -> Weights:
    """w(θ̂), which takes the estimated boundary for the truth (eq. 1)."""
    pairs = Pairs.near(Boundary.exact(*boundary.shapes), grid, scheme, diagonals)
    return _at_mean(pairs)


@jit
def _at_mean(pairs: Pairs) -> Weights:
    return pairs.on_whole_grid(pairs.gibbs(jnp.zeros(1)))


def average_weights(
    boundary: Boundary, grid: Grid, scheme: Scheme = BINARY, *, diagonals: bool = False
) -> Weights:
    """The paper's w̃: in closed form for binary weights, and otherwise by `principal_component_weights`."""

    def of(regions: Boundary) -> Weights:
        if scheme == BINARY:
            return exact_binary_average(Pairs.near(regions, grid, scheme, diagonals))
        return principal_component_weights(regions, grid, scheme, diagonals=diagonals)[0]

    groups = neighbourhoods(boundary, APART_VOXELS * grid.voxel_size)
    if len(groups) == 1:
        return of(boundary)
    uniform = uniform_weights(grid, diagonals)
    shares = (divide(of(boundary.regions(*group).pruned()).values, uniform.values) for group in groups)
    return uniform.scaled(functools.reduce(jnp.multiply, shares))


def principal_component_weights(
    boundary: Boundary,
    grid: Grid,
    scheme: Scheme = BINARY,
    *,
    components: int | None = None,
    nodes: int = 1024,
    truncation: float = math.inf,
    diagonals: bool = False,
) -> tuple[Weights, Float[Array, ""]]:
    """w̃ from joint perturbations of the leading components, and the share of radial variance that they hold.

    Args:
        components: How many to perturb. Default: all.
        nodes: The most weight maps to average.
        truncation: Perturb each component by at most this many standard deviations. The paper has √3.
    """
    reduced, share = boundary.principal_components(components)
    points = jnp.asarray(normal_nodes(reduced.factor.shape[1], nodes, truncation))
    return Pairs.near(reduced, grid, scheme, diagonals).average(points, jnp.ones(len(points))), share


def monte_carlo_weights(
    key: PRNGKeyArray,
    boundary: Boundary,
    grid: Grid,
    scheme: Scheme = BINARY,
    *,
    samples: int = 1000,
    diagonals: bool = False,
) -> Weights:
    """w̃ from boundaries drawn at random. Each weight has a standard error of at most 0.5 / √samples."""
    draws = jax.random.normal(key, (samples, boundary.factor.shape[1]))
    return Pairs.near(boundary, grid, scheme, diagonals).average(draws, jnp.ones(samples))


def normal_nodes(dimensions: int, count: int, truncation: float = math.inf) -> Float[np.ndarray, "node z"]:
    """Equally likely points of N(0, I): a tensor grid in few dimensions, and Sobol points in many."""
    per_axis = math.floor(count ** (1 / dimensions) + 1e-9)
    if per_axis >= FEWEST_GRID_POINTS:
        uniform = (np.indices([per_axis] * dimensions).reshape(dimensions, -1).T + 0.5) / per_axis
    else:
        from scipy.stats import qmc  # Slow to import, and the default weights do without it.

        uniform = qmc.Sobol(dimensions, rng=0).random_base2(math.floor(math.log2(count)))
    tail = max(ndtr(-truncation), 1e-9)
    return ndtri(tail + uniform * (1 - 2 * tail))
