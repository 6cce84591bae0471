"""A region's posterior at each of a few sizes, with each texture and each pattern of uptake.

Given those three the model is linear and Gaussian, so each combination's evidence is exact.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.numerics import divide, matmul
from margpl.pytrees import stacked
from margpl.refine.fields import term_sds
from margpl.refine.linear import linearize
from margpl.refine.mixture import Components, components
from margpl.refine.model import Levels, Parameters, Quantities, Region
from margpl.refine.nuisance import Nuisance
from margpl.refine.patterns import patterns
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
    """The posterior at one size, with the whitened model and the parameters' priors there.

    Attributes:
        found: Its weights are each component's evidence, with the texture's scale integrated out.
        log_prior: Of the size.
        log_scales: The mean logarithm of the texture's scale, over that in `sds`.
    """

    found: Components
    log_prior: Float[Array, ""]
    log_scales: Float[Array, "texture pattern"]
    columns: Float[Array, "parameter probe"]
    residual: Float[Array, " probe"]
    quantities: Float[Array, "quantity parameter"]
    sds: Float[Array, "texture many"]
    factors: Float[Array, "pattern few normal"]


def at_each_size(
    region: Region, levels: Levels, nuisance: Nuisance, priors: Priors, one_serves: Bool[Array, ""]
) -> Node:
    """The nodes, on a new first axis. If `one_serves`, the middle one stands for all sizes, which is enough
    to find the region.
    """
    step = jnp.minimum(NODE_STEP, MOST_NODE_STEP * region.scales.radius / (region.scales.growth + 1e-9))
    at = jax.jit(functools.partial(_node, region, levels, nuisance, priors, one_serves, step))
    unused = jax.tree.map(jnp.zeros_like, at.eval_shape(step))
    unused = unused._replace(found=unused.found._replace(log_weight=unused.found.log_weight - jnp.inf))
    return jax.lax.map(lambda n: jax.lax.cond(one_serves & (n != 0), lambda _: unused, at, n * step), NODES)


def _over_scales(
    found: Components, sds: Float[Array, "texture term"], priors: Priors
) -> tuple[Float[Array, "texture pattern"], Float[Array, "texture pattern"]]:
    """What the log evidence gains if the texture's scale is unknown, and that scale's mean logarithm.

    With the scale e^δ times as large, each coefficient that the data determine costs δ more, and the
    coefficients' squared scores count e^(−2δ) times as much (MacKay, 1992).
    """
    terms, logs = sds.shape[1], priors.texture_scale_sd * SCALE_SCORES[:, None, None]
    squares = jnp.sum(divide(found.parameters[..., :terms], sds[:, None]) ** 2, axis=-1)
    determined = found.determined[:, :terms].sum(axis=1, keepdims=True)
    gains = jax.nn.log_softmax(-(SCALE_SCORES**2) / 2)[:, None, None] - determined * logs
    gains -= squares * jnp.expm1(-2 * logs) / 2
    return jax.nn.logsumexp(gains, axis=0), jnp.sum(jax.nn.softmax(gains, axis=0) * logs, axis=0)


def _node(
    region: Region,
    levels: Levels,
    nuisance: Nuisance,
    priors: Priors,
    one_serves: Bool[Array, ""],
    step: Float[Array, ""],
    swelling: Float[Array, ""],
) -> Node:
    linear, observed = (
        linearize(region, swelling, priors),
        region.probes.observation.activity - region.aliased(),
    )
    effects, count = linear.effects.joined(), len(observed)
    whitened = nuisance.whitened(jnp.vstack([effects[:, :count], observed - linear.offset[:count]]))
    columns, residual = whitened[:-1], whitened[-1]
    quantities = (effects[:, count:] - matmul(columns, nuisance.cross)).T
    picks = Parameters.of(jnp.eye(len(effects)), region)
    readouts = jnp.concatenate(Readouts(quantities, picks.scores, picks.motion, picks.psf))

    def with_texture(texture: Texture) -> tuple[Array, Array]:
        """The means and standard deviations of the parameters that `patterns` leaves."""
        around, none = region.surroundings, (jnp.zeros(0), 0)
        texture_sd = texture.sd * levels.amplitude * linear.dilution
        pairs = Parameters(
            texture=(0, texture_sd * term_sds(texture.length, region.box.ndim)),
            scores=(
                (-region.pose.scores).at[0].multiply(one_serves),
                jnp.ones(MODES).at[0].set(jnp.where(one_serves, 1, NODE_SD * step)),
            ),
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

    mean, sds = jax.vmap(with_texture, out_axes=(None, 0))(stacked(priors.textures))
    kinds = patterns(priors, linear, levels, region.frame.axial)
    found = components(columns, residual, readouts, mean, sds, kinds)
    gain, log_scales = _over_scales(found, sds[:, : len(region.activity.texture)], priors)

    scores = region.pose.scores.at[0].add(swelling)
    offsets = jnp.concatenate([linear.offset[count:] + matmul(residual, nuisance.cross), scores])
    found = found._replace(
        # The prior is flat in the total, which the scan measures. This undoes the evidence's flat prior on
        # the mean, so it must be trusted just as far.
        log_weight=found.log_weight + gain - jnp.log(linear.dilution),
        readouts=found.readouts.at[..., : len(offsets)].add(offsets),
    )
    log_prior = -(scores[0] ** 2) / (2 * (1 - (NODE_SD * step) ** 2))
    return Node(found, log_prior, log_scales, columns, residual, quantities, sds, kinds.factor)
