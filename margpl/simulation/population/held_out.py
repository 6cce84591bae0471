"""Kinds of region that are kept out of all tuning. Whoever tunes a method should not read further."""

import numpy as np
from scipy.special import logsumexp, softmax

from margpl.geometry.grid import Grid
from margpl.simulation.population import measured, shapes
from margpl.simulation.population.body import Tissue
from margpl.simulation.population.fields import (
    Volume,
    along,
    gaussian_field,
    log_normal_field,
    random_direction,
    share_inside,
)
from margpl.simulation.population.measured import Range
from margpl.simulation.population.site import Kind, Pattern, Site

NODES, NODE_RADIUS, NODE_OFFSET = (3, 6), Range(0.55, 0.8), Range(0.5, 0.85)  # Sizes are over the radius.
FUSION = 0.08
NODE_LOG_SD = Range(0.3, 0.6)
CLUSTER_MM, CLUSTER_LOG_SD, RIM_OVER_CORE = Range(2, 4), Range(0.7, 1.1), Range(1.5, 4)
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


def microspheres(rng: np.random.Generator, site: Site) -> Pattern:
    """After radioembolization: small intense clusters, which lodge most in the periphery."""
    clusters = log_normal_field(rng, site.grid, CLUSTER_MM.uniform(rng), CLUSTER_LOG_SD.uniform(rng))
    return Pattern(clusters * RIM_OVER_CORE.uniform(rng) ** site.rank(-site.level))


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
    "held out B": Kind(microspheres, Range(5, 200)),
    "held out C": Kind(under_the_lung, Range(1, 100)),
    "held out D": Kind(plaque, Range(3, 80), outline=curved_sheet),
}
