"""Checking the anatomy's position against the scan."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from margpl.boundary.window import Window
from margpl.numerics import matmul
from margpl.refine.model import RegionModel
from margpl.refine.prior import SLACK_SD_MM
from margpl.refine.state import State, covariance_of
from margpl.refine.template import Group, Part
from margpl.solvers.start import Start

CHECK_ROUND = 3  # Until this round, the regions may shift freely.
DISAGREEMENT = {2: 9.21, 3: 11.34}  # The 99th percentile of χ².
NEGLIGIBLE_SHIFT_VOXELS = 0.25
SEARCH_VOXELS = 8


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


def missed_shifts(start: Start, model: RegionModel, state: State) -> Float[Array, "region dim"]:
    """For each region, the shift in mm to a place nearby where its shape stands out far more, or zero.

    A region that starts clear of its activity feels no pull, and settles on the background.
    """
    ndim, regions = model.boundary.ndim, len(model.boundary.shapes)
    smooth = state.result.image - state.penalty.template
    stated_sd = jnp.linalg.norm(model.boundary.rigid_factor[:ndim, :-ndim], axis=1).max()
    means, backgrounds, _ = state.uncertainty.values.reshape(3, regions)
    sds = jnp.sqrt(jnp.diag(state.uncertainty.covariances.sum(axis=0)))

    def missed(window: Window, region: Array, fraction: Array, activity: Array) -> Array:
        shape, mean_over_region = window.grid.shape, jnp.fft.rfftn(fraction / fraction.sum()).conj()
        images = (window.cut(smooth) + activity, window.cut(start.in_object).astype(float))
        shifted_mean, in_object = (
            jnp.fft.irfftn(mean_over_region * jnp.fft.rfftn(i), shape).ravel() for i in images
        )
        lags = np.meshgrid(*(np.fft.fftfreq(size, 1 / size) for size in shape), indexing="ij")
        shifts = jnp.asarray(np.stack(lags, axis=-1).reshape(-1, ndim) @ window.grid.steps.T)
        reach = jnp.linalg.norm(shifts, axis=1) / jnp.maximum(
            4 * stated_sd, SEARCH_VOXELS * window.grid.voxel_size
        )
        step = shifted_mean - backgrounds[region]
        # Air is no cold region. And a best place at the limit of the search is the flank of another organ.
        contrast = jnp.abs(step) * (reach < 1) * ((step > 0) | (in_object > 0.99))
        best = contrast.argmax()
        least = 3 * jnp.abs(means[region] - backgrounds[region]) + 3 * sds[region]
        is_clear = (contrast[best] > jnp.maximum(least, 0.4 * backgrounds[region])) & (reach[best] < 0.85)
        return is_clear * shifts[best]

    def of_members(group: Group, part: Part) -> Array:
        return jax.vmap(functools.partial(missed, group.window))(
            jnp.array(group.members), part.fraction, part.activity
        )

    return model.by_region(of_members, state.template.parts)
