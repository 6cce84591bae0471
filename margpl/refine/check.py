"""Checking the anatomy's position against the scan."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from margpl.numerics import matmul
from margpl.refine.model import RegionModel
from margpl.refine.prior import SLACK_SD_MM
from margpl.refine.state import State, covariance_of
from margpl.solvers.start import Start

CHECK_ROUND = 3  # Until this round, the regions may shift freely.
DISAGREEMENT = {2: 9.21, 3: 11.34}  # The 99th percentile of χ².
NEGLIGIBLE_SHIFT_VOXELS = 0.25


def shift_mm(model: RegionModel, state: State) -> Float[Array, " dim"]:
    return matmul(model.boundary.rigid_factor, state.template.parameters.z)[: model.boundary.ndim]


def needs_slack(start: Start, model: RegionModel, state: State) -> Bool[Array, ""]:
    """Whether the regions may shift freely in this round: they may if the posterior cannot explain it."""
    ndim = model.boundary.ndim
    trifle = NEGLIGIBLE_SHIFT_VOXELS * model.windows[0].grid.voxel_size

    def is_surprising(shift: Array, covariance: Array) -> Array:
        surprise = matmul(shift, jnp.linalg.solve(covariance + 1e-6 * jnp.eye(ndim), shift))
        return (surprise > DISAGREEMENT[ndim]) & (jnp.linalg.norm(shift) > trifle)

    slack = SLACK_SD_MM * state.template.parameters.z[-ndim:]
    slack_is_real = is_surprising(slack, SLACK_SD_MM**2 * covariance_of(start, model, state)[-ndim:, -ndim:])
    # Later rounds may still pull the regions beyond their stated error, once the slack has been taken up.
    stated = model.boundary.rigid_factor[:ndim, :-ndim]
    has_strayed = (state.round > CHECK_ROUND + 2) & is_surprising(
        shift_mm(model, state), matmul(stated, stated.T)
    )
    return jnp.where(state.round == CHECK_ROUND, slack_is_real, state.slack_is_open | has_strayed)
