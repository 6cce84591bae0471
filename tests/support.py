"""References that share no code with the package."""

import jax.numpy as jnp
import numpy as np
from scipy import ndimage, optimize, sparse

import margpl as mp


def relative_error(found, expected):
    return np.linalg.norm(np.asarray(found) - expected) / np.linalg.norm(expected)


def world_points(grid):
    return grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1))


def ellipsoid(grid, centre, semi_axes, blur=0.0, fineness=4):
    """The share of each voxel inside an ellipsoid, by counting sub-voxels, after a blur in mm."""
    fine = grid.refined(fineness)
    inside = (np.sum(((world_points(fine) - centre) / semi_axes) ** 2, axis=-1) < 1).astype(float)
    blocks = ndimage.gaussian_filter(inside, blur / fine.spacing).reshape(
        [n for size in grid.shape for n in (size, fineness)]
    )
    return blocks.mean(axis=tuple(range(1, 2 * grid.ndim, 2)))


def sphere(centre, radius, knots=None):
    return mp.Spline(jnp.array(centre, float), jnp.full(knots or {2: 12, 3: 42}[len(centre)], float(radius)))


def uncertain_blob(ndim, sd=3.0):
    spline = mp.Spline.through(
        [1.0, -2.0, 0.5][:ndim], lambda u: 14 + 4 * u[:, 0] * u[:, 1], {2: 8, 3: 20}[ndim]
    )
    return mp.Boundary.gaussian(spline, sd**2 * np.eye(spline.knots))


def dense_matrix(projector):
    units = np.eye(np.prod(projector.grid.shape)).reshape(-1, *projector.grid.shape)
    return np.stack([np.ravel(projector.forward(unit)) for unit in units], axis=1).astype(float)


def pair_matrix(weights, field):
    """L such that λᵀLλ = Σ w (λ_i − λ_j)², built pair by pair."""
    shape, values = field.shape, np.asarray(weights.values, float)
    laplacian = sparse.lil_array((field.size, field.size))
    for offset, weight in zip(weights.offsets, values, strict=True):
        for first in np.argwhere((weight > 0) & field):
            second = tuple(first + offset)
            if field[second]:
                pair = [np.ravel_multi_index(first, shape), np.ravel_multi_index(second, shape)]
                laplacian[np.ix_(pair, pair)] += weight[*first] * np.array([[1, -1], [-1, 1]])
    return laplacian.tocsr()


def float64_optimum(matrix, counts, additive, laplacian, beta):
    counts = np.ravel(counts).astype(float)
    scale = 1 / np.sqrt(matrix.sum(0) * matrix.sum() / counts.sum() + 2 * beta * laplacian.diagonal() + 1e-9)

    def loss(scaled):
        image = scaled * scale
        expected, pull = matrix @ image + additive + 1e-9, laplacian @ image
        value = (
            np.sum(expected - counts - counts * np.log(expected / np.maximum(counts, 1)))
            + beta * image @ pull
        )
        return value, scale * (matrix.T @ (1 - counts / expected) + 2 * beta * pull)

    first = (matrix.sum(0) > 0) * counts.sum() / matrix.sum() / scale
    options = {"ftol": 1e-16, "gtol": 1e-9, "maxiter": 5000, "maxcor": 30}
    return scale * optimize.minimize(loss, first, jac=True, bounds=optimize.Bounds(0), options=options).x
