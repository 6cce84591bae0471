"""Learning from the scan where the smooth part u has edges, and how smooth it is elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.geometry.neighbours import eroded, smoothed
from margpl.numerics import Scalar, add_up
from margpl.penalties.quadratic import Quadratic, Weights, squared_differences
from margpl.refine.model import AroundTemplate, RegionModel
from margpl.refine.newton import Parts
from margpl.refine.state import State
from margpl.solvers.evidence import evidence_factor
from margpl.solvers.start import Start

RIM_VOXELS = 3
EDGE = 0.1  # A slope above this share of the background, per voxel, is taken for an edge.
LEAST_WEIGHT = 0.01
STIFF_BETA = 3.0


def surroundings(start: Start, model: RegionModel, parts: Parts) -> Float[Array, " region"]:
    """The activity a little way outside each region, as a share of the highest within it."""

    def share(image: Array, distance: Array) -> Array:
        outside = jnp.nanmedian(jnp.where(jnp.abs(distance + 4) < 1, image, jnp.nan))
        return jnp.nan_to_num(outside / jnp.max(image * (distance > 0)), nan=1, posinf=1)

    return model.by_region(
        lambda group, part: jax.vmap(share, (None, 0))(group.window.cut(start.image), part.distance), parts
    )


def _excess(start: Start, beta: Scalar) -> Float[Array, ""]:
    """How many times β is above `STIFF_BETA`. Edges must stay free all the same, or they drag the regions."""
    return jnp.maximum(beta / start.absolute_beta(STIFF_BETA), 1)


def first_weights(
    start: Start, model: RegionModel, parts: Parts, is_alone: Bool[Array, " region"], beta: Scalar
) -> Weights:
    """The object's edge starts free, or it would draw the regions to itself, unless it is a region's own."""
    reaches = jnp.where(is_alone, 2 * RIM_VOXELS, 0)
    own = model.assemble(
        [
            jnp.sum(jnp.moveaxis(part.distance, 0, -1) > -reaches[np.array(group.members)], axis=-1)
            for group, part in zip(model.groups, parts, strict=True)
        ]
    )
    return model.uniform.scaled(
        jnp.where(eroded(start.in_object | (own > 0), RIM_VOXELS), 1, LEAST_WEIGHT / _excess(start, beta))
    )


def learn_penalty(start: Start, model: RegionModel, state: State, choose_beta: bool) -> AroundTemplate:
    """Weights that give way at the edges of u, such as a lesion's that the MRI missed, and a better β."""
    smooth, penalty = state.result.image - state.penalty.template, state.penalty
    steps = (
        squared_differences(smooth, model.uniform.offsets)
        * model.uniform.values
        / (EDGE * start.local_level) ** 2
    )
    roughness = jnp.minimum(smoothed(add_up(steps), jnp.ones(smooth.shape, bool)), 1 / LEAST_WEIGHT - 1)
    flatness = 1 / (1 + roughness * _excess(start, penalty.beta))
    factor = jnp.ones(())
    if choose_beta:
        # Edges say nothing of how smooth the tissue is. Nor does the object's rim, unless it has no more.
        tissue = (eroded(start.in_object, RIM_VOXELS + 2) + 1e-3 * start.in_object) * flatness**3
        quadratic, shape = Quadratic(penalty.weights, penalty.beta), model.windows[0].grid.shape
        factor = evidence_factor(quadratic, smooth, tissue, start, state.data_spectra[0], shape)
    return AroundTemplate(model.uniform.scaled(flatness), penalty.template, factor * penalty.beta)
