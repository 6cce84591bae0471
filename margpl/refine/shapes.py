"""The regions' boundaries in one form, whatever their kind: a few modes of shape, and one rigid motion."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float

from margpl.boundary.level_set import Boundary, by_motion, rotation_matrix
from margpl.boundary.shape import Shape
from margpl.compiling import jit
from margpl.numerics import divide, matmul, norm, normal_cdf, square_root
from margpl.pytrees import stacked
from margpl.refine.box import EDGE_SD, Box, Frame

MODES = 32
MOST_EXCESS = 0.05  # Of the size. An outline that is stated to be vaguer than this implies is not that rough.


class Outline(NamedTuple):
    """One region, whose coefficients change by `modes` @ N(0, I). Only the first mode changes its volume."""

    shape: Shape
    modes: Float[Array, "knot mode"]


class Scales(NamedTuple):
    """A region's sizes, in mm.

    Attributes:
        radius: That of a ball with as much surface for its volume.
        surface_sd: The RMS error of the surface.
        omitted_sd: The part of it that the modes leave out.
        growth: How far the first mode moves the surface.
    """

    radius: Float[Array, ""]
    surface_sd: Float[Array, ""]
    omitted_sd: Float[Array, ""]
    growth: Float[Array, ""]

    @property
    def plausible_sd(self) -> Float[Array, ""]:
        """However vague a boundary is stated to be, a fit is nearer than this to the truth."""
        return jnp.minimum(self.surface_sd, self.radius / 4)


class Pose(NamedTuple):
    """Each mode's score; and the shift (mm) and the rotation (radians) about the regions' pivot."""

    scores: Float[Array, " mode"]
    motion: Float[Array, " rigid"]


class Surface(NamedTuple):
    """A posed region on its box's lattice.

    Attributes:
        distance: Signed, in mm, and positive inside.
        loadings: Its derivatives by the scores and then by the motion.
        softness: The σ of the edge, in mm.
    """

    distance: Float[Array, "*cells"]
    loadings: Float[Array, "pose *cells"]
    softness: Float[Array, "*cells"]

    def inside(self, distance: Float[Array, "*cells"] | None = None) -> Float[Array, "*cells"]:
        """The share of each cell that is inside, at this distance or by default at its own."""
        return normal_cdf((self.distance if distance is None else distance) / self.softness)

    def density(self, distance: Float[Array, "*cells"] | None = None) -> Float[Array, "*cells"]:
        """The derivative of `inside`, per mm."""
        scores = (self.distance if distance is None else distance) / self.softness
        return jnp.exp(-jnp.minimum(scores**2, 60) / 2) / (np.sqrt(2 * np.pi) * self.softness)


@jit
def outline_of(shape: Shape, error: Float[Array, "knot knot"]) -> tuple[Outline, Scales]:
    """Anatomy is smooth, so where the covariance `error` is wide, wiggles are taken for error."""
    root, bending = square_root(error), shape.bending()
    covariance = jnp.linalg.inv(jnp.eye(len(root)) + matmul(root, matmul(bending, root)))
    gradient = matmul(root, matmul(bending, shape.coefficients))
    shape = shape.reshaped(-matmul(root, matmul(covariance, gradient)))
    root = matmul(root, square_root(covariance))

    def size(scores: Array) -> Array:
        return shape.reshaped(matmul(root, scores)).size()

    growth, curvature = (derivative(size)(0 * shape.coefficients) for derivative in (jax.grad, jax.hessian))
    direction = divide(growth, norm(growth))
    swelling = matmul(root, direction)
    # Errors that are as often inwards as outwards still make a convex outline too large.
    excess = jnp.clip(jnp.trace(curvature) / 2, 0, MOST_EXCESS * shape.size())
    shape = shape.reshaped(-swelling * excess / norm(growth))
    others = root - jnp.outer(swelling, direction)
    variances, axes = jnp.linalg.eigh(matmul(others, others.T))
    modes = jnp.column_stack([swelling, (axes * jnp.sqrt(jnp.maximum(variances, 0)))[:, ::-1]])
    modes = jnp.pad(modes, ((0, 0), (0, max(MODES - modes.shape[1], 0))))
    moves = jnp.mean(matmul(shape.near(shape.outline())[1], modes) ** 2, axis=0)
    sds = jnp.sqrt(jnp.stack([moves.sum(), moves[MODES:].sum(), moves[0]]))
    return Outline(shape, modes[:, :MODES]), Scales(shape.thickness, *sds)


def _unmoved(
    outline: Outline, pose: Pose, pivot: Float[Array, " dim"], points: Float[Array, "*points dim"]
) -> tuple[Shape, Float[Array, "*points dim"], Float[Array, "dim dim"]]:
    """The reshaped region where it was drawn, the points moved back to it, and the rotation."""
    rotation = rotation_matrix(pose.motion, len(pivot))
    moved_back = pivot + matmul(points - pivot - pose.motion[: len(pivot)], rotation)
    return outline.shape.reshaped(matmul(outline.modes, pose.scores)), moved_back, rotation


def posed_outline(outline: Outline, pose: Pose, pivot: Float[Array, " dim"]) -> Float[Array, "point dim"]:
    shape, _, rotation = _unmoved(outline, pose, pivot, pivot)
    return pivot + pose.motion[: len(pivot)] + matmul(shape.outline() - pivot, rotation.T)


@jit
def box_around(frame: Frame, pivot: Float[Array, " dim"], outline: Outline, pose: Pose, blur: Array) -> Box:
    return Box.around(posed_outline(outline, pose, pivot), blur, frame)


@jit
def surface_in(frame: Frame, pivot: Float[Array, " dim"], outline: Outline, pose: Pose, box: Box) -> Surface:
    points = frame.to_world(box.cells)
    shape, moved_back, rotation = _unmoved(outline, pose, pivot, points)
    where, by_coefficient = shape.near(moved_back)
    normal = matmul(where.normal, rotation.T)
    by_rigid = by_motion(points - pivot - pose.motion[: len(pivot)], normal)
    loadings = jnp.concatenate([matmul(by_coefficient, outline.modes), by_rigid], axis=-1)
    softness = EDGE_SD * norm(matmul(normal, frame.axes) * box.cell)
    surface = Surface(where.distance, jnp.moveaxis(loadings, -1, 0), softness)
    # Softening a curved edge moves it. Move it back, until the lattice holds the exact size.
    for _ in range(2):
        gap = divide(shape.size() / box.cell_size - surface.inside().sum(), surface.density().sum())
        surface = surface._replace(distance=surface.distance + gap.clip(-box.cell.min(), box.cell.min()))
    return surface


def fractions_at(
    outline: Outline,
    pose: Pose,
    pivot: Float[Array, " dim"],
    points: Float[Array, "*points dim"],
    frame: Frame,
) -> Float[Array, "*points"]:
    """The share of the voxels at these points that is inside."""
    shape, moved_back, rotation = _unmoved(outline, pose, pivot, points)
    return shape.cover(moved_back, matmul(rotation.T, frame.axes * frame.spacing)).fraction


@jit
def posterior_boundary(
    outlines: list[Outline],
    scores: list[tuple[Float[Array, " mode"], Float[Array, "mode mode"]]],
    motion: Float[Array, " rigid"],
    motion_factor: Float[Array, "rigid rigid"],
) -> Boundary:
    """From the mean and covariance of each region's scores, and the mean and a factor of the motion's."""
    (shapes, modes), (means, covariances) = zip(*outlines, strict=True), stacked(scores)
    by_pose = block_diag(*modes, np.eye(len(motion)))
    moved = Boundary(shapes, by_pose).moved(jnp.append(means, motion))
    return Boundary(
        moved.shapes, matmul(by_pose, block_diag(*jax.vmap(square_root)(covariances), motion_factor))
    )
