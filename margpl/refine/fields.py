"""Gaussian random fields on a box's lattice, as its probes see them."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.numerics import Scalar, matmul
from margpl.refine.box import (
    CELLS,
    PROBES,
    Box,
    Matrices,
    gaussians,
    probe_indices,
    separable,
)
from margpl.refine.observation import Observation

TERMS = {2: 9, 3: 6}  # Along each axis, in a smooth field's expansion.
NODES = np.linspace(-1, 1, 25)
TERMS_LENGTH = 0.5  # The correlation length whose eigenfunctions serve for all. They depend little on it.


def _matern(at: Float[Array | np.ndarray, " position"], length: Scalar) -> Float[Array, "position node"]:
    lags = np.sqrt(3) * abs(at[:, None] - NODES) / length
    return (1 + lags) * np.e**-lags


@functools.cache
def _eigenpairs(ndim: int) -> tuple[Float[np.ndarray, " term"], Float[np.ndarray, "node term"]]:
    variances, vectors = np.linalg.eigh(_matern(NODES, TERMS_LENGTH))
    return variances[-TERMS[ndim] :], vectors[:, -TERMS[ndim] :]


def matern_terms(positions: Float[Array, "dim cell"]) -> Matrices:
    """For each axis, the leading Karhunen-Loève terms of a Matérn-3/2 field of unit variance on [−1, 1]."""
    variances, vectors = _eigenpairs(len(positions))
    return [matmul(_matern(at, TERMS_LENGTH), vectors / np.sqrt(variances)) for at in positions]


def term_sds(length: Scalar, ndim: int) -> Float[Array, " term"]:
    """The coefficients' standard deviations, for a field of unit variance and another correlation length."""
    variances, vectors = _eigenpairs(ndim)
    along_axis = jnp.sqrt(jnp.sum(vectors * matmul(_matern(NODES, length), vectors), axis=0) / variances)
    return functools.reduce(jnp.kron, [along_axis] * ndim)


class Probes(NamedTuple):
    """The linear map from an image on the lattice to an `Observation`'s averages.

    Attributes:
        sd: That of their Gaussians, with the voxels' own width and any blur that the system model lacks.
    """

    box: Box
    observation: Observation
    sd: Float[Array, " dim"]

    @property
    def _kernels(self) -> Matrices:
        return gaussians(self.box.probes, self.box.cells, self.sd)

    def __call__(self, images: Float[Array, "*batch_and_cells"]) -> Float[Array, "*batch probe"]:
        averages = separable(images * self.observation.field, self._kernels)
        return (
            averages.reshape(*images.shape[: -self.box.ndim], -1)[..., self.observation.chosen]
            * self.observation.seen
        )

    def by_blur(self, image: Float[Array, "*cells"]) -> Float[Array, "dim probe"]:
        """The averages' derivatives by the variance of a blur along each axis."""
        kernels, columns = self._kernels, []
        for axis, (to, of, sd) in enumerate(zip(self.box.probes, self.box.cells, self.sd, strict=True)):
            rise = kernels[axis] * (((to[:, None] - of) / sd) ** 2 - 1) / (2 * sd**2)
            columns.append(
                separable(image * self.observation.field, [*kernels[:axis], rise, *kernels[axis + 1 :]])
            )
        return (
            jnp.stack(columns).reshape(len(columns), -1)[:, self.observation.chosen] * self.observation.seen
        )

    def of_terms(self, amplitude: Float[Array, "*cells"], terms: Matrices) -> Float[Array, "term probe"]:
        """The averages of `amplitude` times each product of the axes' `terms`."""
        ndim, pairs = self.box.ndim, zip(self._kernels, terms, strict=True)
        both = [(kernel[:, None] * term.T).reshape(-1, CELLS[ndim]) for kernel, term in pairs]
        averages = separable(amplitude * self.observation.field, both).reshape(
            (PROBES[ndim], TERMS[ndim]) * ndim
        )
        by_probe = averages.transpose(*range(0, 2 * ndim, 2), *range(1, 2 * ndim, 2)).reshape(
            PROBES[ndim] ** ndim, -1
        )
        return by_probe[self.observation.chosen].T * self.observation.seen

    def of_white_noise(self, density: Float[Array, "*cells"]) -> Float[Array, "probe probe"]:
        """The averages' covariance, for a variance of `density` times a volume in the integral over it.

        The product of two Gaussians is a narrower one at their midpoint.
        """
        box, seen = self.box, self.observation.seen
        narrower = gaussians(box.midpoints, box.cells, self.sd / np.sqrt(2))
        indices = probe_indices(self.observation.chosen, box.ndim)
        between = separable(density * self.observation.field, narrower)[*(i[:, None] + i for i in indices)]
        gaps = sum(
            ((i[:, None] - i) * ratio) ** 2
            for i, ratio in zip(indices, box.probe_step / self.sd, strict=True)
        )
        return (
            between
            * jnp.exp(-jnp.minimum(gaps / 4, 30))
            / jnp.prod(2 * np.sqrt(np.pi) * self.sd)
            * jnp.outer(seen, seen)
        )


def term_sums(weights: Float[Array, "*cells"], terms: Matrices) -> Float[Array, " term"]:
    return separable(weights, [term.T for term in terms]).ravel()


def field_from(coefficients: Float[Array, " term"], terms: Matrices) -> Float[Array, "*cells"]:
    return separable(coefficients.reshape([term.shape[1] for term in terms]), terms)
