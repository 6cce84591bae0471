"""The boundary in a real image, which the paper's model does not describe, and its error.

This is NumPy: how many outlines are tried, and for how long, depends on the image, and nothing is compiled.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import even_directions
from margpl.geometry.image import Image
from margpl.mri.edge_fit.profiles import SHARES, Profiles, read_profiles
from margpl.mri.edge_fit.surface import (
    RAYS,
    Surface,
    like_ellipsoid,
    lobe_correlation,
    log_radius_posterior,
    ray_directions,
    recentred,
    smoothing,
)

FIRST_ROUNDS, MOST_ROUNDS, SETTLED = 2, 6, 0.015
SMALLEST_RADIUS = 1.5  # In voxels.
LEAST_QUALITY, CLEAR_QUALITY = -1.4, -0.7
LEAST_END_SEEN = 0.2
BLIND_SD = 0.1  # Of the radius, as a share of it, where no edge shows.
RIVALRY = 0.1  # An outline with this much less merit is e times less likely.


class Outline(NamedTuple):
    """A surface, the covariance of its log radii, the image along its rays, and how far out the seed is."""

    surface: Surface
    covariance: Float[np.ndarray, "ray ray"]
    profiles: Profiles
    seed_share: float

    @property
    def end_seen(self) -> float:
        """How much of the clearer end has an edge. A muscle or a vessel is closed all round, except there."""
        rays, radii = ray_directions(len(self.surface.centre)), self.surface.radii
        along = radii * (rays @ rays[like_ellipsoid(self.surface).argmax()])
        return max(
            np.average(self.profiles.seen, weights=(z > 0.8 * z.max()) * radii**2) for z in (along, -along)
        )

    @property
    def quality(self) -> float:
        """0 for an ellipsoid, plain inside, with a clear edge all round. Less for any other."""
        surface, _, profiles, seed_share = self
        # A geometric mean, since one wide gap is worse than many narrow ones.
        closedness = np.mean(np.log(smoothing(len(surface.centre), 1.8) @ profiles.seen + 0.02))
        roughness = np.std(np.log(surface.radii) - like_ellipsoid(surface))
        unimaged = np.interp(0.9, SHARES, profiles.unimaged)
        faults = 0.2 * np.log1p(profiles.clutter**2) + 10 * unimaged + 2 * max(seed_share - 0.7, 0)
        return closedness - 10 * roughness - faults

    @property
    def merit(self) -> float:
        """A small outline is the likelier to be closed by chance, or to be a part of the region."""
        return self.quality + 0.25 * math.log(self.surface.size)


def find_outlines(image: Image, seed: Float[np.ndarray, " dim"], largest_radius: float) -> list[Outline]:
    """The outlines that hold the seed, best first. They settle from balls of many sizes around it."""
    grid, ndim = image.grid, image.grid.ndim
    largest = min(largest_radius, float(np.max(grid.spacing * grid.shape)) / 2)
    smallest = min(2.5 * grid.voxel_size, largest)
    sizes = np.geomspace(smallest, largest, 1 + math.ceil(math.log(largest / smallest, 1.4)))
    aside = 0.45 * even_directions(ndim + 1, ndim)

    def settled(starts: list[Surface], rounds: int) -> list[Outline]:
        outlines = (_settle(image, seed, start, rounds) for start in starts)
        return [
            outline
            for outline in outlines
            if outline.seed_share < 1
            and SMALLEST_RADIUS * grid.voxel_size < outline.surface.size < largest_radius
        ]

    outlines = []
    for index, size in enumerate(sizes):
        centres = [seed, *(seed + (-1) ** index * size * aside)]
        begun = settled([Surface(centre, np.full(RAYS[ndim], size)) for centre in centres], FIRST_ROUNDS)
        outlines += settled([o.surface for o in _ranked(begun)[:2]], MOST_ROUNDS)
    outlines = _ranked(outlines)
    # Starting afresh from the best one forgets where the seed was, and lets a long region grow.
    for _ in range(3 if outlines else 0):
        best = outlines[0]
        outlines = _ranked(outlines + settled(_variants(best.surface), MOST_ROUNDS))
        if outlines[0].merit < best.merit + 0.05:
            break
    return outlines


def _ranked(outlines: list[Outline]) -> list[Outline]:
    # A body or an organ also surrounds the seed, but a clear region far smaller than it is what was meant.
    clear = min((o.surface.size for o in outlines if o.quality > CLEAR_QUALITY), default=math.inf)
    return sorted((o for o in outlines if o.surface.size < 3 * clear), key=lambda o: -o.merit)


def _variants(surface: Surface) -> list[Surface]:
    """Its ellipsoid at three sizes, and drawn out towards each end."""
    rays, radii = ray_directions(len(surface.centre)), np.exp(like_ellipsoid(surface))
    along = rays @ rays[radii.argmax()]
    return [Surface(surface.centre, size * radii) for size in (0.8, 1, 1.25)] + [
        Surface(surface.centre, radii * (1 + 0.7 * np.maximum(end * along, 0) ** 2)) for end in (-1, 1)
    ]


def _settle(image: Image, seed: Float[np.ndarray, " dim"], surface: Surface, rounds: int) -> Outline:
    for _ in range(rounds):
        start = recentred(surface)
        profiles = read_profiles(image, start)
        mean, covariance = log_radius_posterior(start, np.log(profiles.radii), profiles.likelihood)
        surface = Surface(start.centre, np.exp(mean))
        if (
            np.mean(np.log(surface.radii / start.radii) ** 2) < SETTLED**2
            or surface.size < image.grid.voxel_size
        ):
            break
    return Outline(surface, covariance, read_profiles(image, surface), surface.relative_radii(seed[None])[0])


def why_no_region(outlines: list[Outline], voxel_size: float, largest_radius: float) -> str | None:
    """Why the best outline is no boundary, or None if it is one."""
    if not outlines:
        smallest = SMALLEST_RADIUS * voxel_size
        return f"no outline with a mean radius between {smallest:.2g} and {largest_radius:g} mm holds it"
    surface, _, profiles, _ = outlines[0]
    closed = profiles.seen.mean()
    # The fewer voxels an outline passes, the more of it can follow the noise.
    by_chance = 0.4 + voxel_size / surface.size
    if closed > by_chance and outlines[0].end_seen > LEAST_END_SEEN and outlines[0].quality > LEAST_QUALITY:
        return None
    clearest = max((o.profiles for o in outlines), key=lambda each: each.seen.mean())
    if np.interp(1.2, SHARES, clearest.unimaged) > 0.1:
        return (
            "the clearest outline runs into the image's border. Use an image of the whole region, or a mask"
        )
    return (
        f"the best outline, with an edge along {closed:.0%} of it, is too open, ragged or small. "
        "Put the seed near the region's middle, or give a mask"
    )


def radial_covariance(outlines: list[Outline]) -> Float[np.ndarray, "ray ray"]:
    """Of the best outline's radii, in mm²: from the fit, the edge's width, missing edges and rivals."""
    (centre, radii), covariance, profiles, _ = outlines[0]
    lobes, around = lobe_correlation(len(centre)), smoothing(len(centre), 1.2)
    weights = profiles.seen + 1e-3
    width = around @ (weights * profiles.edge_width) / (around @ weights)
    blind = BLIND_SD * radii * (1 - around @ profiles.seen)
    odds = np.exp([(o.merit - outlines[0].merit) / RIVALRY for o in outlines])
    rivals = np.array([o.surface.seen_from(centre).radii - radii for o in outlines])
    rivals = rivals.clip(-radii / 2, radii / 2)  # A Gaussian any wider would reach the centre.
    return (
        np.outer(radii, radii) * covariance
        # The region may end anywhere in a graded edge. A third of that doubt is the same all round.
        + np.outer(width, width) * (1 + 2 * lobes) / 4
        + np.outer(blind, blind) * lobes
        + rivals.T * odds / odds.sum() @ rivals
    )
