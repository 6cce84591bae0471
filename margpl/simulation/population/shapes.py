"""The outlines of regions, as levels that are about 1 in the middle and fall through 0 at the surface."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from margpl.geometry.grid import Grid
from margpl.simulation.population import measured
from margpl.simulation.population.fields import Volume, along, gaussian_field
from margpl.simulation.population.measured import Range

# From a generator, a lattice, and the radius of the sphere of the same volume, in mm.
Outline = Callable[[np.random.Generator, Grid, float], Volume]

LOBE_OVER_RADIUS = Range(0.45, 0.8)
KIDNEY_TILT = np.radians(12)
KIDNEY_BEND = 0.3  # How far the poles curve towards the hilum, over the middle semi-axis.
HILUM_DEPTH, HILUM_WIDTH = 0.45, 0.45  # Over the semi-axes.
KIDNEY_ROUGHNESS = 0.03  # With the bend and the hilum, this makes up a real kidney's 0.09.


def ellipsoid_frame(
    rng: np.random.Generator, grid: Grid, radius: float, ratios: tuple[float, float], turn: Rotation
) -> list[Volume]:
    """Coordinates in which an ellipsoid is the unit ball: short, middle and long. It is off the lattice."""
    semi_axes = np.array([*sorted(ratios), 1.0])
    semi_axes *= radius / semi_axes.prod() ** (1 / 3)
    centre = rng.uniform(-1, 1, 3)
    return [
        along(grid, axis / semi, centre) for axis, semi in zip(turn.as_matrix().T, semi_axes, strict=True)
    ]


def unit_ball(frame: list[Volume]) -> Volume:
    return 1 - np.sqrt(frame[0] ** 2 + frame[1] ** 2 + frame[2] ** 2)


def sphere(grid: Grid, centre: Float[np.ndarray, "3"], radius: float) -> Volume:
    return unit_ball([along(grid, axis / radius, centre) for axis in np.eye(3)])


def any_turn(rng: np.random.Generator) -> Rotation:
    return Rotation.from_quat(rng.normal(size=4))


def tumour(rng: np.random.Generator, grid: Grid, radius: float) -> Volume:
    """A lobed ellipsoid. Real tumours that are flat are narrow too, so one draw sets both ratios."""
    roundness = rng.random()
    short, middle = (
        low + roundness * (high - low) for low, high in (measured.SHORT_OVER_LONG, measured.MIDDLE_OVER_LONG)
    )
    level = unit_ball(ellipsoid_frame(rng, grid, radius, (short, middle), any_turn(rng)))
    lobes = gaussian_field(rng, grid, LOBE_OVER_RADIUS.uniform(rng) * radius)
    return level + measured.ROUGHNESS.log_uniform(rng) * lobes


def kidney(rng: np.random.Generator, grid: Grid, radius: float) -> Volume:
    """A bean, nearly along the body's axis."""
    ratios = measured.KIDNEY_SHORT_OVER_LONG.uniform(rng), measured.KIDNEY_MIDDLE_OVER_LONG.uniform(rng)
    turn = Rotation.from_euler("zxy", [rng.uniform(0, 2 * np.pi), *rng.normal(0, KIDNEY_TILT, 2)])
    short, middle, long = ellipsoid_frame(rng, grid, radius, ratios, turn)
    middle = middle - KIDNEY_BEND * (long**2 - 1 / 5)  # A fifth is the mean of long² in the ball.
    hilum = np.exp(-(short**2 + (middle - 1) ** 2 + (2 * long) ** 2) / (2 * HILUM_WIDTH**2))
    lobes = gaussian_field(rng, grid, LOBE_OVER_RADIUS.low * radius)
    return unit_ball([short, middle, long]) - HILUM_DEPTH * hilum + KIDNEY_ROUGHNESS * lobes
