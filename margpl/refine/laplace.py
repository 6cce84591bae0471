"""The Laplace posterior of the regions' means, backgrounds and volumes, split by the source of error."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import volumes_and_loadings
from margpl.intervals import Uncertainty
from margpl.numerics import divide, einsum, matmul
from margpl.refine.newton import Template, inner, precision, solve
from margpl.refine.prior import Prior
from margpl.refine.template import Group, contrast_indices
from margpl.solvers.spectrum import Curvature
from margpl.uptake import SHELL_VOXELS

EDGE_ERROR = 0.06  # The contrast's relative error, times the region's radius in voxels.


def laplace_posterior(
    boundary: Boundary,
    groups: Sequence[Group],
    template: Template,
    smooth: Float[Array, "*grid"],
    background: Float[Array, "*grid"],
    curvatures: Sequence[Curvature],
    prior: Prior,
    sharpenable: Float[Array, ""],
) -> Uncertainty:
    """For a quantity e, v = H⁻¹e is its sensitivity, and vᵀHv its variance: each term of H is one source.

    Args:
        boundary: At the fitted z.
        smooth: u.
        background: How far each voxel counts as background: it is in the object and in no region.
        sharpenable: The share of the projector's excess blur that could be made up for.
    """
    parameters, regions, grid = template.parameters, len(boundary.shapes), groups[0].window.whole
    z, (volumes, growth) = slice(len(parameters.z)), volumes_and_loadings(boundary, grid)
    values = jnp.zeros(3 * regions).at[2 * regions :].set(volumes)
    by_parameter = jnp.zeros((len(prior.pull), 3 * regions)).at[z, 2 * regions :].set(growth.T)
    by_voxel = []
    for part, (members, window), curvature in zip(template.parts, groups, curvatures, strict=True):
        shells = window.cut(background) * (part.distance < -1) * (part.distance > -1 - SHELL_VOXELS)
        weights = jnp.concatenate(
            [part.fraction, jax.vmap(_typical_part, (0, None))(shells, window.cut(smooth))]
        )
        means = divide(weights, weights.sum(axis=range(1, weights.ndim), keepdims=True))
        own = np.array(members)
        quantities = np.concatenate([own, regions + own])
        values = values.at[quantities].set(einsum("q...,...->q", means, window.cut(smooth)))
        values = values.at[own].add(jnp.sum(part.mean_terms * parameters.contrasts[own], axis=1))
        spectra = jnp.fft.rfftn(means, axes=range(1, means.ndim))
        by_voxel.append(
            jnp.zeros((3 * regions, *spectra.shape[1:]), spectra.dtype).at[quantities].set(spectra)
        )
        by_parameter = by_parameter.at[contrast_indices(parameters)[own], own[:, None]].add(part.mean_terms)
        # Where the template rises, u falls to keep the data fitted.
        by_parameter -= matmul(part.chain.T, inner(part.slopes, curvature.resolved, by_voxel[-1], part.shape))

    sensitivity = solve(precision(template, curvatures, prior), by_parameter)
    is_rigid = jnp.any(boundary.rigid_factor != 0, axis=0)
    kinds = jnp.full(len(prior.pull), 2).at[z].set(is_rigid.astype(int))
    shape, registration, smoothing = (
        matmul(own.T, matmul(prior.precision, own))
        for own in (sensitivity * (kinds == k)[:, None] for k in range(3))
    )
    counting = jnp.zeros_like(smoothing)
    for part, (data, penalty), own_spectra in zip(template.parts, curvatures, by_voxel, strict=True):
        of_template = jnp.tensordot(matmul(part.chain, sensitivity).T, part.slopes, 1, precision="highest")
        of_smooth = (own_spectra - data * of_template) / (data + penalty)
        counting += inner(of_smooth + of_template, data, of_smooth + of_template, part.shape)
        smoothing += inner(of_smooth, penalty, of_smooth, part.shape)
    # Detail that the shape cannot follow, and how a voxel is sampled, move the edge by a little.
    radii = jnp.stack([each.thickness for each in boundary.shapes]) / grid.voxel_size
    edge_sd = parameters.contrasts[:, 0] * EDGE_ERROR * (2 - sharpenable) / jnp.maximum(radii, 1)
    # Blur that was not made up for also takes a little of the contrast from the background beside it.
    spill_sd = 0.03 * parameters.contrasts[:, 0] * EDGE_ERROR * (1 - sharpenable)
    shape += jnp.diag(jnp.concatenate([edge_sd, spill_sd, jnp.zeros(regions)]) ** 2)
    return Uncertainty(values, jnp.stack([counting, shape, registration, smoothing]))


def _typical_part(shell: Float[Array, "*window"], smooth: Float[Array, "*window"]) -> Float[Array, "*window"]:
    """Without the voxels far from the shell's median, which belong to another organ or to the air."""
    median = jnp.nanmedian(jnp.where(shell > 0.5, smooth, jnp.nan))
    return shell * (smooth > median / 1.5) * (smooth < median * 1.5)
