"""The boundary in a real image, which the paper's model does not describe, and its error.

This is NumPy: how many outlines are tried, and for how long, depends on the image, and nothing is compiled.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.spline import even_directions
from margpl.geometry.image import Image
from margpl.mri.edge_fit.profiles import RELATIVE_RADII, Profiles, read_profiles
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


# All of these were set on the synthetic tumours of `experiments/validation/limbs.py`.
@dataclasses.dataclass(frozen=True)
class SearchSettings:
    smallest_start: float = 2.5  # The radius of the smallest ball, in voxels.
    size_ratio: float = 1.4  # At most, between one ball and the next.
    start_offset: float = 0.45  # Of the balls beside the seed, as a share of their radius.
    first_rounds: int = 2
    kept_starts: int = 2  # For each size, after those rounds.
    most_rounds: int = 6
    tolerance: float = 0.015  # The RMS change in ln radius at which an outline has settled.
    smallest_radius: float = 1.5  # In voxels.
    restarts: int = 3
    least_improvement: float = 0.05  # In merit, for another restart.
    restart_scales: tuple[float, ...] = (0.8, 1, 1.25)
    restart_stretch: float = 0.7  # Of one end, as a share of its radius.


@dataclasses.dataclass(frozen=True)
class Scores:
    """The terms of an outline's quality, whose unit is the log of the share of it that has an edge."""

    gap_width: float = 1.8  # Over which edges are averaged, in spacings of the rays.
    gap_floor: float = 0.02  # The share that a stretch with no edge counts as having.
    roughness_weight: float = 10  # For the standard deviation of ln radius about the ellipsoid.
    clutter_weight: float = 0.2  # For ln(1 + clutter²).
    unimaged_weight: float = 10  # For the share of the rays that have left the image...
    unimaged_radius: float = 0.9  # ...at this relative radius.
    seed_weight: float = 2  # For the seed's relative radius...
    central_seed: float = 0.7  # ...beyond this.
    size_weight: float = 0.25  # For ln size, in the merit.
    clear_quality: float = -0.7  # An outline this good rules out...
    enclosing_ratio: float = 3  # ...those that are so many times as large.


@dataclasses.dataclass(frozen=True)
class RefusalLimits:
    least_quality: float = -1.4
    chance_closure: float = 0.4  # The share of a large outline that finds edges in texture alone.
    end_cap: float = 0.8  # Where an end begins, as a share of the way along the long axis.
    least_end_seen: float = 0.2
    # The image's border is blamed if this share of the rays has left it by that relative radius.
    border_share: float = 0.1
    border_radius: float = 1.2


@dataclasses.dataclass(frozen=True)
class ErrorModel:
    smoothing_width: float = 1.2  # In spacings of the rays.
    # The region may end anywhere in a graded edge. The variances of that, over the edge's own:
    common_variance: float = 0.25  # The same all round.
    local_variance: float = 0.5  # Correlated as lobes are.
    unseen_weight: float = 1e-3  # Of a ray with no edge, in the local mean of the edge's width.
    unseen_sd: float = 0.1  # Where no edge shows, as a share of the radius.
    temperature: float = 0.1  # An outline with this much less merit is e times less likely.
    farthest_rival: float = 0.5  # As a share of the radius. A Gaussian any wider would reach the centre.


SEARCH, SCORES, LIMITS, ERRORS = SearchSettings(), Scores(), RefusalLimits(), ErrorModel()


class Outline(NamedTuple):
    """A surface, the covariance of its log radii, its rays' profiles, and the seed's relative radius."""

    surface: Surface
    covariance: Float[np.ndarray, "ray ray"]
    profiles: Profiles
    seed_radius: float

    @property
    def end_seen(self) -> float:
        """How much of the clearer end has an edge. A muscle or a vessel is closed all round, except there."""
        rays, radii = ray_directions(len(self.surface.centre)), self.surface.radii
        along = radii * (rays @ rays[like_ellipsoid(self.surface).argmax()])
        return max(
            np.average(self.profiles.seen, weights=(z > LIMITS.end_cap * z.max()) * radii**2)
            for z in (along, -along)
        )

    @property
    def quality(self) -> float:
        """0 for an ellipsoid, plain inside, with a clear edge all round. Less for any other."""
        surface, profiles = self.surface, self.profiles
        # A geometric mean, since one wide gap is worse than many narrow ones.
        seen = smoothing(len(surface.centre), SCORES.gap_width) @ profiles.seen
        closedness = np.mean(np.log(seen + SCORES.gap_floor))
        roughness = np.std(np.log(surface.radii) - like_ellipsoid(surface))
        faults = (
            SCORES.clutter_weight * np.log1p(profiles.clutter**2)
            + SCORES.unimaged_weight * np.interp(SCORES.unimaged_radius, RELATIVE_RADII, profiles.unimaged)
            + SCORES.seed_weight * max(self.seed_radius - SCORES.central_seed, 0)
        )
        return closedness - SCORES.roughness_weight * roughness - faults

    @property
    def merit(self) -> float:
        """A small outline is the likelier to be closed by chance, or to be a part of the region."""
        return self.quality + SCORES.size_weight * math.log(self.surface.size)


