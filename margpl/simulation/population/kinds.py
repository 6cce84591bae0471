"""The kinds of region on which methods may be tuned. Ranges not in `measured` are plausible, not measured."""

from collections.abc import Callable

import numpy as np
from scipy import optimize
from scipy.special import expit

from margpl.simulation.population import measured, shapes
from margpl.simulation.population.body import Tissue
from margpl.simulation.population.fields import (
    Volume,
    along,
    gaussian_field,
    log_normal_field,
    random_direction,
    share_inside,
    signed_distance,
)
from margpl.simulation.population.measured import Range
from margpl.simulation.population.site import Kind, Pattern, Site

GRADING_POWER = Range(1.5, 4)
CORE_SHARE, CORE_UPTAKE = Range(0.1, 0.45), Range(0.05, 0.3)
FILLED_SHARE, UNFILLED_UPTAKE = Range(0.35, 0.75), Range(0.1, 0.3)
INNER_EDGE_MM = Range(0.3, 1.5)
INNER_ROUGHNESS = 0.15
SPILL_MM, SPILL_UPTAKE = Range(1.5, 4), Range(0.4, 0.9)
ORGAN_RADIUS_MM, ORGAN_GAP_MM, ORGAN_UPTAKE = Range(30, 60), Range(-2, 5), Range(3, 10)
ORGAN_BRIGHTNESS = 1.3
CORTEX_MM, MEDULLA_UPTAKE, SINUS_SHARE, SINUS_UPTAKE = Range(6, 10), Range(0.2, 0.5), Range(0.04, 0.12), 0.1
PYRAMID_MM, COLUMN_SHARE = 5.0, 0.25
BREATH_MM, FORWARD_OVER_AXIAL, BREATH_PHASES = Range(6, 16), Range(0.1, 0.4), 8
RIM_OVER_RADIUS, RIM_ROUGHNESS, RIM_CORE_UPTAKE = Range(0.15, 0.4), 0.3, Range(0.05, 0.4)
FOCUS_OVER_RADIUS, FOCI_SHARE, FOCI_UPTAKE = Range(0.2, 0.5), Range(0.08, 0.4), Range(2.5, 7)
CLUSTER_MM, CLUSTER_LOG_SD, RIM_OVER_CORE = Range(2, 4), Range(0.7, 1.1), Range(1.5, 4)
BREATHING_SHARE = 0.3


def part_of(site: Site, values: Volume, share: float, edge_mm: float) -> Volume:
    """1 in the share of the region where `values` is highest, and 0 elsewhere, with a soft edge."""
    level = values - np.quantile(values[site.distance > 0], 1 - share)
    return expit(signed_distance(level, site.grid) / edge_mm)


def even(rng: np.random.Generator, site: Site) -> Pattern:
    return Pattern(np.ones_like(site.level))


def mildly_uneven(rng: np.random.Generator, site: Site) -> Pattern:
    return Pattern(site.texture(rng))


def textured(rng: np.random.Generator, site: Site) -> Pattern:
    return Pattern(site.texture(rng, measured.LOG_SD))


def graded(rng: np.random.Generator, site: Site) -> Pattern:
    """Uptake falls towards the edge, as exp(−rate × relative radius ^ power)."""
    power, ratio = GRADING_POWER.uniform(rng) / 3, measured.EDGE_OVER_CORE.uniform(rng)
    core, _, edge = np.split(np.linspace(0, 1, 300) ** power, 3)
    rate = optimize.brentq(lambda k: np.exp(-k * edge).mean() / np.exp(-k * core).mean() - ratio, 0, 20)
    return Pattern(np.exp(-rate * site.rank(-site.level) ** power) * site.texture(rng))


def hollow(rng: np.random.Generator, site: Site) -> Pattern:
    """A necrotic core, irregular and off centre."""
    depth = site.level + INNER_ROUGHNESS * gaussian_field(rng, site.grid, site.radius / 2)
    core = part_of(site, depth, CORE_SHARE.uniform(rng), INNER_EDGE_MM.uniform(rng))
    return Pattern((1 - core * (1 - CORE_UPTAKE.uniform(rng))) * site.texture(rng))


def partly_filled(rng: np.random.Generator, site: Site) -> Pattern:
    side = along(site.grid, random_direction(rng) / site.radius)
    side += INNER_ROUGHNESS * gaussian_field(rng, site.grid, site.radius / 2)
    unfilled = part_of(site, side, 1 - FILLED_SHARE.uniform(rng), INNER_EDGE_MM.uniform(rng))
    return Pattern((1 - unfilled * (1 - UNFILLED_UPTAKE.uniform(rng))) * site.texture(rng))


def spilling(rng: np.random.Generator, site: Site) -> Pattern:
    """Uptake infiltrates beyond the outline, further in some directions than in others."""
    texture = site.texture(rng)
    reach = SPILL_MM.uniform(rng) * 2 * expit(2 * gaussian_field(rng, site.grid, site.radius))
    return Pattern(texture, SPILL_UPTAKE.uniform(rng) * texture * np.exp(-0.5 * (site.distance / reach) ** 2))


