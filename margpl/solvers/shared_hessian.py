"""Solving many noisy copies of one small problem, with the inverse of the noise-free one's Hessian.

That inverse is for uniform weights. Each copy corrects it for its own weakest pairs, by Woodbury's identity,
and takes it as the first guess of a projected L-BFGS. It changes how fast the maximum is reached, not where.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float, Int
from scipy import linalg

from margpl.compiling import jit
from margpl.numerics import divide, matmul
from margpl.penalties.quadratic import LocalModel, Quadratic, Weights
from margpl.pytrees import pytree
from margpl.solvers.accelerated import TOLERANCE
from margpl.solvers.convergence import move_size, remaining_error
from margpl.solvers.likelihood import Likelihood
from margpl.solvers.line_search import best_fraction
from margpl.solvers.optimum import Linear, Optimum, Voxels
from margpl.solvers.result import Reconstruction
from margpl.solvers.start import START_PASSES, Start

# Noise moves faint bins and voxels by more than their own size. So their curvature is taken at this share
# of the mean above them.
SOFTENING = 0.02
WEAKEST_PAIRS = 128
MOST_RELEASE = 0.999  # Of a pair's weight. The rest keeps the correction positive definite when rounded.
LEAST_FACTOR = 0.05  # Of a voxel in one step, so that no bin with counts is left to expect none.
MEMORY = 3
MOST_ITERATIONS = 32


@pytree
class SharedHessian:
    """For a scan that expects one count in all. Images grow with the counts, and Hessians fall as much.

    Attributes:
        image: The noise-free maximum, from which every copy starts.
        uniform: The penalty in the Hessian.
        voxels, places: The voxels that are seen, and where each voxel is among those.
        inverse: Over the voxels that are seen.
    """

    image: Voxels
    diagonal: Voxels
    uniform: Quadratic
    voxels: Int[Array, " seen"]
    places: Int[Array, " voxel"]
    inverse: Float[Array, "seen seen"]

    @staticmethod
    def of(
        information: Float[np.ndarray, "seen seen"],
        noise_free: Optimum,
        start: Start,
        uniform: Weights,
        counts: float,
    ) -> "SharedHessian":
        """From `data_information`, and the maximum of a noise-free scan of so many counts."""
        field, shape = np.asarray(noise_free.field).ravel(), noise_free.image.shape
        voxels, places = np.flatnonzero(field), np.maximum(np.cumsum(field) - 1, 0)
        penalty, pinning = _penalty_and_pinning(noise_free, uniform, start.mean_activity, counts)
        hessian, pairs = (
            information.copy(),
            2 * float(penalty.beta) * np.asarray(penalty.weights.values).ravel(),
        )
        first, second = (places[end] for end in _ends(np.flatnonzero(pairs), penalty.weights))
        hessian[first, second] -= pairs[pairs != 0]
        hessian[second, first] -= pairs[pairs != 0]
        hessian[np.diag_indices(len(voxels))] += np.asarray(pinning).ravel()[voxels]
        diagonal = np.diag(hessian)[places].reshape(shape)
        image = np.asarray(noise_free.image) / counts
        return SharedHessian(*jax.device_put((image, diagonal, penalty, voxels, places, _inverse(hessian))))

    def preconditioner(self, weights: Weights, counts: Float[Array, ""]) -> Linear:
        """The product with nearly the inverse Hessian for these weights, in a scan of so many counts."""
        uniform = self.uniform.weights
        deficits, pairs = jax.lax.top_k(
            (uniform.values - weights.values).ravel().clip(0), min(WEAKEST_PAIRS, self.image.size)
        )
        first, second = (self.places[end % self.image.size] for end in _ends(pairs, uniform))
        scale = jnp.sqrt(2 * self.uniform.beta * MOST_RELEASE * deficits)

        def between(rows: Array) -> Array:
            return self.inverse[rows[:, None], first] - self.inverse[rows[:, None], second]

        root = jnp.linalg.cholesky(
            jnp.eye(len(scale)) - jnp.outer(scale, scale) * (between(first) - between(second))
        )

        def apply(gradient: Voxels) -> Voxels:
            step = matmul(gradient.ravel()[self.voxels], self.inverse)
            tensions = scale * cho_solve((root, True), scale * (step[first] - step[second]))
            step += matmul(
                jnp.zeros_like(step).at[first].add(tensions).at[second].add(-tensions), self.inverse
            )
            return counts * step[self.places].reshape(gradient.shape)

        return apply


def data_information(
    matrix: Float[np.ndarray, "bin seen"], expected: Float[np.ndarray, " bin"]
) -> Float[np.ndarray, "seen seen"]:
    """Aᵀ W A, which serves every β. `expected` sums to one."""
    weighted = matrix * (np.sqrt(expected.clip(0)) / (expected + SOFTENING * expected.mean()))[:, None]
    return weighted.T @ weighted


@jit
def _penalty_and_pinning(
    noise_free: Optimum, uniform: Weights, level: Array, counts: float
) -> tuple[Quadratic, Voxels]:
    """For one count in all. The second includes the penalty's diagonal."""
    penalty = Quadratic(uniform.within(noise_free.field), counts * noise_free.penalty.beta)
    return penalty, counts * noise_free.pinning(SOFTENING * level) + penalty.diagonal()


