"""What a boundary needs of a region's shape, which is a spline or a mask."""

from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from margpl.numerics import Scalar, matmul, normal_cdf

OUTLINE_POINTS = {2: 256, 3: 1024}


class Crossing(NamedTuple):
    """The boundary near each of some points: for a spline, where the point's ray meets it.

    Attributes:
        distance: From the point to the tangent plane there, in mm, positive inside.
        normal: The outward unit normal.
        cosine: Between the ray and the normal: a radial change moves the boundary by this much.
        curvature: The sum of the principal curvatures, per mm.
    """

    distance: Float[Array, "*points"]
    normal: Float[Array, "*points dim"]
    cosine: Float[Array, "*points"]
    curvature: Float[Array, "*points"]


class Cover(NamedTuple):
    """The share of each voxel that is inside, with its derivatives, and its centre's signed distance."""

    fraction: Float[Array, "*points"]
    distance: Float[Array, "*points"]
    by_coefficient: Float[Array, "*points knot"]
    by_shift: Float[Array, "*points dim"]


class Shape(Protocol):
    """A pytree for a closed surface whose `coefficients`, in mm, push parts of it outwards."""

    @property
    def centre(self) -> Float[Array, " dim"]: ...

    @property
    def coefficients(self) -> Float[Array, " knot"]: ...

    @property
    def mean_radius(self) -> Float[Array, ""]:
        """The radius of a ball that is as widely spread."""

    @property
    def thickness(self) -> Float[Array, ""]:
        """The radius of a ball that has as much surface for its volume."""

    def near(self, points: Float[Array, "*points dim"]) -> tuple[Crossing, Float[Array, "*points knot"]]:
        """The boundary near world points, and the derivatives of its distance by the coefficients."""

    def cover(
        self, points: Float[Array, "*points dim"], steps: Float[Array | np.ndarray, "dim dim"]
    ) -> Cover:
        """For voxels with these centres, and the columns of `steps` as their edges."""

    def outline(self) -> Float[Array, "point dim"]:
        """`OUTLINE_POINTS` points all over the boundary."""

    def size(self) -> Float[Array, ""]:
        """The area in mm², or the volume in mm³."""

    def bending(self) -> Float[Array, "knot knot"]:
        """The precision of a prior on the coefficients, against wiggles that anatomy is unlikely to have."""

    def reshaped(self, change: Float[Array, " knot"]) -> Self:
        """With `change` added to the coefficients."""

    def placed(self, centre: Float[Array, " dim"], rotation: Float[Array, "dim dim"]) -> Self:
        """Turned about its centre, which then moves to `centre`."""


def occupancy(where: Crossing, steps: Float[Array | np.ndarray, "dim dim"], blur: Scalar = 0.0) -> Array:
    """The share of each voxel that is inside, after a Gaussian blur with standard deviation `blur` mm.

    A blurred edge that curves appears to retreat by half its variance times the curvature.
    """
    across = jnp.sum(matmul(where.normal, steps) ** 2, axis=-1) / 12
    along = (jnp.sum(steps**2) / 12 - across) / (len(steps) - 1)
    width = jnp.sqrt(blur**2 + across)
    retreat = width * jnp.tanh((blur**2 + along) * where.curvature / (2 * width))
    return normal_cdf((where.distance - retreat) / width)


def occupancy_and_rise(
    where: Crossing, steps: Float[Array | np.ndarray, "dim dim"]
) -> tuple[Float[Array, "*points"], Float[Array, "*points"]]:
    """The share of each voxel that is inside, and its derivative by the distance."""
    return jax.jvp(
        lambda distance: occupancy(where._replace(distance=distance), steps),
        (where.distance,),
        (jnp.ones_like(where.distance),),
    )
