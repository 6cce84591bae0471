"""Kernel EM with anatomical features (Wang and Qi, 2015; Hutchcroft and others, 2016): λ = K α."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from margpl.compiling import jit
from margpl.projectors.projector import Views, Wrapper
from margpl.pytrees import pytree

REACH = 2  # A window of 5 voxels a side.
NEIGHBOURS = {2: 9, 3: 30}


@pytree
class Kernel:
    """A sparse matrix whose rows sum to one."""

    sources: Int[Array, "voxel neighbour"]
    weights: Float[Array, "voxel neighbour"]

    def __call__(self, coefficients: Float[Array, "*grid"]) -> Float[Array, "*grid"]:
        return jnp.sum(coefficients.ravel()[self.sources] * self.weights, axis=1).reshape(coefficients.shape)


@jit
def anatomical_kernel(anatomy: Float[Array, "*grid"]) -> Kernel:
    """For each voxel, the nearest in grey level within its window, weighted by a Gaussian of the difference.

    The Gaussian is as wide as the anatomy's standard deviation.
    """
    window = itertools.product(range(-REACH, REACH + 1), repeat=anatomy.ndim)
    offsets = np.array(sorted(window, key=np.linalg.norm))  # Ties go to the nearer voxel.
    indices = jnp.indices(anatomy.shape).reshape(anatomy.ndim, -1, 1) + offsets.T[:, None]
    on_grid = jnp.all((indices >= 0) & (indices < np.reshape(anatomy.shape, (-1, 1, 1))), axis=0)
    sources = jnp.ravel_multi_index(tuple(indices), anatomy.shape, mode="clip")
    features = anatomy.ravel() / (anatomy.std() + 1e-30)
    likeness = jnp.where(on_grid, -0.5 * (features[sources] - features[:, None]) ** 2, -jnp.inf)
    best, chosen = jax.lax.top_k(likeness, NEIGHBOURS[anatomy.ndim])
    return Kernel(jnp.take_along_axis(sources, chosen, axis=1), jax.nn.softmax(best, axis=1))


@pytree
class KernelProjector(Wrapper):
    """The `Projector` A K, on which plain EM is kernel EM."""

    kernel: Kernel

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        return self.projector.forward(self.kernel(image), views)

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        image = self.projector.adjoint(data, views)
        return jax.linear_transpose(self.kernel, image)(image)[0]
