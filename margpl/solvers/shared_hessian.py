"""Solving many noisy copies of one small problem, with the inverse of the noise-free one's Hessian.

That inverse is for uniform weights. Each copy corrects it for its own weakest pairs, by Woodbury's identity,
and takes it as the first guess of a projected L-BFGS. It changes how fast the maximum is reached, not where.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int
from scipy import linalg

from margpl.compiling import jit
from margpl.numerics import Scalar, divide, matmul
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights
from margpl.projectors.matrix import MatrixProjector
from margpl.pytrees import pytree
from margpl.solvers.convergence import move_size, remaining_error
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.line_search import best_fraction
from margpl.solvers.optimum import Linear, Optimum, Voxels
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import START_PASSES, Start
from margpl.solvers.waves import while_in_waves

# Noise moves faint bins and voxels by more than their own size. So their curvature is taken at this share
# of the mean above them.
SOFTENING = 0.02
WEAKEST_PAIRS, BAND = 96, 512
MOST_RELEASE = 0.999  # Of a pair's weight. The rest keeps the correction positive definite when rounded.
LEAST_FACTOR = 0.05  # Of a voxel in one step, so that no bin with counts is left to expect none.
MEMORY = 5
MOST_ITERATIONS = 64


@pytree
class SharedHessian:
    """For a scan that expects one count in all. Images grow with the counts, and Hessians fall as much.

    Attributes:
        image: The noise-free maximum, from which every copy starts.
        uniform: The penalty in the Hessian.
        voxels: Those of the `inverse`. The others are nearly all on the bound, and have the `diagonal`.
        places: Where each voxel is among those, or else their number.
        band: The first rows of the inverse. Only pairs of their voxels are corrected for.
    """

    image: Voxels
    diagonal: Voxels
    uniform: Quadratic
    voxels: Int[Array, " kept"]
    places: Int[Array, " voxel"]
    inverse: Float[Array, "kept kept"]
    band: Float[Array, "band kept"]

    @staticmethod
    def of(
        data: DataInformation, noise_free: Optimum, level: Scalar, uniform: Weights, counts: float
    ) -> SharedHessian:
        """From the maximum of a noise-free scan of so many counts, whose mean activity is `level`."""
        penalty, added = _penalty_and_diagonal(noise_free, uniform, level, counts)
        diagonal, kept = data.diagonal + np.asarray(added), len(data.voxels)
        places = np.full(diagonal.size, kept)
        places[data.voxels] = np.arange(kept)
        pairs = 2 * float(penalty.beta) * np.asarray(penalty.weights.values).ravel()
        first, second = (places[end] for end in _ends(np.flatnonzero(pairs), penalty.weights))
        hessian, is_kept = data.matrix.copy(), np.maximum(first, second) < kept
        for rows, columns in [(first, second), (second, first)]:
            hessian[rows[is_kept], columns[is_kept]] -= pairs[pairs != 0][is_kept]
        np.fill_diagonal(hessian, diagonal.ravel()[data.voxels])
        image, inverse = np.asarray(noise_free.image) / counts, _inverse(hessian)
        return SharedHessian(
            *jax.device_put((image, diagonal, penalty, data.voxels, places, inverse, inverse[:BAND]))
        )

    def preconditioner(self, weights: Weights, counts: Float[Array, ""]) -> Linear:
        """The product with nearly the inverse Hessian for these weights, in a scan of so many counts."""
        uniform, band = self.uniform.weights, len(self.band)
        ends = self.places[np.stack(_ends(np.arange(uniform.values.size), uniform)) % self.image.size]
        deficits = (uniform.values - weights.values).ravel().clip(0) * (ends.max(axis=0) < band)
        deficits, pairs = jax.lax.top_k(deficits, min(WEAKEST_PAIRS, self.image.size))
        (first, second), scale = (
            ends[:, pairs] % band,
            jnp.sqrt(2 * self.uniform.beta * MOST_RELEASE * deficits),
        )
        across = self.band[first, :band] - self.band[second, :band]
        root = jnp.linalg.cholesky(
            jnp.eye(len(scale)) - jnp.outer(scale, scale) * (across[:, first] - across[:, second])
        )

        def apply(gradient: Voxels) -> Voxels:
            step = matmul(gradient.ravel()[self.voxels], self.inverse)
            tensions = scale * cho_solve((root, True), scale * (step[first] - step[second]))
            step += matmul(jnp.zeros(band).at[first].add(tensions).at[second].add(-tensions), self.band)
            others = divide(gradient, self.diagonal).ravel()
            whole = jnp.where(self.places < len(step), step.at[self.places].get(mode="clip"), others)
            return counts * whole.reshape(gradient.shape)

        return apply


class DataInformation(NamedTuple):
    """Aᵀ W A among some voxels, and its diagonal in all of them. It serves every β."""

    voxels: Int[np.ndarray, " kept"]
    matrix: Float[np.ndarray, "kept kept"]
    diagonal: Float[np.ndarray, "*grid"]

    @staticmethod
    def of(
        projector: MatrixProjector,
        expected: Float[np.ndarray, "view *bins"],
        voxels: Int[np.ndarray, " kept"],
    ) -> DataInformation:
        """`expected` sums to one. The voxels where the weights are likeliest to be cut come first."""
        roots = np.sqrt(expected.clip(0)) / (expected + SOFTENING * expected.mean())
        weighted = projector.whole() * roots.reshape(-1, 1)
        kept, diagonal = weighted.take(voxels, axis=1), np.einsum("bv,bv->v", weighted, weighted)
        return DataInformation(voxels, kept.T @ kept, diagonal.reshape(projector.grid.shape))


@jit
def _penalty_and_diagonal(
    noise_free: Optimum, uniform: Weights, level: Scalar, counts: float
) -> tuple[Quadratic, Voxels]:
    """For one count in all. The diagonal is the penalty's, with the pinning of the bound."""
    penalty = Quadratic(uniform.within(noise_free.field), counts * noise_free.penalty.beta)
    return penalty, counts * noise_free.pinning(SOFTENING * level) + penalty.diagonal()


