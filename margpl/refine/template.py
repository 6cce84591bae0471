"""The regions' part of the activity, t = Σ c(x) f(x; z), and its derivatives."""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import occupancy
from margpl.boundary.window import Window
from margpl.geometry.neighbours import neighbour_offsets
from margpl.numerics import einsum, matmul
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


class Part(NamedTuple):
    """One region's template in its window, to first order in the parameters.

    Attributes:
        fraction, distance: The share of each voxel that is inside, and its signed distance in voxels.
        mean_terms: The mean of each of the polynomial's terms over the region.
        activity: c(x) f(x).
        spectrum: That of the activity as the projector should see it: sharpened.
        slopes: The spectrum's derivatives by z, by the sharpening, and by this region's contrasts.
    """

    fraction: Float[Array, "*window"]
    distance: Float[Array, "*window"]
    mean_terms: Float[Array, " term"]
    activity: Float[Array, "*window"]
    spectrum: Complex[Array, "*frequencies"]
    slopes: Complex[Array, "parameter *frequencies"]


def term_degrees(ndim: int) -> list[int]:
    return [degree for degree in range(3) for _ in range(math.comb(ndim + degree - 1, degree))]


def _terms(offsets: Float[Array, "*window dim"]) -> Float[Array, "term *window"]:
    axes = jnp.moveaxis(offsets, -1, 0)
    squares = [a * b for a, b in itertools.combinations_with_replacement(axes, 2)]
    return jnp.stack([jnp.ones_like(axes[0]), *axes, *squares])


def linearize(
    region: Boundary, parameters: Parameters, index: int, window: Window, excess_blur: Float[Array, " dim"]
) -> Part:
    """The part of the region numbered `index`, whose boundary alone is `region`."""
    grid, moved = window.grid, region.moved(parameters.z)

    def sample(points: Array) -> tuple[Array, Array, Array]:
        where, loadings = moved.region_at(0, points)
        inside, rise = jax.jvp(
            lambda distance: occupancy(where._replace(distance=distance), grid.steps),
            (where.distance,),
            (jnp.ones_like(where.distance),),
        )
        return inside, where.distance / grid.voxel_size, rise[..., None] * loadings

    fraction, distance, fraction_slopes = (
        sample(grid.points()) if grid.ndim == 2 else jax.lax.map(sample, grid.points())
    )
    (spline,) = moved.splines
    terms = _terms((grid.points() - spline.centre) / jnp.maximum(spline.coefficients.mean(), grid.voxel_size))
    contrast = einsum("t,t...->...", parameters.contrasts[index], terms)
    columns = jnp.concatenate([jnp.moveaxis(fraction_slopes, -1, 0) * contrast, terms * fraction])
    spectra = jnp.fft.rfftn(columns, axes=range(1, 1 + grid.ndim))
    by_z, by_contrast = spectra[: len(parameters.z)], spectra[len(parameters.z) :]

    axes = zip(excess_blur, neighbour_offsets(grid.ndim), strict=True)
    unblur = sum(variance / 2 * difference_spectrum(grid.shape, offset) for variance, offset in axes)
    gain = 1 + parameters.sharpening * unblur
    plain = jnp.tensordot(parameters.contrasts[index], by_contrast, 1, precision="highest")
    return Part(
        fraction=fraction,
        distance=distance,
        mean_terms=matmul(terms.reshape(len(terms), -1), fraction.ravel()) / (fraction.sum() + 1e-6),
        activity=contrast * fraction,
        spectrum=gain * plain,
        slopes=jnp.concatenate([gain * by_z, (unblur * plain)[None], gain * by_contrast]),
    )
