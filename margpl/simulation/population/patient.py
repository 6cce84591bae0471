"""A body with a region in it: the tracer at rest, and as the scanner sees it."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from margpl.simulation.population.body import Body
from margpl.simulation.population.fields import Volume
from margpl.simulation.population.site import Pattern, Site

BACKGROUND_SHELL_MM = 10.0


class Patient(NamedTuple):
    """On the body's grid, in units in which the background around the region is 1.

    Attributes:
        body: Its `uptake` is that at rest, with the region's.
        emitted: The uptake averaged over the scan's motion.
    """

    body: Body
    emitted: Volume


def with_region(body: Body, site: Site, pattern: Pattern, contrast: float) -> Patient:
    """The region's mean uptake is `contrast` times that of the tissue around it, neighbours apart."""
    shell = (site.distance < 0) & (site.distance > -BACKGROUND_SHELL_MM) & (site.cut(body.depth) > 0)
    body = body._replace(uptake=body.uptake / site.cut(body.uptake)[shell].mean())
    for tissue, occupied in pattern.neighbours:
        body = body.holding(tissue, occupied)

    share, around = site.share, site.cut(body.uptake)
    scale = contrast / float(np.average(pattern.inside, weights=share))
    # What spills over takes the background's place, so the uptake falls steadily from the region to it.
    spill = np.maximum(scale * pattern.spill - around, 0) * (site.cut(body.depth) > 0)
    excess = site.embed(share * (scale * pattern.inside - around) + (1 - share) * spill)
    moving = excess
    if pattern.displacements is not None:
        steps = pattern.displacements / site.body_grid.spacing
        moving = np.mean([ndimage.shift(excess, step, order=1) for step in steps], axis=0)
    density = body.density + site.embed(share) * (1 - body.density)
    at_rest = body._replace(uptake=(body.uptake + excess).clip(0), density=density)
    return Patient(at_rest, (body.uptake + moving).clip(0))
