"""The image: λ = u + the regions' templates, with a penalty on u that gives way at its edges."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.compiling import jit
from margpl.geometry.neighbours import eroded, smoothed
from margpl.numerics import Scalar
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights, squared_differences
from margpl.projectors.attenuation import AIR_PER_CM, TISSUE_PER_CM
from margpl.projectors.projector import Projector, attenuation_map
from margpl.pytrees import pytree, stacked
from margpl.refine.observation import Information
from margpl.solvers import accelerated
from margpl.solvers.evidence import evidence_factor
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import START_PASSES, Start

EDGE = 0.1  # A step between voxels of more than this share of the local level is taken for an edge.
EDGE_POWER = 0.85  # A weight falls as the squared step to this power: ½ would be total variation.
RIM_VOXELS = 4
AIR_SHARE = 0.01


@pytree
class AroundTemplate:
    """β R(λ − template)."""

    weights: Weights
    template: Float[Array, "*grid"]
    beta: Scalar
    model_lasts = True

    def quadratic_at(self, image: Float[Array, "*grid"], field: Bool[Array, "*grid"]) -> LocalModel:
        quadratic = Quadratic(self.weights.within(field), self.beta)
        return LocalModel(quadratic, -quadratic.gradient(self.template))


@jit
def matter_and_first_image(
    projector: Projector, start: Start
) -> tuple[Float[Array, "*grid"], Float[Array, "*grid"]]:
    """The share of each voxel that is not air, which without a map is all of it; and an image to start from.

    In that, air is all but empty. Solvers empty it slowly, and until they have, it passes for scatter.
    """
    mu = attenuation_map(projector)
    matter = jnp.ones(start.image.shape) if mu is None else jnp.clip(mu / TISSUE_PER_CM, 0, 1)
    is_air = ~start.in_object if mu is None else ~start.in_object & (mu <= AIR_PER_CM)
    return matter, start.image * jnp.where(eroded(is_air, 1), AIR_SHARE, 1)


def improve(
    likelihood: Likelihood, penalty: AroundTemplate, start: Start, result: Reconstruction, iterations: int
) -> Reconstruction:
    """Go on from `result` for at most this many iterations."""
    start = start._replace(image=result.image)
    better = accelerated.solve(likelihood, penalty, start, accelerated.TOLERANCE, iterations)
    return better._replace(passes=result.passes + better.passes - START_PASSES)


@jit
def relearned(
    penalty: AroundTemplate,
    uniform: Weights,
    image: Float[Array, "*grid"],
    start: Start,
    certainty: Float[Array, "*grid"],
    informations: list[Information],
    choose_beta: bool,
) -> AroundTemplate:
    """The weights of an edge-preserving penalty at u, and a β under which the data are likelier.

    Each pair has its own weight, so an edge is still smoothed along itself, and makes no specks.
    """
    smooth = image - penalty.template
    steps = squared_differences(smooth, uniform.offsets) / (EDGE * start.local_level) ** 2
    field = start.sensitivity > 0
    flatness = 1 / (1 + jax.vmap(smoothed, (0, None))(steps, field)) ** EDGE_POWER
    # Edges say nothing of how smooth the tissue is. Nor does the object's rim, unless it has no more.
    tissue = (eroded(start.in_object, RIM_VOXELS) + 1e-3 * start.in_object) * smoothed(
        flatness.min(axis=0), field
    ) ** 3
    data = stacked(informations).spectrum.mean(axis=0) * jnp.average(certainty**2, weights=tissue)
    factor = evidence_factor(Quadratic(penalty.weights, penalty.beta), smooth, tissue, start, data)
    return AroundTemplate(
        uniform.scaled(flatness), penalty.template, jnp.where(choose_beta, factor, 1) * penalty.beta
    )
