import jax.numpy as jnp
import numpy as np
import pytest
from scipy import sparse

import margpl as mp
from margpl.projectors.scaled import scaled_projector
from tests.support import float64_optimum, pair_matrix, relative_error

GRID, SHAPE = mp.Grid.centred((6, 5), 4.0), (16, 7)
RNG = np.random.default_rng(0)
MATRIX = (RNG.random((112, 30)) * (RNG.random((112, 30)) < 0.3)).astype("f4")
GAINS = RNG.uniform(0.5, 2, SHAPE)


def pair(forward=MATRIX, back=MATRIX):
    return mp.pair_projector(lambda x: forward @ x.ravel(), lambda y: back.T @ y.ravel(), GRID, SHAPE)


MODELS = {
    "dense": lambda: mp.matrix_projector(MATRIX, GRID, SHAPE),
    "sparse and flat": lambda: mp.matrix_projector(sparse.coo_matrix(MATRIX), GRID),
    "function": lambda: mp.function_projector(lambda x: (MATRIX @ x.ravel()).reshape(SHAPE), GRID),
    "pair": pair,
    "scaled": lambda: scaled_projector(
        mp.matrix_projector(MATRIX / GAINS.reshape(-1, 1), GRID, SHAPE), GAINS
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model_is_its_matrix_in_any_views(name):
    projector, views, image = MODELS[name](), np.array([3, 9, 3]), RNG.random(GRID.shape)
    rows = MATRIX.reshape(projector.data_shape[0], -1, 30)[views].reshape(-1, 30)
    data = projector.forward(image, jnp.array(views))
    assert relative_error(data.ravel(), rows @ image.ravel()) < 1e-6
    assert relative_error(projector.adjoint(data, jnp.array(views)).ravel(), data.ravel() @ rows) < 1e-6
    assert mp.adjoint_mismatch(projector) < 1e-5


def test_a_pair_from_outside_reconstructs_to_the_float64_optimum():
    counts, weights = RNG.poisson(MATRIX @ RNG.uniform(10, 40, 30)).reshape(SHAPE), mp.uniform_weights(GRID)
    result = mp.reconstruct(counts, pair(), mp.Quadratic(weights, 0.01))
    best = float64_optimum(MATRIX.astype(float), counts, 0, pair_matrix(weights, np.ones((6, 5), bool)), 0.01)
    assert result.converged and relative_error(result.image.ravel(), best) < 0.005


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pair(back=MATRIX[:, ::-1]), "from the transpose"),
        (lambda: pair(back=2 * MATRIX), "from the transpose"),
        (lambda: pair(forward=MATRIX[1:]), "gave shape"),
        (lambda: mp.function_projector(lambda x: MATRIX @ x.ravel() + 1, GRID), "nothing added"),
        (lambda: mp.matrix_projector(MATRIX.T, GRID, SHAPE), "bins by voxels"),
        (lambda: mp.matrix_projector(-MATRIX, GRID), "not negative"),
    ],
)
def test_a_wrong_model_is_refused(build, message):
    with pytest.raises(mp.InputError, match=message):
        build()
