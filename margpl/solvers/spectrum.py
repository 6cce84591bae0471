"""The objective's curvature near one voxel, as a convolution, which Fourier transforms diagonalize."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from margpl.compiling import jit
from margpl.geometry.neighbours import Offset, eroded, smoothed
from margpl.numerics import Scalar, divide, einsum
from margpl.penalties.quadratic import Quadratic
from margpl.projectors.projector import Projector

Spectrum = Float[Array, "*frequencies"]


def frequencies(shape: tuple[int, ...]) -> list[np.ndarray]:
    """Radians per voxel along each axis, in the layout of `rfftn`."""
    axes = [*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1])]
    return [2 * np.pi * axis for axis in np.meshgrid(*axes, indexing="ij", sparse=True)]


def multiplicity(shape: tuple[int, ...]) -> Float[np.ndarray, "*frequencies"]:
    """Σ multiplicity × conj(rfftn a) × rfftn b is the inner product of a and b."""
    last = frequencies(shape)[-1]
    return np.where((last == 0) | np.isclose(last, np.pi), 1, 2) / np.prod(shape)


def difference_spectrum(shape: tuple[int, ...], offset: Offset) -> Spectrum:
    """The eigenvalues of Σ (λ_i − λ_{i + offset})²."""
    return 2 - 2 * jnp.cos(
        sum(jnp.asarray(k) * step for k, step in zip(frequencies(shape), offset, strict=True))
    )


def penalty_spectrum(penalty: Quadratic, where: Float[Array, "*grid"], shape: tuple[int, ...]) -> Spectrum:
    """P: the penalty's Hessian, with its weights averaged over `where`."""
    means = divide(einsum("k...,...->k", penalty.weights.values, where), where.sum())
    spectra = jnp.stack([difference_spectrum(shape, offset) for offset in penalty.weights.offsets])
    return 2 * penalty.beta * einsum("k,k...->...", means, spectra)


@functools.partial(jit, static_argnames="shape")
def data_spectrum(
    projector: Projector,
    weights: Float[Array, "view *bins"],
    field: Bool[Array, "*grid"],
    voxel: Int[Array, " dim"],
    shape: tuple[int, ...],
) -> Spectrum:
    """F: the Fisher information Aᵀ diag(weights) A, from its response to a point at `voxel`."""
    point = projector.forward(jnp.zeros(projector.grid.shape).at[*voxel].set(1))
    response = projector.adjoint(point * weights)
    # The response falls off slowly, and cutting it sharply would ring. Where the field of view cuts it, its
    # mirror image stands in.
    known = functools.reduce(
        lambda each, _: smoothed(each, jnp.ones(field.shape, bool)), range(3), 1.0 * eroded(field, 1)
    )
    pair = jnp.stack([response, jnp.ones_like(response)]) * (known + 1e-3 * field)
    for axis, size in enumerate(shape):
        indices = voxel[axis] + np.fft.fftfreq(size, 1 / size).round().astype(int)
        length = response.shape[axis]
        to_border = jnp.minimum(indices + 1, length - indices).reshape(-1, *[1] * (len(shape) - axis - 1))
        pair = jnp.take(pair, indices, axis + 1, mode="clip") * jnp.clip(to_border / 4, 0, 1) ** 2
    axes = tuple(range(1, pair.ndim))
    total, weight = pair + jnp.roll(jnp.flip(pair, axes), (1,) * len(axes), axes)
    lags = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij", sparse=True)
    spectrum = jnp.fft.rfftn(divide(total, weight) * math.prod(np.cos(np.pi * lag) ** 2 for lag in lags)).real
    return jnp.maximum(spectrum, 1e-7 * spectrum.max())


class Curvature(NamedTuple):
    """The data's share of the Hessian, F, and the penalty's, P."""

    data: Spectrum
    penalty: Spectrum

    @property
    def resolved(self) -> Spectrum:
        """F / (F + P): how much of each frequency in the truth reaches the reconstruction."""
        return self.data / (self.data + self.penalty)

    def with_penalty_times(self, factor: Scalar) -> Curvature:
        return Curvature(self.data, factor * self.penalty)