def _ends(pairs: Int[np.ndarray | Array, " pair"], weights: Weights) -> tuple[Array, Array]:
    """The flat indices of the two voxels of some entries of the flattened weights."""
    offset, first = divmod(pairs, weights.values[0].size)
    strides = weights.strides if isinstance(pairs, np.ndarray) else jnp.asarray(weights.strides)
    return first, first + strides[offset]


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
    """`move` led to `image` from where the gradient was `gradient`. `steps` and `moves` have the newest first."""

    image: Voxels
    expected: Float[Array, "view *bins"]
    gradient: Voxels
    move: Voxels
    steps: tuple[Step, ...]
    moves: Float[Array, " move"]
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
) -> Reconstruction:
    """As `reconstruct`, for a scan that expects so many counts, with the penalty's `shared.preconditioner`."""
    field, projector = start.sensitivity > 0, likelihood.projector
    model = LocalModel(Quadratic(penalty.weights.within(field), penalty.beta))

    def iterate(state: State) -> State:
        image = state.image
        gradient = projector.adjoint(likelihood.counts / state.expected - 1) - model.gradient(image)
        is_free = field & (image * shared.diagonal / counts + gradient > 0)
        steps = (Step(state.move * is_free, (state.gradient - gradient) * is_free), *state.steps[:-1])
        proposal = _quasi_newton(steps, lambda each: first_guess(each * is_free), gradient * is_free)
        direction = jnp.maximum(jnp.where(is_free, proposal, -image), (LEAST_FACTOR - 1) * image)
        change = projector.forward(direction)
        fraction = best_fraction(likelihood, model, image, state.expected, direction, change)
        return State(
            image=image + fraction * direction,
            expected=jnp.maximum(state.expected + fraction * change, likelihood.additive),
            gradient=gradient,
            move=fraction * direction,
            steps=jax.tree.map(lambda each: each * (fraction > 0), steps),
            moves=jnp.roll(state.moves, 1).at[0].set(move_size(direction, start)),
            iteration=state.iteration + 1,
        )

    image, none = counts * shared.image, jnp.zeros(shared.image.shape)
    state = jax.lax.while_loop(
        lambda state: (_error(state) > TOLERANCE) & (state.iteration < MOST_ITERATIONS),
        iterate,
        State(
            image,
            likelihood.expected(image),
            none,
            none,
            (Step(none, none),) * MEMORY,
            jnp.zeros(MOST_ITERATIONS),
            jnp.zeros((), int),
        ),
    )
    return Reconstruction(
        state.image, _error(state) <= TOLERANCE, START_PASSES + 0.5 + state.iteration, _error(state)
    )


def _error(state: State) -> Float[Array, ""]:
    return remaining_error(state.moves, state.iteration)
