"""The user's own system model, from a matrix, a linear JAX function, or a pair of functions outside JAX."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike
from scipy import sparse

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.projectors.matrix import MatrixProjector
from margpl.projectors.projector import Projector, Views, or_all
from margpl.pytrees import is_concrete, pytree, static

LARGEST_MISMATCH = 0.05


@pytree
class FunctionProjector:
    """A `Projector` made of two functions. Without `has_subsets` they take no views, and compute them all."""

    project: Callable[..., Array] = static()
    back_project: Callable[..., Array] = static()
    has_subsets: bool = static()
    grid: Grid = static()
    data_shape: tuple[int, ...] = static()
    is_list_mode: bool = static(default=False)

    @property
    def excess_blur(self) -> tuple[float, ...]:
        return (0.0,) * self.grid.ndim

    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        image, views = jnp.asarray(image, float), or_all(views, self)
        return self.project(image, views) if self.has_subsets else self.project(image)[views]

    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        data, views = jnp.asarray(data, float), or_all(views, self)
        if self.has_subsets:
            return self.back_project(data, views)
        return self.back_project(jnp.zeros(self.data_shape).at[views].add(data))


def matrix_projector(matrix: Any, grid: Grid, data_shape: Sequence[int] | None = None) -> Projector:
    """A dense or SciPy sparse matrix [bin, voxel], with both in C order.

    Give `data_shape`, with the views first, if the counts are not one flat array.

    >>> matrix_projector(np.ones((3, 4)), Grid.centred((2, 2), 1.0)).forward(jnp.ones((2, 2))).tolist()
    [4.0, 4.0, 4.0]
    """
    shape = tuple(data_shape or np.shape(matrix)[:1])
    if np.shape(matrix) != (needed := (math.prod(shape), math.prod(grid.shape))):
        raise InputError(f"The matrix must have shape {needed}, bins by voxels, not {np.shape(matrix)}.")
    entries = sparse.csr_array(matrix).data if sparse.issparse(matrix) else matrix
    if is_concrete(entries) and not np.all((np.asarray(entries) >= 0) & np.isfinite(entries)):
        raise InputError("A system matrix holds probabilities, so it must be finite and not negative.")
    if not sparse.issparse(matrix):
        by_view = jnp.asarray(matrix, float).reshape(shape[0], -1, needed[1])
        return MatrixProjector(by_view, grid, shape, (0.0,) * grid.ndim)
    whole, rows = sparse.csr_array(matrix, dtype=jnp.result_type(float)), np.arange(needed[0]).reshape(shape)

    @functools.lru_cache(maxsize=128)
    def rows_of(views: tuple[int, ...]) -> sparse.csr_array:
        return whole[rows[list(views)].ravel()]

    return pair_projector(
        lambda image, views: rows_of(tuple(views.tolist())) @ image.ravel(),
        lambda data, views: rows_of(tuple(views.tolist())).T @ data.ravel(),
        grid,
        shape,
        takes_views=True,
    )


def function_projector(forward: Callable[[Array], Array], grid: Grid) -> Projector:
    """A linear JAX function from an image on `grid` to expected counts. JAX derives its adjoint."""

    def adjoint(data: Array) -> Array:
        return jax.vjp(forward, jnp.zeros(grid.shape))[1](data)[0]

    shape = jax.eval_shape(forward, jnp.zeros(grid.shape)).shape
    return _checked(FunctionProjector(jax.jit(forward), jax.jit(adjoint), False, grid, shape))


def pair_projector(
    forward: Callable[..., ArrayLike],
    back: Callable[..., ArrayLike],
    grid: Grid,
    data_shape: Sequence[int],
    *,
    takes_views: bool = False,
) -> FunctionProjector:
    """Another package's `forward(image)` and `back(data)`, as functions of NumPy arrays.

    With `takes_views`, both get a second argument: the indices, along the data's first axis, to compute. That
    saves most of the solvers' time. An index may come twice.
    """
    shape = tuple(data_shape)
    every_view = [np.arange(shape[0])] * takes_views
    for function, given, needed in [(forward, grid.shape, shape), (back, shape, grid.shape)]:
        if (found := np.shape(function(np.zeros(given, "f4"), *every_view))) not in (
            needed,
            (math.prod(needed),),
        ):
            raise InputError(f"A projector gave shape {found}, where {needed} is needed.")

    def call(function: Callable[..., ArrayLike], needed: tuple[int, ...], *arguments: Array) -> Array:
        def on_host(*arrays: Array) -> np.ndarray:
            return np.asarray(function(*map(np.array, arrays)), arrays[0].dtype).reshape(needed)

        result = jax.ShapeDtypeStruct(needed, arguments[0].dtype)
        return jax.pure_callback(on_host, result, *arguments, vmap_method="sequential")

    def project(image: Array, *views: Array) -> Array:
        return call(forward, (len(views[0]), *shape[1:]) if views else shape, image, *views)

    back_project = functools.partial(call, back, grid.shape)
    return _checked(FunctionProjector(jax.jit(project), jax.jit(back_project), takes_views, grid, shape))


def _checked(projector: FunctionProjector) -> FunctionProjector:
    mismatch = _mismatch(projector)
    if is_concrete(mismatch) and not mismatch < LARGEST_MISMATCH:
        raise InputError(
            f"The back projector is {float(mismatch):.0%} from the transpose of the forward one. "
            "Check their scale and the order of their axes, and that the model is linear, with nothing added."
        )
    return projector


def adjoint_mismatch(projector: Projector) -> float:
    """How far ⟨A x, y⟩ is from ⟨x, Aᵀy⟩ over some random x and y, as a share. Rounding gives about 10⁻⁶."""
    return float(_mismatch(projector))


def _mismatch(projector: Projector) -> Float[Array, ""]:
    rng, pairs = np.random.default_rng(0), []
    for _ in range(3):
        # Sparse images show a flipped axis, which flat ones would hide. Some projectors refuse negatives.
        image, other = (jnp.asarray(rng.random(projector.grid.shape) ** 8) for _ in range(2))
        projected = projector.forward(image)
        change = projected - projector.forward(other)
        rise = jnp.maximum(change, 0)
        back_of_rise = projector.adjoint(rise)
        back = back_of_rise - projector.adjoint(jnp.maximum(-change, 0))
        pairs += [(jnp.sum(change**2), jnp.sum((image - other) * back))]
        pairs += [(jnp.sum(projected * rise), jnp.sum(image * back_of_rise))]
    there, back_again = jnp.array(pairs).T
    return jnp.max(jnp.abs(back_again / there - 1))
