"""Random fields and level sets on a lattice, on the host."""

import numpy as np
from jaxtyping import Float

from margpl.geometry.grid import Grid

Volume = Float[np.ndarray, "x y z"]
WAVES = 128


def coordinates(grid: Grid) -> list[Float[np.ndarray, "#x #y #z"]]:
    """In mm from the grid's middle, along each of its own axes."""
    indices = np.indices(grid.shape, np.float32, sparse=True)
    return [(i - (n - 1) / 2) * float(h) for i, n, h in zip(indices, grid.shape, grid.spacing, strict=True)]


def along(
    grid: Grid, direction: Float[np.ndarray, "3"], origin: Float[np.ndarray, "3"] | None = None
) -> Volume:
    """Each voxel's position along a direction in the grid's own axes, from `origin` or from the middle."""
    x, y, z = (float(step) * axis for step, axis in zip(direction, coordinates(grid), strict=True))
    return x + y + z - (0.0 if origin is None else float(direction @ origin))


def random_direction(rng: np.random.Generator) -> Float[np.ndarray, "3"]:
    direction = rng.normal(size=3)
    return direction / np.linalg.norm(direction)


def gaussian_field(rng: np.random.Generator, grid: Grid, length: float) -> Volume:
    """A field of unit variance and correlation exp(−r² / 2 length²), as a sum of random plane waves."""
    wavenumbers = rng.normal(size=(3, WAVES)) / length
    x, y, z = (
        np.exp(1j * np.outer(axis, k)).astype(np.complex64)
        for axis, k in zip(coordinates(grid), wavenumbers, strict=True)
    )
    z *= np.exp(2j * np.pi * rng.random(WAVES)) * np.sqrt(2 / WAVES)
    return ((x[:, None] * y).reshape(-1, WAVES) @ z.T).real.reshape(grid.shape)


def log_normal_field(rng: np.random.Generator, grid: Grid, length: float, log_sd: float) -> Volume:
    return np.exp(log_sd * gaussian_field(rng, grid, length) - log_sd**2 / 2)


def signed_distance(level: Volume, grid: Grid) -> Volume:
    """In mm from where `level` is zero, and positive where it is. It is exact to first order."""
    slopes = np.gradient(level, *grid.spacing.tolist())
    steepness = np.sqrt(slopes[0] ** 2 + slopes[1] ** 2 + slopes[2] ** 2)
    # At a summit the slope vanishes, and the distance must not soar.
    return level / np.maximum(steepness, np.median(steepness) / 4)


def share_inside(distance: Volume, grid: Grid) -> Volume:
    """The share of each voxel on the positive side of a signed distance."""
    return np.clip(distance / grid.voxel_size + 0.5, 0, 1)
