"""Kinds of region that are kept out of all tuning. Whoever tunes a method should not read further."""

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp, softmax

from margpl.geometry.grid import Grid
from margpl.simulation.population import measured, shapes
from margpl.simulation.population.body import Tissue
from margpl.simulation.population.fields import (
    Volume,
    along,
    gaussian_field,
    random_direction,
    share_inside,
    signed_distance,
)
from margpl.simulation.population.measured import Range
from margpl.simulation.population.site import Kind, Pattern, Site

NODES, NODE_RADIUS, NODE_OFFSET = (3, 6), Range(0.55, 0.8), Range(0.5, 0.85)  # Sizes are over the radius.
FUSION = 0.08
NODE_LOG_SD = Range(0.3, 0.6)
APEX, APEX_SCATTER = np.array([0.65, -0.6, 0.45]), 0.15  # To the left, forward and down.
CHAMBER_OVER_RADIUS, CHAMBER_SHORT, VALVE_PLANE = Range(1, 1.15), Range(0.55, 0.7), Range(0.3, 0.5)
HALF_WALL_OVER_RADIUS, WALL_ROUGHNESS = 0.18, Range(0.05, 0.15)
DEFECT_OVER_RADIUS, DEFECT_UPTAKE = Range(0.5, 1), Range(0.25, 0.8)
LUNG, DOME_RADIUS_MM, DOME_GAP_MM = Tissue(0.15, 0.3, 0.1), Range(70, 110), Range(-2, 5)
PLAQUE_SHORT, PLAQUE_MIDDLE, PLAQUE_BEND = Range(0.25, 0.35), Range(0.7, 1), Range(0.6, 1.4)


def fused_nodes(rng: np.random.Generator, grid: Grid, radius: float) -> Volume:
    nodes = [
        shapes.sphere(
            grid, radius * NODE_OFFSET.uniform(rng) * random_direction(rng), radius * NODE_RADIUS.uniform(rng)
        )
        for _ in range(rng.integers(*NODES))
    ]
    return FUSION * logsumexp(np.stack(nodes) / FUSION, axis=0)


def nodal_mass(rng: np.random.Generator, site: Site) -> Pattern:
    """Matted lymph nodes in one outline. Each cell of the mass has a level of its own."""
    count = rng.integers(*NODES)
    centres = [site.radius * NODE_OFFSET.uniform(rng) * random_direction(rng) for _ in range(count)]
    cells = softmax(np.stack([shapes.sphere(site.grid, at, site.radius) for at in centres]) / FUSION, axis=0)
    levels = np.exp(NODE_LOG_SD.uniform(rng) * rng.normal(size=count)).astype(np.float32)
    return Pattern(np.tensordot(levels, cells, 1) * site.texture(rng))


def ventricle(rng: np.random.Generator, grid: Grid, radius: float) -> Volume:
    """The left ventricle's wall: a cup around the blood pool, open at the valves."""
    turn = Rotation.align_vectors(APEX + APEX_SCATTER * rng.normal(size=3), [0, 0, -1])[0]
    size, ratio = CHAMBER_OVER_RADIUS.uniform(rng) * radius, CHAMBER_SHORT.uniform(rng)
    frame = shapes.ellipsoid_frame(rng, grid, size, (ratio, ratio), turn)
    from_mid_wall = signed_distance(shapes.unit_ball(frame), grid)
    past_valves = signed_distance(frame[2] - VALVE_PLANE.uniform(rng), grid).clip(0)
    level = 1 - np.hypot(from_mid_wall, past_valves) / (HALF_WALL_OVER_RADIUS * radius)
    return level + WALL_ROUGHNESS.uniform(rng) * gaussian_field(rng, grid, radius / 2)


def myocardium(rng: np.random.Generator, site: Site) -> Pattern:
    """Perfusion with one defect, which crosses the wall and fades into the healthy muscle around it."""
    voxel = rng.choice(np.argwhere(site.distance > 0))
    centre = (voxel - (np.array(site.grid.shape) - 1) / 2) * site.grid.spacing
    away = 1 - shapes.sphere(site.grid, centre, DEFECT_OVER_RADIUS.uniform(rng) * site.radius)
    return Pattern((1 - np.exp(-(away**3)) * (1 - DEFECT_UPTAKE.uniform(rng))) * site.texture(rng))


def under_the_lung(rng: np.random.Generator, site: Site) -> Pattern:
    """In the liver's dome: the background and the attenuation both drop just above the region."""
    upward, radius = np.array([0, 0, -1.0]), DOME_RADIUS_MM.uniform(rng)
    top = along(site.grid, upward)[site.distance > 0].max() + DOME_GAP_MM.uniform(rng)
    liver = radius * shapes.sphere(site.body_grid, site.centre + (top - radius) * upward, radius)
    above = along(site.body_grid, upward, site.centre) > top - radius
    return Pattern(site.texture(rng), neighbours=((LUNG, above * share_inside(-liver, site.body_grid)),))


def curved_sheet(rng: np.random.Generator, grid: Grid, radius: float) -> Volume:
    ratios = PLAQUE_SHORT.uniform(rng), PLAQUE_MIDDLE.uniform(rng)
    short, middle, long = shapes.ellipsoid_frame(rng, grid, radius, ratios, shapes.any_turn(rng))
    short = short - PLAQUE_BEND.uniform(rng) * (middle**2 + long**2 - 2 / 5)
    lobes = gaussian_field(rng, grid, shapes.LOBE_OVER_RADIUS.uniform(rng) * radius)
    return shapes.unit_ball([short, middle, long]) + measured.ROUGHNESS.log_uniform(rng) * lobes


def plaque(rng: np.random.Generator, site: Site) -> Pattern:
    """A pleural or peritoneal deposit: thin, curved, and as uneven as any tumour."""
    return Pattern(site.texture(rng, measured.LOG_SD))


# Tables and messages show these names, so they give nothing away.
HELD_OUT = {
    "held out A": Kind(nodal_mass, Range(5, 150), outline=fused_nodes),
    "held out B": Kind(myocardium, Range(80, 170), outline=ventricle),
    "held out C": Kind(under_the_lung, Range(1, 100)),
    "held out D": Kind(plaque, Range(3, 80), outline=curved_sheet),
}
