"""What the scan says near a region: local averages of the activity, with no bias from a penalty.

One Newton step from a penalized image λ₀ gives λ₀ + F⁻¹g, whose error has covariance F⁻¹. Here g is the
likelihood's gradient, which is exact, and F its information, taken as κ F̃ κ with F̃ a convolution and κ smooth
(Fessler and Rogers, 1996). The error of that approximation multiplies only λ − λ₀.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.compiling import jit
from margpl.numerics import divide
from margpl.projectors.projector import Projector
from margpl.pytrees import map_alike
from margpl.refine.box import (
    EDGE_SD,
    OBSERVED,
    PROBES,
    Box,
    Frame,
    averaging,
    gaussians,
    interpolating,
    probe_indices,
    separable,
)
from margpl.refine.shapes import Surface
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.spectrum import Spectrum, data_spectrum, frequencies, multiplicity

LEAST_EXPECTED = 0.2  # Of the mean bin. Emptier bins would make F far from a convolution.
LEAST_INFORMATION = 1e-3  # Of its largest. Below that, F̃ is mostly the error of taking F for a convolution.
FITTED_BAND = (0.25, 1.2)  # The frequencies, in radians per voxel, from which the blur is read.


class Fitted(NamedTuple):
    """An image, and the gradient g of the likelihood there."""

    image: Float[Array, "*grid"]
    gradient: Float[Array, "*grid"]


class Information(NamedTuple):
    """F̃ for κ = 1 near one region, and the σ in mm of the Gaussian blur that falls off as it does."""

    spectrum: Spectrum
    blur: Float[Array, ""]


class Scan(NamedTuple):
    """What all the regions share in one round.

    Attributes:
        activity: The penalized image.
        additive, attenuation: How that would change with one standard deviation of each error.
        certainty: κ, which is zero outside the field of view.
        matter: The share of each voxel that is not air.
        template: The part of the image that the regions account for.
    """

    activity: Fitted
    additive: Fitted
    attenuation: Fitted
    certainty: Float[Array, "*grid"]
    matter: Float[Array, "*grid"]
    template: Float[Array, "*grid"]


class Template(NamedTuple):
    """The share of each voxel that is inside, the excess activity, and that as the projector needs it.

    The last has the blur that the system model lacks, from motion for one, or is sharpened.
    """

    inside: Float[Array, "*grid"]
    excess: Float[Array, "*grid"]
    as_seen: Float[Array, "*grid"]


class Observation(NamedTuple):
    """Averages at the `chosen` probes, and images on the box's lattice.

    Attributes:
        seen: Which of the probes lie in the field of view. All else is zero for the rest.
        flat, neighbours: The averages of an image of ones, and of the other regions' templates.
        aliasing: What the lattice misses of the averages of the region's own shape, where that is thin.
        field: The share of each cell that is in the field of view.
        smooth_image, neighbours_image: What no region accounts for, and what the others do.
    """

    chosen: Int[Array, " probe"]
    seen: Bool[Array, " probe"]
    activity: Float[Array, " probe"]
    noise: Float[Array, "probe probe"]
    additive: Float[Array, " probe"]
    attenuation: Float[Array, " probe"]
    flat: Float[Array, " probe"]
    neighbours: Float[Array, " probe"]
    aliasing: Float[Array, " probe"]
    field: Float[Array, "*cells"]
    matter: Float[Array, "*cells"]
    smooth_image: Float[Array, "*cells"]
    neighbours_image: Float[Array, "*cells"]


def weights_of(likelihood: Likelihood, expected: Float[Array, "view *bins"]) -> Float[Array, "view *bins"]:
    return likelihood.information(expected, LEAST_EXPECTED * expected.mean())


@jit
def fitted(likelihood: Likelihood, image: Float[Array, "*grid"]) -> Fitted:
    expected = likelihood.expected(image)
    residual = likelihood.weighted_residual(expected, LEAST_EXPECTED * expected.mean())
    return Fitted(image, likelihood.projector.adjoint(residual))


def information_at(
    likelihood: Likelihood,
    image: Float[Array, "*grid"],
    sensitivity: Float[Array, "*grid"],
    centres: list[Float[Array, " dim"]],
    frame: Frame,
) -> tuple[Float[Array, "*grid"], list[Information]]:
    """κ, and F̃ near each of some world points."""
    weights, certainty = _certainty(likelihood, image, sensitivity)
    return certainty, map_alike(
        functools.partial(_near, likelihood.projector, weights, certainty, frame), centres
    )


@jit
def _certainty(likelihood: Likelihood, image: Array, sensitivity: Array) -> tuple[Array, Array]:
    weights = weights_of(likelihood, likelihood.expected(image))
    certainty = jnp.sqrt(jnp.maximum(sensitivity * likelihood.projector.adjoint(weights), 0))
    return weights, certainty / certainty.max()


@jit
def _near(projector: Projector, weights: Array, certainty: Array, frame: Frame, centre: Array) -> Information:
    shape = certainty.shape
    positions = jnp.meshgrid(*frame.voxels(shape), indexing="ij", sparse=True)
    gaps = sum((axis - at) ** 2 for axis, at in zip(positions, frame.from_world(centre), strict=True))
    voxel = jnp.stack(jnp.unravel_index(jnp.argmin(jnp.where(certainty > 0, gaps, jnp.inf)), shape))
    spectrum = data_spectrum(projector, weights, certainty > 0, voxel, shape) / certainty[*voxel] ** 2
    return Information(spectrum, _blur(spectrum, shape, frame))


def _blur(spectrum: Spectrum, shape: tuple[int, ...], frame: Frame) -> Float[Array, ""]:
    """Tomography's information is exp(−σ²k²) over the transverse frequency. This fits σ."""
    squares = [
        (jnp.asarray(k) / step) ** 2 for k, step in zip(frequencies(shape), frame.spacing, strict=True)
    ]
    square, transverse = (
        sum(squares),
        sum(k * (1 - axial) for k, axial in zip(squares, frame.axial, strict=True)),
    )
    low, high = (np.square(limit) / frame.spacing.max() ** 2 for limit in FITTED_BAND)
    transfer = spectrum * jnp.sqrt(transverse) + 1e-30
    weights = jnp.sqrt(transfer) * (transverse > low) * (square < high)
    centred = square - divide(jnp.sum(weights * square), weights.sum())
    slope = divide(jnp.sum(weights * centred * jnp.log(transfer)), jnp.sum(weights * centred**2))
    return jnp.sqrt(jnp.maximum(-slope, frame.spacing.min() ** 2 / 12))


