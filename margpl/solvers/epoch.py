"""One sweep over the subsets, with variance reduction (SVRG) and an implicit step for the penalty."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.geometry.neighbours import smoothed
from margpl.numerics import divide
from margpl.penalties.quadratic import LocalModel
from margpl.solvers.likelihood import Likelihood

MOST_INNER_ITERATIONS = 1000
# A ray with a stray count pulls without bound as its voxels near zero. These keep that far off in an epoch,
# and never bind near the maximum.
LEAST_FACTOR, MOST_RATIO_GROWTH = 0.1, 1.5
# EM's steps are in proportion to the voxel. So that one near zero can recover, it steps as if it had this
# share of its neighbours' activity, and gave this many counts.
NEIGHBOURS_SHARE, LEAST_COUNTS = 0.25, 1e-3


def epoch(
    likelihood: Likelihood,
    penalty: LocalModel,
    sensitivity: Float[Array, "*grid"],
    anchor: Float[Array, "*grid"],
    expected: Float[Array, "view *bins"],
    step_size: Float[Array, ""],
) -> tuple[Float[Array, "*grid"], Float[Array, ""]]:
    """The image after one step from each subset, and how many times too short a stiff penalty left them.

    Only the objective's maximum stays where it is.
    """
    projector, views = likelihood.projector, len(expected)
    anchor_ratio = likelihood.counts / expected
    back_projected, strongest = likelihood.back_project(anchor_ratio)
    anchor_gradient = back_projected - sensitivity
    at_anchor = penalty.quadratic.diagonal(), penalty.quadratic.hessian()
    # A voxel that lives on a few rays feels their subset strongly, and takes steps to suit that one.
    rate = divide(step_size, jnp.maximum(strongest, sensitivity))

    headroom = NEIGHBOURS_SHARE * smoothed(anchor, sensitivity > 0) + divide(
        jnp.array(LEAST_COUNTS), sensitivity
    )
    stiffness = jnp.max(at_anchor[0] * anchor * rate)
    inner_iterations = jnp.clip(stiffness**0.6, 1, MOST_INNER_ITERATIONS).astype(int)
    # n iterations of FISTA go about as far as n + n²/8 plain ones.
    shortfall = jnp.maximum(stiffness / (inner_iterations + inner_iterations**2 / 8) / 2, 1)

    def proximal_step(image: Array, gradient: Array) -> Array:
        """Roughly maximize gradient·δ − δ²/(2 reach) − penalty(image + δ), by FISTA."""
        model = penalty.at(image, sensitivity > 0)
        diagonal, hessian = (
            at_anchor if model is penalty else (model.quadratic.diagonal(), model.quadratic.hessian())
        )
        reach = jnp.maximum(image, headroom) * rate
        damping = 1 / (1 + 1.5 * diagonal * reach)
        ascent = gradient - hessian(image) - model.tilt

        def project(change: Array) -> Array:
            return jnp.maximum(change, LEAST_FACTOR * anchor - image)

        def refine(count: int, changes: tuple[Array, Array]) -> tuple[Array, Array]:
            change, ahead = changes
            better = project(ahead + damping * (reach * (ascent - hessian(ahead)) - ahead))
            return better, better + count / (count + 3) * (better - change)

        first = project(damping * reach * ascent)
        return image + jax.lax.fori_loop(1, inner_iterations, refine, (first, first))[0]

    def update(image: Array, members: Array) -> tuple[Array, None]:
        ratio = likelihood.counts[members] / likelihood.expected(image, members)
        ratio = jnp.minimum(ratio, MOST_RATIO_GROWTH * anchor_ratio[members])
        correction = projector.adjoint((ratio - anchor_ratio[members]) * (views / len(members)), members)
        return proximal_step(image, anchor_gradient + correction), None

    return jax.lax.scan(update, anchor, likelihood.subset_table % views)[0], shortfall
