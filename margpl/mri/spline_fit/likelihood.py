"""The paper's MRI model: two grey levels, Gaussian blur and white Gaussian noise."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.boundary.shape import occupancy
from margpl.boundary.spline import Basis, Rays, crossing
from margpl.compiling import jit
from margpl.mri.arrays import AnyArray, namespace, on_host
from margpl.mri.spline_fit.band import Band, Voxels


class MriModel(NamedTuple):
    """The spline's coefficients θ, and the nuisance parameters. The blur is a standard deviation in mm."""

    coefficients: Float[AnyArray, " knot"]
    inside: Float[AnyArray, ""]
    outside: Float[AnyArray, ""]
    log_blur: Float[AnyArray, ""]
    log_noise: Float[AnyArray, ""]


def as_vector(model: MriModel) -> Float[AnyArray, "*voxel parameter"]:
    """The parameters, or derivatives by them, in the order of the rows of an information matrix."""
    xp, (coefficients, *nuisance) = namespace(model), model
    return xp.concatenate([coefficients, xp.stack(nuisance, axis=-1)], axis=-1)


def from_vector(vector: Float[AnyArray, " parameter"]) -> MriModel:
    knots = len(vector) - (len(MriModel._fields) - 1)
    return MriModel(vector[:knots], *vector[knots:])


def mixture(model: MriModel, voxels: Voxels, share: Float[AnyArray, "*voxel"]) -> Float[AnyArray, "*voxel"]:
    """The grey level of voxels that have this share inside."""
    inside, outside = model.inside + voxels.shading_inside, model.outside + voxels.shading_outside
    return outside + (inside - outside) * share


def _mean_image(model: MriModel, voxels: Voxels, steps: Float[Array, "dim dim"]) -> Float[Array, "*voxel"]:
    share = occupancy(crossing(voxels.rays, model.coefficients), steps, jnp.exp(model.log_blur))
    return mixture(model, voxels, share)


def mean_and_derivatives(
    voxels: Voxels, model: MriModel, steps: Float[AnyArray, "dim dim"]
) -> tuple[Float[AnyArray, " voxel"], MriModel]:
    """Each voxel's mean, and its derivative by each parameter. That by `inside` is its share inside."""
    return on_host(_mean_and_derivatives(model, voxels, steps))


_VOXEL_AXES = Voxels(0, 0, 0, 0, Rays(0, 0, Basis(value=0, gradient=1, laplacian=0)))  # type: ignore[arg-type]
_mean_and_derivatives = jit(jax.vmap(jax.value_and_grad(_mean_image), (None, _VOXEL_AXES, None)))


def batch_log_likelihood(voxels: Voxels, model: MriModel, steps: Float[Array, "dim dim"]) -> Float[Array, ""]:
    residuals = (voxels.values - _mean_image(model, voxels, steps)) * jnp.exp(-model.log_noise)
    return -jnp.sum(voxels.used * (residuals**2 / 2 + model.log_noise))


def log_likelihood(model: MriModel, band: Band) -> Float[Array, ""]:
    """ln f(Y_M | θ), up to a constant."""
    return jax.vmap(batch_log_likelihood, (0, None, None))(band.batches, model, band.steps).sum()
