"""The regions' part of the activity, t = Σ c(x) f(x; z), and its derivatives."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, Int

from margpl.boundary.level_set import Boundary
from margpl.boundary.window import Window
from margpl.geometry.grid import by_planes
from margpl.geometry.neighbours import neighbour_offsets
from margpl.numerics import einsum
from margpl.solvers.spectrum import difference_spectrum


class Parameters(NamedTuple):
    """What the template depends on.

    Attributes:
        z: Where the boundaries lie within their posterior.
        sharpening: The share of the projector's excess blur that is really not in the data.
        contrasts: For each region, the coefficients of its contrast c(x), a quadratic polynomial.
    """

    z: Float[Array, " z"]
    sharpening: Float[Array, ""]
    contrasts: Float[Array, "region term"]


class Group(NamedTuple):
    """Regions so close that the scan blurs them together, and the window in which they are computed."""

    members: tuple[int, ...]
    window: Window


class Part(NamedTuple):
    """One group's template in its window, to first order in the parameters.

    Attributes:
        fraction, distance: The share of each voxel that is inside, and its signed distance in voxels.
        mean_terms: The mean of each of the polynomial's terms over the region.
        activity: c(x) f(x).
        spectrum: That of the group's activity as the projector should see it: sharpened.
        slopes: The spectrum's derivatives by the group's own coefficients, motion, contrasts and sharpening.
        chain: The derivatives of those by all the parameters, flattened.
    """

    fraction: Float[Array, "member *window"]
    distance: Float[Array, "member *window"]
    mean_terms: Float[Array, "member term"]
    activity: Float[Array, "member *window"]
    spectrum: Complex[Array, "*frequencies"]
    slopes: Complex[Array, "own *frequencies"]
    chain: Float[Array, "own parameter"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fraction.shape[1:]


def contrast_indices(parameters: Parameters) -> Int[np.ndarray, "region term"]:
    """Where the contrasts stand among all the parameters, flattened."""
    return len(parameters.z) + 1 + np.arange(parameters.contrasts.size).reshape(parameters.contrasts.shape)


def term_degrees(ndim: int) -> list[int]:
    return [degree for degree in range(3) for _ in range(math.comb(ndim + degree - 1, degree))]


def _terms(offsets: Float[Array, "*window dim"]) -> Float[Array, "term *window"]:
    axes = jnp.moveaxis(offsets, -1, 0)
    squares = [a * b for a, b in itertools.combinations_with_replacement(axes, 2)]
    return jnp.stack([jnp.ones_like(axes[0]), *axes, *squares])


def linearize(
    boundary: Boundary, parameters: Parameters, group: Group, excess_blur: Float[Array, " dim"]
) -> Part:
    grid, members = group.window.grid, np.array(group.members)
    moved = boundary.regions(*group.members).moved(parameters.z)
    contrasts = parameters.contrasts[members]

    def sample(points: Array) -> tuple[Array, ...]:
        covers = [shape.cover(points, grid.steps) for shape in moved.shapes]
        terms = jnp.stack(
            [_terms((points - s.centre) / jnp.maximum(s.mean_radius, grid.voxel_size)) for s in moved.shapes]
        )
        fraction, distance = (jnp.stack(each) for each in zip(*(cover[:2] for cover in covers), strict=True))
        levels = einsum("mt,mt...->m...", contrasts, terms)[..., None]
        by_shift = jnp.sum(levels * jnp.stack([cover.by_shift for cover in covers]), axis=0)
        by_shape = [level * cover.by_coefficient for level, cover in zip(levels, covers, strict=True)]
        by_boundary = jnp.concatenate([*by_shape, moved.by_motion(points, by_shift)], axis=-1)
        by_contrast = (terms * fraction[:, None]).reshape(-1, *fraction.shape[1:])
        columns = jnp.concatenate([jnp.moveaxis(by_boundary, -1, 0), by_contrast])
        return fraction, distance / grid.voxel_size, levels[..., 0] * fraction, columns

    fraction, distance, activity, columns = by_planes(sample, grid, axis=1)
    spectra = jnp.fft.rfftn(columns, axes=range(1, 1 + grid.ndim))
    plain = jnp.tensordot(contrasts.ravel(), spectra[len(moved.factor) :], 1, precision="highest")
    sums = columns[len(moved.factor) :].reshape(*contrasts.shape, -1).sum(axis=-1)

    axes = zip(excess_blur, neighbour_offsets(grid.ndim), strict=True)
    unblur = sum(variance / 2 * difference_spectrum(grid.shape, offset) for variance, offset in axes)
    gain = 1 + parameters.sharpening * unblur
    indices = contrast_indices(parameters)
    picked = np.eye(indices.max() + 1)[[*indices[members].ravel(), len(parameters.z)]]
    by_z = jnp.pad(moved.factor, ((0, 0), (0, indices.size + 1)))
    return Part(
        fraction=fraction,
        distance=distance,
        mean_terms=sums / (sums[:, :1] + 1e-6),
        activity=activity,
        spectrum=gain * plain,
        slopes=jnp.concatenate([gain * spectra, (unblur * plain)[None]]),
        chain=jnp.concatenate([by_z, picked]),
    )
