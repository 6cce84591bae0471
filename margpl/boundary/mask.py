"""A region of any shape: a signed distance on a lattice of its own, plus a smooth outward displacement."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from jaxtyping import Array, Float

from margpl.boundary.shape import Cover, Crossing, occupancy_and_rise
from margpl.numerics import matmul, norm
from margpl.pytrees import pytree


@pytree
class Mask:
    """A `Shape` that `mask_boundary` builds. Its own frame has its origin at `centre`, and is in mm.

    Attributes:
        axes: The columns are its own axes in the world.
        coefficients: How far the surface is pushed outwards around each of `nodes`.
        distances: The signed distance before that, on a lattice of `spacing` that begins at `corner`.
        nodes, node_width: The centres and the standard deviation of the displacement's bumps.
        surface, normals: Points that each stand for an equal share of the surface, and its normals there.
        cut: 1 for those of the points at which the mask was cut off by the edge of its file.
        measures: The size inside a surface pushed outwards by t, and its first two derivatives, at t = 0.
    """

    centre: Float[Array, " dim"]
    axes: Float[Array, "dim dim"]
    coefficients: Float[Array, " knot"]
    distances: Float[Array, "*lattice"]
    corner: Float[Array, " dim"]
    spacing: Float[Array, ""]
    nodes: Float[Array, "knot dim"]
    node_width: Float[Array, ""]
    surface: Float[Array, "point dim"]
    normals: Float[Array, "point dim"]
    cut: Float[Array, " point"]
    measures: Float[Array, "3"]

    @property
    def mean_radius(self) -> Float[Array, ""]:
        return norm(self.surface).mean()

    @property
    def thickness(self) -> Float[Array, ""]:
        return len(self.centre) * self.measures[0] / self.measures[1]

    def near(self, points: Float[Array, "*points dim"]) -> tuple[Crossing, Float[Array, "*points knot"]]:
        bumps = self._bumps(matmul(points - self.centre, self.axes))
        return self._crossing(points, matmul(bumps, self.coefficients)), bumps

    def cover(
        self, points: Float[Array, "*points dim"], steps: Float[Array | np.ndarray, "dim dim"]
    ) -> Cover:
        """Each voxel is halved along each axis, since one plane cannot stand for a structure that thin."""
        bumps = self._bumps(matmul(points - self.centre, self.axes))
        offsets = np.array(list(itertools.product((-0.25, 0.25), repeat=len(steps)))) @ steps.T
        where = self._crossing(points[..., None, :] + offsets, matmul(bumps, self.coefficients)[..., None])
        fraction, rise = occupancy_and_rise(where, steps / 2)
        by_shift = jnp.mean(rise[..., None] * where.normal, axis=-2)
        return Cover(fraction.mean(-1), where.distance.mean(-1), rise.mean(-1)[..., None] * bumps, by_shift)

    def outline(self) -> Float[Array, "point dim"]:
        return self.centre + matmul(self.surface + self._pushes()[:, None] * self.normals, self.axes.T)

    def size(self) -> Float[Array, ""]:
        (size, area, bend), pushes = self.measures, self._pushes()
        return size + area * pushes.mean() + bend * jnp.mean(pushes**2) / 2

    def bending(self) -> Float[Array, "knot knot"]:
        return jnp.zeros((len(self.nodes),) * 2)  # Whoever drew the mask meant its wiggles.

    def reshaped(self, change: Float[Array, " knot"]) -> Mask:
        return dataclasses.replace(self, coefficients=self.coefficients + change)

    def placed(self, centre: Float[Array, " dim"], rotation: Float[Array, "dim dim"]) -> Mask:
        return dataclasses.replace(self, centre=centre, axes=matmul(rotation, self.axes))

    def _bumps(self, own: Float[Array, "*points dim"]) -> Float[Array, "*points knot"]:
        """Gaussians around the nodes, scaled to sum to one."""
        closeness = matmul(own, self.nodes.T) - jnp.sum(self.nodes**2, axis=1) / 2
        return jax.nn.softmax(closeness / self.node_width**2)

    def _pushes(self) -> Float[Array, " point"]:
        return matmul(self._bumps(self.surface), self.coefficients)

    def _crossing(self, points: Float[Array, "*points dim"], push: Float[Array, "#*points"]) -> Crossing:
        def distance_at(world: Array) -> Array:
            indices = (matmul(world - self.centre, self.axes) - self.corner) / self.spacing
            within = jnp.clip(indices, 0, np.array(self.distances.shape) - 1.001)
            found = map_coordinates(self.distances, list(jnp.moveaxis(within, -1, 0)), 1, mode="nearest")
            return found - self.spacing * norm(indices - within)

        distance, pull_back = jax.vjp(distance_at, points)
        (slope,), ones = pull_back(jnp.ones_like(distance)), jnp.ones_like(distance)
        # On a ridge of the distance there is no normal, and any will do.
        outward = jnp.eye(len(self.centre))[0] * 1e-6 - slope
        curvature = ones * self.measures[2] / self.measures[1]
        return Crossing(distance + push, outward / norm(outward)[..., None], ones, curvature)
