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


def square_root(covariance: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The symmetric S with S Sᵀ = covariance. Unlike Cholesky's factor, it exists for singular ones too."""
    variances, axes = jnp.linalg.eigh(covariance)
    return matmul(axes * jnp.sqrt(jnp.maximum(variances, 0)), axes.T)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For NumPy work on small matrices, as a `with` block or a decorator.

    BLAS's threads gain nothing there, and they spin while they wait, which starves any other process.
    """
    with threadpool_limits(limits=1, user_api="blas"):
        yield
