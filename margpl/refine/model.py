"""One region's activity, and its parameters.

λ = f c + (1 − f)(halo + surroundings), where f is the share of a cell inside the boundary, and c is a profile
in depth plus a smooth random field. It is linear in all but the boundary and the blur.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.numerics import Scalar, add_up, divide
from margpl.refine.box import Box, Frame, Matrices
from margpl.refine.fields import Probes, field_from, matern_terms
from margpl.refine.priors import DEPTHS, HALO_LENGTHS, Priors
from margpl.refine.shapes import Pose, Scales, Surface
from margpl.refine.surroundings import Surroundings

# In radii. From the first size of cell to the second, a lattice ceases to hold a profile or a halo.
COARSEST_CELLS = (0.3, 0.6)
MEAN_DEPTH_RATE = 0.87  # With it, softplus is near the mean of the positive part of N(z, 1).


class Quantities(NamedTuple):
    """The region's total activity and its size, in mm² or mm³, and the mean activity around it."""

    total: Scalar
    size: Scalar
    background: Scalar


class Parameters(NamedTuple):
    """Anything that has an entry for each parameter, on the first axis of each field.

    Attributes:
        scores: The change in each mode of the shape.
        motion: The rigid motion, in its prior's standard deviations.
        psf: The error of its width, in standard deviations.
        interpolation: The share of the projector's excess blur that the scanner does not have.
        edge: The variance of a blur that stands for ripples in the surface, in mm².
        background: The level of the surroundings.
        neighbours: The relative error of the other regions' templates.
        contact: How far, in mm, those that touch the region stop short of it.
        breathing: The variance of the region's position along each axis, in mm².
    """

    texture: Any
    scores: Any
    motion: Any
    psf: Any
    interpolation: Any
    edge: Any
    background: Any
    neighbours: Any
    contact: Any
    profile: Any
    halo: Any
    breathing: Any

    def joined(self) -> Array:
        return jnp.concatenate(self)

    @staticmethod
    def of(joined: Array, region: Region) -> Parameters:
        """The inverse of `joined`."""
        profile, halo, texture, blur = region.activity
        sizes = [len(texture), *map(len, region.pose), 1, 1, 1, 1, 1, 1, len(profile), len(halo), len(blur)]
        return Parameters(*jnp.split(joined, np.cumsum(sizes)[:-1]))


class Activity(NamedTuple):
    """A region's activity: its `Parameters` that are linear, and the variance of all its further blur."""

    profile: Float[Array, " depth"]
    halo: Float[Array, " length"]
    texture: Float[Array, " term"]
    blur: Float[Array, " dim"]


class Region(NamedTuple):
    """All that is fixed while one region's posterior is computed.

    Attributes:
        terms: Those of its texture.
        motion_mean, motion_factor: The prior of the rigid motion, given the other regions.
    """

    probes: Probes
    frame: Frame
    scales: Scales
    surface: Surface
    surroundings: Surroundings
    terms: Matrices
    pose: Pose
    activity: Activity
    motion_mean: Float[Array, " rigid"]
    motion_factor: Float[Array, "rigid rigid"]

    @property
    def box(self) -> Box:
        return self.probes.box

    def aliased(self) -> Float[Array, " probe"]:
        """What the lattice misses of the averages of the region's activity."""
        step = self.activities(self.activity, self.surface.distance)[0] - self.surroundings.smooth
        density = self.surface.density()
        return self.probes.observation.aliasing * divide(*self.probes(jnp.stack([density * step, density])))

    def bases(
        self, distance: Float[Array, "*cells"]
    ) -> tuple[Float[Array, "depth *cells"], Float[Array, "length *cells"]]:
        """Those of the profile and of the halo, each at the mean depth of its own part of a cell."""
        scale, radius = self.surface.softness / MEAN_DEPTH_RATE, self.scales.radius
        depth, height = (scale * jax.nn.softplus(side * distance / scale) for side in (1, -1))
        resolved = jnp.interp(self.box.cell.mean() / radius, jnp.array(COARSEST_CELLS), jnp.array([1.0, 0]))
        beyond = [
            resolved * jnp.clip((depth / radius - a) / (b - a), 0, 1) for a, b in itertools.pairwise(DEPTHS)
        ]
        hats = -jnp.diff(jnp.stack(beyond), axis=0, prepend=1.0, append=0.0)
        halos = [resolved * jnp.exp(-jnp.minimum((height / length) ** 2, 60) / 2) for length in HALO_LENGTHS]
        return hats, jnp.stack(halos)

    def activities(self, activity: Activity, distance: Float[Array, "*cells"]) -> tuple[Array, Array]:
        """c and the halo, each on all the lattice."""
        hats, halos = self.bases(distance)
        interior = add_up(value * hat for value, hat in zip(activity.profile, hats, strict=True))
        halo = add_up(value * each for value, each in zip(activity.halo, halos, strict=True))
        return interior + field_from(activity.texture, self.terms), halo


class Levels(NamedTuple):
    """A region's mean activity, its background's, and a positive scale for its priors."""

    mean: Float[Array, ""]
    background: Float[Array, ""]
    amplitude: Float[Array, ""]

    @staticmethod
    def of(region: Region) -> Levels:
        distance, background = region.surface.distance, region.surroundings.level
        mean = jnp.average(
            region.activities(region.activity, distance)[0], weights=region.surface.inside(distance)
        )
        least = 1e-3 * jnp.abs(region.probes.observation.activity).max()
        amplitude = jnp.array([mean, jnp.abs(mean - background), least]).max()
        return Levels(mean, background, amplitude)


def texture_terms(box: Box) -> Matrices:
    return matern_terms((box.cells - box.centre[:, None]) / box.extent[:, None])


def blur_of(parameters: Parameters, box: Box, frame: Frame, priors: Priors) -> Float[Array, "... dim"]:
    """The variance, in mm², of the blur that the system model lacks."""
    scanner = jnp.maximum(box.blur**2 - frame.excess_blur.mean(), 0)
    return (
        2 * priors.psf_sd * scanner * parameters.psf
        - frame.excess_blur * parameters.interpolation
        + parameters.edge
        + parameters.breathing
    )
