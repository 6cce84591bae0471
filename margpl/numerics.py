"""Array operations that behave the same on every device."""

import contextlib
import functools
import operator
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from threadpoolctl import threadpool_limits

Scalar = float | Float[Array, ""]
ROUNDED_GAP = 1e-5  # Eigenvalues that differ by less than this share of the largest are equal.

# The default product on GPUs keeps only three digits, which solvers and fits would see as noise.
einsum = functools.partial(jnp.einsum, precision="highest")
matmul = functools.partial(jnp.matmul, precision="highest")


def norm(vectors: Float[Array, "... n"]) -> Float[Array, "..."]:
    """The length along the last axis: never quite zero, so that it can be divided by and differentiated."""
    return jnp.sqrt(jnp.sum(vectors**2, axis=-1) + 1e-20)


def add_up(terms: Iterable[Array]) -> Array:
    """The sum over a short first axis. On large images XLA's own reduction takes up to 1000 times as long."""
    return functools.reduce(operator.add, terms)


def divide(top: Float[Array, "..."], bottom: Float[Array, "..."]) -> Float[Array, "..."]:
    """top / bottom where bottom is positive, and zero elsewhere."""
    return jnp.where(bottom > 0, top / jnp.where(bottom > 0, bottom, 1), 0)


def normal_cdf(z: Float[Array, "..."]) -> Float[Array, "..."]:
    """Φ, to an absolute error of rounding. It compiles and runs faster than a version with exact tails."""
    return 0.5 + 0.5 * jax.lax.erf(z / 2**0.5)


@jax.custom_jvp
def square_root(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The symmetric S with S Sᵀ = covariance. Unlike Cholesky's factor, it exists for singular ones too."""
    variances, axes = jnp.linalg.eigh(covariance)
    return matmul(axes * jnp.sqrt(jnp.maximum(variances, 0)), axes.T)


@square_root.defjvp
def _square_root_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """It solves S dS + dS S = dC. The eigenvectors' own derivatives are infinite at repeated eigenvalues."""
    variances, axes = jnp.linalg.eigh(primals[0])
    sds, change = jnp.sqrt(jnp.maximum(variances, 0)), (tangents[0] + tangents[0].T) / 2
    along_axes = matmul(axes.T, matmul(change, axes)) * divide(jnp.ones(()), sds + sds[:, None])
    return square_root(primals[0]), matmul(axes, matmul(along_axes, axes.T))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def leading_eigenvectors(matrix: Float[Array, "n n"], count: int | None) -> Float[Array, "n count"]:
    """Of a symmetric matrix, largest first. Their derivative is that of the space that they span."""
    return jnp.linalg.eigh(matrix)[1][:, ::-1][:, :count]


@leading_eigenvectors.defjvp
def _leading_tangent(count: int | None, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    values, vectors = (each[..., ::-1] for each in jnp.linalg.eigh(primals[0]))
    kept, rest = jnp.split(vectors, [count or len(values)], axis=1)
    gaps = values[: kept.shape[1]] - values[kept.shape[1] :, None]
    inverse_gaps = divide(jnp.ones(()), gaps * (gaps > ROUNDED_GAP * values[0]))
    return kept, matmul(rest, matmul(rest.T, matmul(tangents[0], kept)) * inverse_gaps)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For NumPy work on small matrices, as a `with` block or a decorator.

    BLAS's threads gain nothing there, and they spin while they wait, which starves any other process.
    """
    with threadpool_limits(limits=1, user_api="blas"):
        yield