def _ends(pairs: Int[np.ndarray, " pair"], weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """The flat indices of the two voxels of some entries of the flattened weights."""
    offset, first = divmod(pairs, math.prod(weights.values.shape[1:]))
    return first, first + weights.strides[offset]


def _inverse(matrix: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """NaN if it is not positive definite, as without a penalty. No copy then claims to have converged."""
    factor, invert = linalg.get_lapack_funcs(("potrf", "potri"), (matrix,))
    root, failed = factor(matrix.T, overwrite_a=True)
    upper = invert(root, overwrite_c=True)[0]
    whole = upper + upper.T
    whole[np.diag_indices(len(whole))] /= 2
    return np.full_like(whole, np.nan) if failed else whole.T


class Step(NamedTuple):
    """A move, and the fall in the gradient over it."""

    move: Voxels
    fall: Voxels


class State(NamedTuple):
    """`move` led to `image` from where the gradient was `gradient`.

    `steps` and `moves` have the newest first. `reach` is the share of a step that is tried. It falls after
    one that the bound turned downhill.
    """

    image: Voxels
    expected: Float[Array, "view *bins"]
    gradient: Voxels
    move: Voxels
    steps: tuple[Step, ...]
    moves: Float[Array, " move"]
    reach: Float[Array, ""]
    iteration: Int[Array, ""]


def _quasi_newton(steps: tuple[Step, ...], first_guess: Linear, gradient: Voxels) -> Voxels:
    """L-BFGS's product (Nocedal, 1980). A step that shows no curvature is passed over."""
    if not steps:
        return first_guess(gradient)
    move, fall = steps[0]
    curvature = jnp.sum(move * fall)
    along = divide(jnp.sum(move * gradient), curvature)
    rest = _quasi_newton(steps[1:], first_guess, gradient - along * fall)
    return rest + move * (along - divide(jnp.sum(fall * rest), curvature))


def solve_shared(
    shared: SharedHessian,
    first_guess: Linear,
    likelihood: Likelihood,
    penalty: Quadratic,
    start: Start,
    counts: Float[Array, ""],
    tolerance: float,
) -> Reconstruction:
    """As `reconstruct`, for a scan that expects so many counts, with its `shared.preconditioner`."""
    field, projector = start.sensitivity > 0, likelihood.projector
    model = LocalModel(Quadratic(penalty.weights.within(field), penalty.beta))

    def iterate(state: State) -> State:
        image = state.image
        gradient = projector.adjoint(likelihood.counts / state.expected - 1) - model.gradient(image)
        is_free = field & (image * shared.diagonal / counts + gradient > 0)
        steps = (Step(state.move * is_free, (state.gradient - gradient) * is_free), *state.steps[:-1])
        proposal = _quasi_newton(steps, lambda each: first_guess(each * is_free), gradient * is_free)
        direction = jnp.maximum(
            state.reach * jnp.where(is_free, proposal, -image), (LEAST_FACTOR - 1) * image
        )
        change = projector.forward(direction)
        fraction = best_fraction(likelihood, model, field, image, state.expected, direction, change)
        return State(
            image=image + fraction * direction,
            expected=jnp.maximum(state.expected + fraction * change, likelihood.additive),
            gradient=gradient,
            move=fraction * direction,
            steps=jax.tree.map(lambda each: each * (fraction > 0), steps),
            moves=jnp.roll(state.moves, 1).at[0].set(move_size(direction, start) / state.reach),
            reach=jnp.where(fraction > 0, 1, state.reach / 4),
            iteration=state.iteration + 1,
        )

    image, none = counts * shared.image, jnp.zeros(shared.image.shape)
    state = while_in_waves(
        lambda state: (_error(state) > tolerance) & (state.iteration < MOST_ITERATIONS),
        iterate,
        State(
            image,
            counts * projector.forward(shared.image) + likelihood.additive,
            none,
            none,
            (Step(none, none),) * MEMORY,
            jnp.zeros(MOST_ITERATIONS),
            jnp.ones(()),
            jnp.zeros((), int),
        ),
    )
    return Reconstruction(
        state.image, _error(state) <= tolerance, START_PASSES + 0.5 + state.iteration, _error(state)
    )


def _error(state: State) -> Float[Array, ""]:
    return remaining_error(state.moves, state.iteration)
