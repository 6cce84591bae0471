"""A region's posterior at each of a few sizes, with each texture and each pattern of uptake.

Given those three the model is linear and Gaussian, so each combination's evidence is exact.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.numerics import Scalar, divide, matmul
from margpl.pytrees import stacked
from margpl.refine.fields import term_sds
from margpl.refine.linear import Linear, linearize
from margpl.refine.mixture import Components, components
from margpl.refine.model import Levels, Parameters, Quantities, Region
from margpl.refine.nuisance import Nuisance
from margpl.refine.patterns import NEVER, Evidence, patterns
from margpl.refine.priors import Priors, Texture
from margpl.refine.shapes import MODES

NODES = np.arange(-3, 4)  # The sizes at which the model is linearized, in steps from the current one.
NODE_STEP, MOST_NODE_STEP = 0.75, 0.07  # In the size's prior standard deviations, and in radii.
NODE_SD = 0.55  # In steps: the least for which a sum of Gaussians at the nodes is smooth.
SCALE_SCORES = np.linspace(-2.5, 2.5, 21)  # The texture's scales that are summed over, in their prior's σ.


class Readouts(NamedTuple):
    """The `Quantities`, and the `Parameters` whose covariances with them are kept."""

    quantities: Array
    scores: Array
    motion: Array
    psf: Array

    @staticmethod
    def rows(region: Region) -> list[np.ndarray]:
        """Where each field lies once they are joined."""
        ends = np.cumsum([len(Quantities._fields), *map(len, region.pose), 1])
        return np.split(np.arange(ends[-1]), ends[:-1])


class Node(NamedTuple):
    """The posterior at one size and texture, with the whitened model and the parameters' priors there.

    Attributes:
        found: Its weights are each component's evidence.
        squares: The sum of the texture's squared scores.
    """

    found: Components
    squares: Float[Array, " pattern"]
    columns: Float[Array, "parameter probe"]
    residual: Float[Array, " probe"]
    quantities: Float[Array, "quantity parameter"]
    sds: Float[Array, " many"]
    factors: Float[Array, "pattern few normal"]


def at_each_size(
    region: Region, levels: Levels, nuisances: Nuisance, priors: Priors, one_serves: Bool[Array, ""]
) -> tuple[Node, Evidence, Float[Array, "size texture pattern"]]:
    """The nodes, on new first axes for size and texture; their evidence; and `_over_scales`'s logarithms.

    If `one_serves`, the middle size stands for all, which is enough to find the region.
    """
    step = jnp.minimum(NODE_STEP, MOST_NODE_STEP * region.scales.radius / (region.scales.growth + 1e-9))
    # Each node's prior for the first score is a narrow Gaussian about it, or else the whole prior.
    score_means = (-region.pose.scores).at[0].multiply(one_serves)
    score_sds = jnp.ones(MODES).at[0].set(jnp.where(one_serves, 1, NODE_SD * step))

    @jit
    def at(swelling: Array) -> Node:
        linear = linearize(region, swelling, priors)
        node = functools.partial(_node, region, levels, priors, linear, swelling, (score_means, score_sds))
        return jax.lax.map(lambda each: node(*each), (stacked(priors.textures), nuisances))

    unused = jax.tree.map(jnp.zeros_like, jax.eval_shape(at, step))
    unused = unused._replace(found=unused.found._replace(log_weight=unused.found.log_weight + NEVER))
    nodes = jax.lax.map(lambda n: jax.lax.cond(one_serves & (n != 0), lambda _: unused, at, n * step), NODES)
    log_priors = -((region.pose.scores[0] + NODES * step) ** 2) / (2 * (1 - (NODE_SD * step) ** 2))
    determined = nodes.found.determined[len(NODES) // 2, :, : len(region.activity.texture)].sum(axis=1)
    gains, log_scales = _over_scales(nodes.squares, determined[:, None], priors.texture_scale_sd)
    return nodes, Evidence(nodes.found.log_weight + gains, log_priors), log_scales


def _node(
    region: Region,
    levels: Levels,
    priors: Priors,
    linear: Linear,
    swelling: Float[Array, ""],
    scores: tuple[Float[Array, " mode"], Float[Array, " mode"]],
    texture: Texture,
    nuisance: Nuisance,
) -> Node:
    observed, effects = region.probes.observation.activity - region.aliased(), linear.effects.joined()
    count = len(observed)
    whitened = nuisance.whitened(jnp.vstack([effects[:, :count], observed - linear.offset[:count]]))
    columns, residual = whitened[:-1], whitened[-1]
    quantities = (effects[:, count:] - matmul(columns, nuisance.cross)).T
    picks = Parameters.of(jnp.eye(len(effects)), region)
    readouts = jnp.concatenate(Readouts(quantities, picks.scores, picks.motion, picks.psf))

    texture_sds = texture.sd * levels.amplitude * linear.dilution * term_sds(texture.length, region.box.ndim)
    mean, sds = _independent_priors(region, levels, priors, texture_sds, scores)
    kinds = patterns(priors, texture, linear, levels, region.frame.axial)
    found = components(columns, residual, readouts, mean, sds, kinds)
    squares = jnp.sum(divide(found.parameters[:, : len(texture_sds)], texture_sds) ** 2, axis=-1)

    at_node = region.pose.scores.at[0].add(swelling)
    offsets = jnp.concatenate([linear.offset[count:] + matmul(residual, nuisance.cross), at_node])
    own, log_determinant = len(nuisance.remainder), jnp.log(jnp.diag(nuisance.root) / levels.amplitude).sum()
    found = found._replace(
        # The prior is flat in the total, which the scan measures. The dilution undoes the evidence's flat
        # prior on the mean, so it must be trusted just as far.
        log_weight=found.log_weight - log_determinant - jnp.log(linear.dilution),
        readouts=found.readouts.at[:, : len(offsets)].add(offsets),
        shared=found.shared.at[:own, :own].add(nuisance.remainder),
    )
    return Node(found, squares, columns, residual, quantities, sds, kinds.factor)


def _independent_priors(
    region: Region,
    levels: Levels,
    priors: Priors,
    texture_sds: Float[Array, " term"],
    scores: tuple[Array, Array],
) -> tuple[Float[Array, " many"], Float[Array, " many"]]:
    """The means and standard deviations of the parameters that `patterns` leaves."""
    around, none = region.surroundings, (jnp.zeros(0), 0)
    pairs = Parameters(
        texture=(0, texture_sds),
        scores=scores,
        motion=(0 * region.pose.motion, 1),
        psf=(0, 1),
        interpolation=priors.interpolation,
        edge=(0, priors.edge_blur * region.scales.plausible_sd**2),
        background=(jnp.sum(around.shell * around.smooth), levels.amplitude + jnp.abs(levels.background)),
        neighbours=(0, priors.neighbour_sd),
        contact=(0, jnp.minimum(region.scales.surface_sd, region.box.blur)),
        profile=none,
        halo=none,
        breathing=none,
    )
    means, sds = zip(*(jnp.broadcast_arrays(*pair) for pair in pairs), strict=True)
    return jnp.hstack(means), jnp.hstack(sds)


def _over_scales(
    squares: Float[Array, "size texture pattern"], determined: Float[Array, "texture 1"], log_sd: Scalar
) -> tuple[Float[Array, "size texture pattern"], Float[Array, "size texture pattern"]]:
    """What the log evidence gains if the texture's scale is unknown, and the mean logarithm δ of that scale.

    Each coefficient that the data determine costs δ more, and the squared scores count e^(−2δ) times as much
    (MacKay, 1992).
    """
    logs, log_priors = log_sd * SCALE_SCORES, jax.nn.log_softmax(-(SCALE_SCORES**2) / 2)
    gains = log_priors - determined[..., None] * logs - squares[..., None] * jnp.expm1(-2 * logs) / 2
    return jax.nn.logsumexp(gains, axis=-1), matmul(jax.nn.softmax(gains), logs)