def beside_an_organ(rng: np.random.Generator, site: Site) -> Pattern:
    """The organ lies towards the middle of the body, where there is room for it."""
    direction = random_direction(rng)
    direction *= -1 if direction @ site.centre > 0 else 1
    radius, heights = ORGAN_RADIUS_MM.uniform(rng), along(site.grid, direction)
    nearest = np.unravel_index(np.where(site.distance > 0, heights, -np.inf).argmax(), heights.shape)
    touching = site.centre + (nearest - (np.array(heights.shape) - 1) / 2) * site.grid.spacing
    centre = touching + (radius + ORGAN_GAP_MM.uniform(rng)) * direction
    share = share_inside(radius * shapes.sphere(site.body_grid, centre, radius), site.body_grid)
    organ = Tissue(ORGAN_UPTAKE.log_uniform(rng), 1.0, ORGAN_BRIGHTNESS)
    return Pattern(site.texture(rng), neighbours=((organ, share),))


def kidney(rng: np.random.Generator, site: Site) -> Pattern:
    """A cortex whose columns reach between the medulla's pyramids, around a sinus with hardly any uptake."""
    deep = share_inside(site.distance - CORTEX_MM.uniform(rng), site.grid)
    columns = part_of(site, gaussian_field(rng, site.grid, PYRAMID_MM), COLUMN_SHARE, INNER_EDGE_MM.low)
    parenchyma = 1 - deep * (1 - columns) * (1 - MEDULLA_UPTAKE.uniform(rng))
    sinus = part_of(site, site.level, SINUS_SHARE.uniform(rng), INNER_EDGE_MM.low)
    return Pattern((parenchyma + sinus * (SINUS_UPTAKE - parenchyma)) * site.texture(rng))


def breathing(rng: np.random.Generator, site: Site) -> Pattern:
    """Mostly along the body's axis, and as cos⁴ of time, since a breath dwells in exhalation."""
    path = BREATH_MM.uniform(rng) * np.cos(np.pi / 2 * (np.arange(BREATH_PHASES) + 0.5) / BREATH_PHASES) ** 4
    direction = np.array([0, -FORWARD_OVER_AXIAL.uniform(rng), 1])
    return Pattern(site.texture(rng), displacements=np.outer(path - path.mean(), direction))


def thin_rim(rng: np.random.Generator, site: Site) -> Pattern:
    """Only a layer under the surface is alive."""
    typical = RIM_OVER_RADIUS.uniform(rng) * site.radius
    depth = typical * (1 + RIM_ROUGHNESS * gaussian_field(rng, site.grid, site.radius / 2))
    core = expit((site.distance - depth) / INNER_EDGE_MM.uniform(rng))
    return Pattern((1 - core * (1 - RIM_CORE_UPTAKE.uniform(rng))) * site.texture(rng))


def foci(rng: np.random.Generator, site: Site) -> Pattern:
    field = gaussian_field(rng, site.grid, FOCUS_OVER_RADIUS.uniform(rng) * site.radius)
    hot = part_of(site, field, FOCI_SHARE.uniform(rng), INNER_EDGE_MM.uniform(rng))
    return Pattern((1 + hot * (FOCI_UPTAKE.uniform(rng) - 1)) * site.texture(rng))


def microspheres(rng: np.random.Generator, site: Site) -> Pattern:
    """After radioembolization: small intense clusters, which lodge most in the periphery."""
    clusters = log_normal_field(rng, site.grid, CLUSTER_MM.uniform(rng), CLUSTER_LOG_SD.uniform(rng))
    return Pattern(clusters * RIM_OVER_CORE.uniform(rng) ** site.rank(-site.level))


def mixed(rng: np.random.Generator, site: Site) -> Pattern:
    """Graded, hollow or partly filled, and textured besides. Some breathe."""
    inside = [graded, hollow, partly_filled][rng.integers(3)](rng, site).inside * textured(rng, site).inside
    return (breathing if rng.random() < BREATHING_SHARE else even)(rng, site)._replace(inside=inside)


def _smooth(pattern: Callable[[np.random.Generator, Site], Pattern]) -> Kind:
    return Kind(lambda rng, site: pattern(rng, site._replace(mild_log_sd=Range(0, 0))), Range(8, 80))


TUNING = {
    "even": Kind(even),
    "textured": Kind(textured, Range(2, 200)),
    "graded": Kind(graded, Range(2, 200)),
    "hollow": Kind(hollow, Range(8, 200)),
    "partly filled": Kind(partly_filled, Range(4, 200)),
    "spilling over": Kind(spilling),
    "beside an organ": Kind(beside_an_organ, Range(1, 100)),
    "near the skin": Kind(mildly_uneven, Range(1, 100), below_skin_mm=Range(1, 5)),
    "kidney": Kind(kidney, Range(110, 200), outline=shapes.kidney),
    "breathing": Kind(breathing),
    "cold": Kind(mildly_uneven, Range(4, 200), contrast=Range(0.05, 0.5)),
}
# The default's priors are fitted on these too, so that they suit more than the kinds on which it is judged.
FURTHER = {
    "thin rim": Kind(thin_rim, Range(4, 200)),
    "foci": Kind(foci, Range(4, 200)),
    "microspheres": Kind(microspheres, Range(5, 200)),
    "mixed": Kind(mixed, Range(4, 200)),
    "smooth graded": _smooth(graded),
    "smooth hollow": _smooth(hollow),
    "smooth rim": _smooth(thin_rim),
    "smooth spilling": _smooth(spilling),
    "smooth breathing": _smooth(breathing),
}
