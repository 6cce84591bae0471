"""A boundary that was found earlier, placed in the scan's frame."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.boundary.level_set import RIGID_PARAMETERS, Boundary
from margpl.boundary.shape import Shape
from margpl.compiling import jit
from margpl.errors import InputError, printable
from margpl.io.results.boundaries import read_named_boundary
from margpl.numerics import matmul

RIGID_TOLERANCE = 1e-3  # Of a transform's stretch and of a slice's tilt, since files round their numbers.


def read_saved(source: Path | Boundary, matrix: Float[np.ndarray, "4 4"]) -> tuple[Boundary, list[str]]:
    """The boundary, moved by `matrix`, and its regions' names. An object's regions have none."""
    boundary, names = read_named_boundary(source) if isinstance(source, Path) else (source, [])
    names = [printable(str(name)) for name in names]
    if np.array_equal(matrix, np.eye(4)):
        return boundary, names
    ndim = boundary.ndim
    rotation = matrix[:ndim, :ndim]
    if not np.allclose(rotation.T @ rotation, np.eye(ndim), atol=2 * RIGID_TOLERANCE):
        raise InputError(
            "The transform stretches, shears or tilts, and a saved --boundary can only be shifted and "
            "turned. Give its seeds or masks instead."
        )
    return _placed(boundary, rotation, matrix[:ndim, 3]), names


@jit
def _placed(boundary: Boundary, rotation: Float[Array, "dim dim"], shift: Float[Array, " dim"]) -> Boundary:
    """The errors turn with the shapes. A spline's knots keep their directions, so its errors change basis."""

    def place(shape: Shape) -> Shape:
        return shape.placed(matmul(rotation, shape.centre) + shift, rotation)

    def errors(region: int, shape: Shape) -> Array:
        by_coefficient = jax.jacfwd(lambda change: place(shape.reshaped(change)).coefficients)
        return matmul(by_coefficient(jnp.zeros_like(shape.coefficients)), boundary.shape_factor(region))

    shifts, turns = jnp.split(boundary.rigid_factor, [boundary.ndim])
    rigid = [matmul(rotation, shifts), matmul(rotation, turns) if boundary.ndim == 3 else turns]
    factor = jnp.concatenate([*(errors(*each) for each in enumerate(boundary.shapes)), *rigid])
    return dataclasses.replace(boundary, shapes=tuple(map(place, boundary.shapes)), factor=factor)


def held_registration_sd(boundary: Boundary) -> float | None:
    """The RMS over the axes of the shift's standard deviation, in mm; or None if it has no rigid error."""
    rigid = np.asarray(boundary.factor)[-RIGID_PARAMETERS[boundary.ndim] :]
    return float(np.sqrt(np.sum(rigid[: boundary.ndim] ** 2) / boundary.ndim)) if rigid.any() else None


def without_registration_error(boundary: Boundary) -> Boundary:
    factor = np.array(boundary.factor)
    factor[-RIGID_PARAMETERS[boundary.ndim] :] = 0
    return dataclasses.replace(boundary, factor=jax.device_put(factor)).pruned()