@jit
def observe(
    scan: Scan,
    frame: Frame,
    information: Information,
    box: Box,
    surface: Surface,
    own: Template,
) -> Observation:
    shape, field = scan.certainty.shape, 1.0 * (scan.certainty > 0)
    voxels = frame.voxels(shape)
    to_probes = gaussians(box.probes, voxels, box.probe_sd)
    flat = separable(field, to_probes).ravel()
    nearness = separable(surface.distance, interpolating(box.probes, box.cells)).ravel()
    chosen = jax.lax.top_k(jnp.where(flat > 0.5, nearness, -jnp.inf), OBSERVED[box.ndim])[1]
    seen = flat[chosen] > 0.5

    def averages(image: Array) -> Array:
        return separable(image, to_probes).ravel()[chosen] * seen

    # Where the scan holds next to no information, λ₀ stays, and may err by the largest activity nearby.
    pilot_variance = averages(scan.certainty * scan.activity.image).max() ** 2
    floor = 1 / pilot_variance + LEAST_INFORMATION * information.spectrum.max()
    spectrum = information.spectrum + floor
    variances = (information.spectrum + floor**2 * pilot_variance) / spectrum**2
    doubt = divide(averages(field), averages(scan.certainty))

    def unbiased(each: Fitted) -> Array:
        step = jnp.fft.irfftn(jnp.fft.rfftn(divide(each.gradient, scan.certainty)) / spectrum, shape)
        return averages(each.image) + doubt * averages(field * step)

    to_cells = averaging(box.cells, voxels, jnp.maximum(EDGE_SD * box.cell, frame.spacing / 2))
    edges = zip(box.cells, voxels, box.cell, frame.spacing, strict=True)
    in_grid = [
        jnp.clip((of[-1] / 2 + step / 2 - jnp.abs(at - of[-1] / 2)) / cell + 0.5, 0, 1)
        for at, of, cell, step in edges
    ]
    in_field = separable(
        field, [each * share[:, None] for each, share in zip(to_cells, in_grid, strict=True)]
    )
    on_cells = separable(
        in_field * surface.inside(), gaussians(box.probes, box.cells, box.probe_sd_on_cells(frame))
    )
    neighbours = scan.template - own.as_seen
    return Observation(
        chosen,
        seen,
        activity=unbiased(scan.activity),
        noise=_noise(variances, shape, frame, box, chosen) * jnp.outer(doubt, doubt),
        additive=unbiased(scan.additive),
        attenuation=unbiased(scan.attenuation),
        flat=averages(field),
        neighbours=averages(neighbours),
        aliasing=averages(field * own.inside) - on_cells.ravel()[chosen] * seen,
        field=in_field,
        matter=separable(scan.matter, to_cells),
        smooth_image=separable(scan.activity.image - scan.template, to_cells),
        neighbours_image=separable(neighbours, to_cells),
    )


def _noise(
    variances: Spectrum, shape: tuple[int, ...], frame: Frame, box: Box, chosen: Int[Array, " probe"]
) -> Float[Array, "probe probe"]:
    """The covariance of the probes' averages of an image whose error has this power spectrum."""
    lags = np.arange(1 - PROBES[box.ndim], PROBES[box.ndim])[:, None]
    axes = zip(frequencies(shape), frame.spacing, box.probe_step, box.probe_sd, strict=True)
    waves = [
        jnp.exp(1j * lags * step * k.ravel() / voxel - (sd * k.ravel() / voxel) ** 2)
        for k, voxel, step, sd in axes
    ]
    by_lag = separable(multiplicity(shape) * variances + 0j, waves).real
    return by_lag[*(index[:, None] - index + lags.max() for index in probe_indices(chosen, box.ndim))]
