"""How the probes and the quantities of interest depend on a region's parameters, to first order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from margpl.numerics import divide, matmul
from margpl.pytrees import unfused
from margpl.refine.fields import term_sums
from margpl.refine.model import Parameters, Region, blur_of
from margpl.refine.priors import Priors
from margpl.refine.shapes import MODES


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
        # The scan fixes the total far better than the size.
        contrast = dilution * (interior - around.activity)
        return share * contrast + (1 - share) * halo, share * (contrast + around.activity), share

    (excess, _, _), (by_distance, *others) = unfused(
        lambda: jax.jvp(images, (distance,), (jnp.ones_like(distance),)), observation.chosen[0]
    )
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
