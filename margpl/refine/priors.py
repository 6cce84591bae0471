"""All that `refined` assumes before it sees the scan, apart from the boundary's own posterior."""

import dataclasses
import math
from typing import NamedTuple

import jax

from margpl.errors import InputError
from margpl.pytrees import is_concrete, pytree

DEPTHS = (0.0, 0.1, 0.2, 0.32, 0.48, 0.8)  # The knots of a region's profile, in radii below its surface.
HALO_LENGTHS = (2.0, 5.0)  # The σ of the two half-Gaussians in which uptake may go on outside it, in mm.


class Texture(NamedTuple):
    """A Gaussian random field in the region.

    Attributes:
        sd, length: Its σ over the activity, and its correlation length over the region's half-width.
        trust: The power to which the evidence for each size and pattern is raised. Real textures are not
            Gaussian, and the rougher one is, the more of it can pass for another size or pattern.
    """

    probability: float
    sd: float
    length: float
    trust: float


class Profile(NamedTuple):
    """The contrast at each of `DEPTHS`, up to a factor, and the σ of each step, over the mean contrast."""

    probability: float
    contrasts: tuple[float, ...]
    sd: float


class Halo(NamedTuple):
    """The height of each of the `HALO_LENGTHS` at the surface over the mean contrast, and its relative σ."""

    probability: float
    heights: tuple[float, float]
    sd: float


class Motion(NamedTuple):
    """The variance, in mm², of the region's position along the patient during the scan."""

    probability: float
    variance: float
    sd: float


@pytree
class Priors:
    """The priors of `refined`. All are traced, so changing a value never compiles again.

    docs/refined.md gives the model, and the source of each value.

    Attributes:
        psf_sd, additive_sd, mu_sd: The relative errors of the blur's width, of the additive term and of
            the attenuation map.
        narrow_scatter: How much of the additive term's error lies, besides, under the unscattered counts.
            Default: 1 if the projector's scan has scatter from energy windows, which see little of the
            photons that hardly turned, and otherwise 0.
        tail_error: How far the bins outside the body may mislead about the additive term, over its error.
        smeared: The share of that term which smoothing it may have carried into those bins.
        textures, profiles, halos, motions: A region has one of each, independently.
        texture_scale_sd: That of the logarithm of a texture's σ.
        even: The probability that it has the first texture and the first profile together, besides.
        fine_texture: The standard deviation of texture too fine for that field, over the field's.
        layered_texture: What texture adds to a profile's standard deviation, over its own.
        transverse_motion: The variance of motion across the patient, over that along.
        background_sd: The typical unevenness of the surroundings, coarse and fine, over their level.
        background_weight: How many observations that is worth. The scan supplies the rest.
        unoutlined_sd: The uncertainty of a structure that nobody outlined, over its contrast.
        neighbour_sd: That of another region's activity, as this region's fit sees it.
        fine_shape: The share of the surface's variance that is, besides, finer than its knots.
        edge_blur: The standard deviation of the variance by which that blurs the edge, over the surface's.
        interpolation: The mean and standard deviation of the share of a projector's `excess_blur` that the
            scanner does not have.
        sampling_sd: The error of computing a local average, over the region's activity.
        misregistered, misregistration_mm: The probability that the stated registration error is wrong, and
            the shift's standard deviation if so.
    """

    psf_sd: float = 0.05
    additive_sd: float = 0.15
    mu_sd: float = 0.02
    narrow_scatter: float | None = None
    tail_error: float = 1.0
    smeared: float = 0.015
    textures: tuple[Texture, ...] = (Texture(0.0, 0.03, 0.5, 0.65), Texture(1.0, 0.65, 0.25, 0.18))
    texture_scale_sd: float = 0.4
    profiles: tuple[Profile, ...] = (
        Profile(0.42, (1.0, 1.0, 1.0, 1.0, 1.0, 1.0), 0.015),
        Profile(0.12, (0.2, 0.4, 0.55, 0.75, 1.0, 1.3), 0.2),
        Profile(0.05, (1.0, 1.0, 0.9, 0.5, 0.2, 0.1), 0.35),
        Profile(0.04, (1.0, 0.9, 0.5, 0.25, 0.2, 0.2), 0.35),
        Profile(0.37, (1.0, 0.6, 0.25, 0.15, 0.15, 0.15), 0.35),
    )
    halos: tuple[Halo, ...] = (
        Halo(0.84, (0.0, 0.0), 0.0),
        Halo(0.11, (0.6, 0.08), 0.4),
        Halo(0.05, (0.3, 0.45), 0.4),
    )
    motions: tuple[Motion, ...] = (Motion(0.6, 0.0, 0.3), Motion(0.2, 6.0, 3.0), Motion(0.2, 18.0, 9.0))
    even: float = 0.02
    fine_texture: float = 0.3
    layered_texture: float = 0.2
    transverse_motion: float = 0.12
    background_sd: tuple[float, float] = (0.15, 0.08)
    background_weight: float = 2.0
    unoutlined_sd: float = 1.5
    neighbour_sd: float = 0.3
    fine_shape: float = 0.2
    edge_blur: float = 0.4
    interpolation: tuple[float, float] = (0.75, 0.3)
    sampling_sd: float = 0.002
    misregistered: float = 0.01
    misregistration_mm: float = 6.0

    def checked(self) -> Priors:
        for name, value in vars(self).items():
            if is_concrete(value) and not all(0 <= each < math.inf for each in jax.tree.leaves(value)):
                raise InputError(f"The prior's {name} must be finite and not negative, not {value}.")
        return self

    def for_scatter(self, is_from_windows: bool) -> Priors:
        """With the default `narrow_scatter` filled in."""
        given = self.narrow_scatter
        return dataclasses.replace(self, narrow_scatter=float(is_from_windows) if given is None else given)

    def exact_physics(self) -> Priors:
        """For a simulation whose system model has no error."""
        return dataclasses.replace(self, psf_sd=0.0, additive_sd=0.0, mu_sd=0.0)