def find_outlines(image: Image, seed: Float[np.ndarray, " dim"], largest_radius: float) -> list[Outline]:
    """The outlines that hold the seed, best first. They settle from balls of many sizes around it."""
    grid, ndim = image.grid, image.grid.ndim
    largest = min(largest_radius, float(np.max(grid.spacing * grid.shape)) / 2)
    smallest = min(SEARCH.smallest_start * grid.voxel_size, largest)
    sizes = np.geomspace(smallest, largest, 1 + math.ceil(math.log(largest / smallest, SEARCH.size_ratio)))
    aside = SEARCH.start_offset * even_directions(ndim + 1, ndim)

    def settled(starts: list[Surface], rounds: int) -> list[Outline]:
        outlines = (_settle(image, seed, start, rounds) for start in starts)
        return [
            outline
            for outline in outlines
            if outline.seed_radius < 1
            and SEARCH.smallest_radius * grid.voxel_size < outline.surface.size < largest_radius
        ]

    outlines = []
    for index, size in enumerate(sizes):
        centres = [seed, *(seed + (-1) ** index * size * aside)]
        begun = settled(
            [Surface(centre, np.full(RAYS[ndim], size)) for centre in centres], SEARCH.first_rounds
        )
        outlines += settled([o.surface for o in _ranked(begun)[: SEARCH.kept_starts]], SEARCH.most_rounds)
    outlines = _ranked(outlines)
    # Starting afresh from the best one forgets where the seed was, and lets a long region grow.
    for _ in range(SEARCH.restarts if outlines else 0):
        best = outlines[0]
        outlines = _ranked(outlines + settled(_variants(best.surface), SEARCH.most_rounds))
        if outlines[0].merit < best.merit + SEARCH.least_improvement:
            break
    return outlines


def _ranked(outlines: list[Outline]) -> list[Outline]:
    # A body or an organ also surrounds the seed, but a clear region far smaller than it is what was meant.
    clear = min((o.surface.size for o in outlines if o.quality > SCORES.clear_quality), default=math.inf)
    return sorted(
        (o for o in outlines if o.surface.size < SCORES.enclosing_ratio * clear), key=lambda o: -o.merit
    )


def _variants(surface: Surface) -> list[Surface]:
    """Its ellipsoid at three sizes, and drawn out towards each end."""
    rays, radii = ray_directions(len(surface.centre)), np.exp(like_ellipsoid(surface))
    along = rays @ rays[radii.argmax()]
    return [Surface(surface.centre, size * radii) for size in SEARCH.restart_scales] + [
        Surface(surface.centre, radii * (1 + SEARCH.restart_stretch * np.maximum(end * along, 0) ** 2))
        for end in (-1, 1)
    ]


def _settle(image: Image, seed: Float[np.ndarray, " dim"], surface: Surface, rounds: int) -> Outline:
    for _ in range(rounds):
        start = recentred(surface)
        profiles = read_profiles(image, start)
        mean, covariance = log_radius_posterior(start, np.log(profiles.radii), profiles.likelihood)
        surface = Surface(start.centre, np.exp(mean))
        if (
            np.mean(np.log(surface.radii / start.radii) ** 2) < SEARCH.tolerance**2
            or surface.size < image.grid.voxel_size
        ):
            break
    return Outline(surface, covariance, read_profiles(image, surface), surface.relative_radii(seed[None])[0])


def why_no_region(outlines: list[Outline], voxel_size: float, largest_radius: float) -> str | None:
    """Why the best outline is no boundary, or None if it is one."""
    if not outlines:
        smallest = SEARCH.smallest_radius * voxel_size
        return f"no outline with a mean radius between {smallest:.2g} and {largest_radius:g} mm holds it"
    best = outlines[0]
    closed = best.profiles.seen.mean()
    # The fewer voxels an outline passes, the more of it can follow the noise.
    by_chance = LIMITS.chance_closure + voxel_size / best.surface.size
    if closed > by_chance and best.end_seen > LIMITS.least_end_seen and best.quality > LIMITS.least_quality:
        return None
    clearest = max((o.profiles for o in outlines), key=lambda each: each.seen.mean())
    if np.interp(LIMITS.border_radius, RELATIVE_RADII, clearest.unimaged) > LIMITS.border_share:
        return (
            "the clearest outline runs into the image's border. Use an image of the whole region, or a mask"
        )
    return (
        f"the best outline, with an edge along {closed:.0%} of it, is too open, ragged or small. "
        "Put the seed near the region's middle, or give a mask"
    )


def radial_covariance(outlines: list[Outline]) -> Float[np.ndarray, "ray ray"]:
    """Of the best outline's radii, in mm²: from the fit, the edge's width, missing edges and rivals."""
    best = outlines[0]
    (centre, radii), profiles = best.surface, best.profiles
    lobes, around = lobe_correlation(len(centre)), smoothing(len(centre), ERRORS.smoothing_width)
    weights = profiles.seen + ERRORS.unseen_weight
    width = around @ (weights * profiles.edge_width) / (around @ weights)
    unseen = ERRORS.unseen_sd * radii * (1 - around @ profiles.seen)
    odds = np.exp([(o.merit - best.merit) / ERRORS.temperature for o in outlines])
    rivals = np.array([o.surface.seen_from(centre).radii - radii for o in outlines])
    rivals = rivals.clip(-ERRORS.farthest_rival * radii, ERRORS.farthest_rival * radii)
    return (
        np.outer(radii, radii) * best.covariance
        + np.outer(width, width) * (ERRORS.common_variance + ERRORS.local_variance * lobes)
        + np.outer(unseen, unseen) * lobes
        + rivals.T * odds / odds.sum() @ rivals
    )
