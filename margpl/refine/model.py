"""One region's activity, and how the probes and the quantities of interest depend on its parameters.

λ = f c + (1 − f)(halo + surroundings), where f is the share of a cell inside the boundary, and c is a profile
in depth plus a smooth random field. It is linear in all but the boundary and the blur.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.numerics import Scalar, add_up, divide, matmul
from margpl.refine.box import Box, Frame, Matrices
from margpl.refine.fields import Probes, field_from, matern_terms, term_sums
from margpl.refine.priors import DEPTHS, HALO_LENGTHS, Priors
from margpl.refine.shapes import MODES, Pose, Scales, Surface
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
    def of(joined: Array, region: "Region") -> "Parameters":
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
        halos = [resolved * jnp.exp(-jnp.minimum(height / length, 30)) for length in HALO_LENGTHS]
        return hats, jnp.stack(halos)

    def activities(self, activity: Activity, distance: Float[Array, "*cells"]) -> tuple[Array, Array]:
        """c and the halo, each on all the lattice."""
        hats, halos = self.bases(distance)
        interior = add_up(value * hat for value, hat in zip(activity.profile, hats, strict=True))
        halo = add_up(value * each for value, each in zip(activity.halo, halos, strict=True))
        return interior + field_from(activity.texture, self.terms), halo


class Levels(NamedTuple):
    """A region's mean activity, its background's, a positive scale for its priors, and its texture's σ."""

    mean: Float[Array, ""]
    background: Float[Array, ""]
    amplitude: Float[Array, ""]
    texture: Float[Array, ""]

    @staticmethod
    def of(region: Region, texture_sd: Float[Array, ""]) -> "Levels":
        distance, background = region.surface.distance, region.surroundings.level
        mean = jnp.average(
            region.activities(region.activity, distance)[0], weights=region.surface.inside(distance)
        )
        least = 1e-3 * jnp.abs(region.probes.observation.activity).max()
        amplitude = jnp.array([mean, jnp.abs(mean - background), least]).max()
        return Levels(mean, background, amplitude, texture_sd * amplitude)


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


class Linear(NamedTuple):
    """The probes' averages and then the `Quantities`, as `offset` + Σ parameter × its row of `effects`.

    Attributes:
        depth_shares: The mean of each of the profile's bases over the region.
        dilution: The region's size as it is posed, over its size here.
    """

    offset: Float[Array, " output"]
    effects: Parameters
    depth_shares: Float[Array, " depth"]
    dilution: Float[Array, ""]


def linearize(region: Region, swelling: Float[Array, ""], priors: Priors) -> Linear:
    """About the region as it is posed, but for a change of `swelling` in the first mode's score."""
    probes, surface, around, cell = region.probes, region.surface, region.surroundings, region.box.cell_size
    observation, activity, axes = probes.observation, region.activity, tuple(range(-region.box.ndim, 0))
    distance = surface.distance + swelling * surface.loadings[0]
    posed, inside = surface.inside(), surface.inside(distance)
    dilution = jnp.clip(divide(posed.sum(), inside.sum()), 0.1, 10)

    def outputs(
        averages: Array, total: Array | float = 0, size: Array | float = 0, background: Array | float = 0
    ) -> Array:
        quantities = [jnp.broadcast_to(each, averages.shape[:-1]) for each in (total, size, background)]
        return jnp.concatenate([averages, jnp.stack(quantities, axis=-1)], axis=-1)

    def images(distance: Array) -> tuple[Array, Array, Array]:
        """The region's excess over its surroundings, its own activity, and its share of each cell."""
        (interior, halo), share = region.activities(activity, distance), surface.inside(distance)
        contrast = dilution * (
            interior - around.activity
        )  # The scan fixes the total far better than the size.
        return share * contrast + (1 - share) * halo, share * (contrast + around.activity), share

    (excess, _, _), (by_distance, *others) = jax.jvp(images, (distance,), (jnp.ones_like(distance),))
    sums = cell * matmul(
        jnp.stack(others).reshape(2, -1), surface.loadings.reshape(len(surface.loadings), -1).T
    )
    by_pose = outputs(probes(surface.loadings * by_distance), *sums)
    by_blur = outputs(probes.by_blur(excess))
    hats, halos = region.bases(distance)
    hats *= inside
    none = Parameters(*[jnp.zeros((1, 1))] * len(Parameters._fields))

    def of_blur(name: str) -> Array:
        return matmul(
            blur_of(none._replace(**{name: jnp.ones((1, 1))}), region.box, region.frame, priors), by_blur
        )

    # The other regions' templates leave a gap where this one was drawn, and fill what it gives up.
    drawn = surface.inside(surface.distance - jnp.tensordot(region.pose.scores, surface.loadings[:MODES], 1))
    contact = around.neighbours * surface.density(distance)
    in_region, filled, displaced, gap = probes(
        jnp.stack([posed, around.neighbours * (drawn - posed), around.activity * (posed - inside), contact])
    )
    neighbours = outputs(
        observation.neighbours + filled, background=jnp.sum(around.shell * around.neighbours)
    )
    effects = Parameters(
        texture=outputs(probes.of_terms(inside, region.terms), cell * term_sums(inside, region.terms)),
        scores=by_pose[:MODES],
        motion=matmul(region.motion_factor.T, by_pose[MODES:]),
        psf=of_blur("psf"),
        interpolation=of_blur("interpolation"),
        edge=of_blur("edge"),
        background=outputs((observation.flat - in_region)[None], background=1),
        neighbours=neighbours[None],
        contact=outputs(-gap[None]),
        profile=outputs(probes(hats), cell * hats.sum(axes)),
        halo=outputs(probes(halos * (1 - inside))),
        breathing=by_blur,
    )
    offset = outputs(displaced, size=cell * inside.sum()) + neighbours - matmul(activity.blur, by_blur)
    offset += matmul(region.motion_mean - region.pose.motion, by_pose[MODES:])
    return Linear(offset, effects, divide(hats.sum(axes), inside.sum()), dilution)
