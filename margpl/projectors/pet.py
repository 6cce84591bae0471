"""The PET projector: blur, sum each line in pieces, combine the pieces into planes, weigh each bin."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, resample
from margpl.numerics import einsum, matmul
from margpl.projectors.attenuation import attenuation_per_mm
from margpl.projectors.collimator import blur_matrices
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.pet_lines import Lines, trace_lines
from margpl.projectors.pet_planes import pieces_needed, plane_matrix, plane_means
from margpl.projectors.projector import Tabulated, Views, jit_anywhere, or_all, require_shape
from margpl.projectors.scaled import checked_efficiencies
from margpl.pytrees import pytree, static, unfused

VECTOR = 8  # Axial rows are padded to a multiple of this, so that their loops have no scalar tail.
JOSEPH_VARIANCE = (1 / 2 + 1 / math.pi) / 6  # cos²/6, over the angles within 45° of a row.


@pytree
class PetProjector(Tabulated):
    """A `Projector` that `pet_projector` builds. It gives line integrals in units of the voxel's width.

    Attributes:
        lines: Those of the bins that meet the grid, from `first_bin` on.
        factors: All that multiplies a bin: its slope, attenuation and efficiency.
        blurs: Along each of the two transaxial axes, or none. The axial blur is part of `to_planes`.
        sigma: That blur in mm, for checks against the counts.
        z_axis: The grid's axis along the scanner.
        mu: The attenuation per cm on `grid`, for checks against the counts; or None for air.
        depths: ∫ μ dl for each bin, in half precision.
    """

    lines: Lines
    to_planes: Float[Array, "piece*slice plane"]
    factors: Float[Array, "#view bin plane"]
    blurs: tuple[Float[Array, "size size"], ...]
    sigma: Float[Array, ""]
    first_bin: int = static()
    z_axis: int = static()
    grid: Grid = static()
    data_shape: tuple[int, ...] = static()
    excess_blur: tuple[float, ...] = static()
    mu: Float[Array, "*grid"] | None = None
    depths: Float[Array, "view *bins"] | None = None

    @jit_anywhere
    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        require_shape("image", image.shape, self.grid.shape)
        volume = jnp.moveaxis(jnp.atleast_3d(image.astype(float)), self.z_axis, 2)
        volume = jnp.pad(volume, [(0, 0), (0, 0), (0, self._slices - volume.shape[2])])
        voxel_rows = self._blurred(volume).reshape(-1, self._slices)
        unseen = (self._seen.start, self.data_shape[1] - self._seen.stop)

        def project(view: Array) -> Array:
            gather = unfused(lambda: self.lines.to_pieces(view), view)
            pieces = unfused(lambda: gather(voxel_rows), view)
            planes = matmul(pieces.reshape(-1, len(self.to_planes)), self.to_planes)
            return jnp.pad(planes, [unseen, (0, 0)]) * self._factors(view)

        return jax.lax.map(project, or_all(views, self)).reshape(-1, *self.data_shape[1:])

    @jit_anywhere
    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        views = or_all(views, self)
        require_shape("data", data.shape, (len(views), *self.data_shape[1:]))

        def add(total: Array, view_and_data: tuple[Array, Array]) -> tuple[Array, None]:
            view, planes = view_and_data
            pieces = einsum("bp,np->bn", (planes * self._factors(view))[self._seen], self.to_planes)
            gather = unfused(lambda: self.lines.to_voxels(view), view)
            return total + gather(pieces.reshape(-1, self._slices)), None

        empty = jnp.zeros((math.prod(self.lines.shape), self._slices))
        total = jax.lax.scan(add, empty, (views, data.reshape(-1, *self.factors.shape[1:])))[0]
        volume = self._blurred(total.reshape(*self.lines.shape, -1))[
            ..., : (*self.grid.shape, 1)[self.z_axis]
        ]
        return jnp.moveaxis(volume, 2, self.z_axis).reshape(self.grid.shape)

    def optical_depths(self, image: Float[Array, "*grid"]) -> Float[Array, "view *bins"]:
        """∫ μ dl for each bin. In PET that is the same for any `image`."""
        return jnp.zeros(self.data_shape) if self.depths is None else self.depths.astype(float)

    @property
    def _slices(self) -> int:
        return len(self.to_planes) // self.lines.pieces

    @property
    def _seen(self) -> slice:
        return slice(self.first_bin, self.first_bin + self.lines.column.shape[1])

    def _factors(self, view: Array) -> Float[Array, "bin plane"]:
        return self.factors[view % len(self.factors)]

    def _blurred(self, volume: Float[Array, "x y z"]) -> Float[Array, "x y z"]:
        if not self.blurs:
            return volume
        return einsum("jy,iyz->ijz", self.blurs[1], einsum("ix,xyz->iyz", self.blurs[0], volume))


def pet_projector(
    geometry: PetGeometry,
    *,
    mu: Image | None,
    norm: ArrayLike | None = None,
    blur: float = 0.0,
    grid: Grid | None = None,
) -> PetProjector:
    """The system model of a PET scan, in 2D or 3D. It sees the voxels of its grid that lie within the ring.

    Args:
        geometry: The scan. If its position is unknown, it is centred on `mu`, or failing that on `grid`.
        mu: Attenuation **per cm** at 511 keV, on any grid; or None for air. It counts outside `grid` too.
        norm: Each bin's **efficiency**, which multiplies its expected counts. STIR's files hold the inverse.
        blur: The scanner's resolution, as a Gaussian's σ in mm.
        grid: The image's, with one axis along the scanner's. Default: `geometry.grid()`.

    >>> geometry = PetGeometry.cylindrical(rings=1, detectors=64, radius=100.0, ring_spacing=4.0)
    >>> projector = pet_projector(geometry, mu=None, grid=geometry.grid(9))
    >>> round(float(projector.forward(jnp.ones((9, 9)))[0, 16]), 3)
    9.0
    """
    if not 0 <= blur < math.inf:
        raise InputError(f"The resolution's σ must be 0 or more, not {blur}.")
    if known := mu.grid if mu else grid:
        geometry = geometry.placed_on(known)
    grid = grid or geometry.grid()
    if norm is not None:
        norm = checked_efficiencies(norm, geometry.data_shape)
    affine, _ = _in_scanner(geometry, grid)
    if not grid.overlaps(_bore(geometry)):
        raise InputError("The image lies outside the scanner.")
    projector = _line_integrals(geometry, grid, blur, unit=np.abs(affine[0, :2]).max())
    depths = None
    if mu is not None:
        mu = attenuation_per_mm(mu)
        lattice = _attenuation_grid(geometry, mu.grid)
        depths = _line_integrals(geometry, lattice, 0.0, unit=1.0).forward(resample(mu, lattice))
        projector = dataclasses.replace(projector, mu=10 * resample(mu, grid), depths=depths.astype("f2"))
    return dataclasses.replace(projector, factors=_weighed(projector.factors, depths, norm))


@jit
def _weighed(
    factors: Float[Array, "1 bin plane"], depths: Float[Array, "view *bins"] | None, norm: Array | None
) -> Float[Array, "#view bin plane"]:
    if depths is not None:
        factors *= jnp.atleast_3d(jnp.exp(-depths))
    return factors if norm is None else factors * jnp.atleast_3d(norm)


def _scanner_frame(geometry: PetGeometry, grid: Grid) -> Float[np.ndarray, "3 4"]:
    """From a voxel's indices to mm from the scanner's middle, along its axes."""
    moved = grid.affine[:3] - np.outer(geometry.centre or (0.0, 0.0, 0.0), [0, 0, 0, 1])
    return np.transpose(geometry.axes) @ moved


def _axial_axis(geometry: PetGeometry, grid: Grid) -> int | None:
    """The grid's axis that lies along the scanner's, with the other two across it, if it has one."""
    steps = _scanner_frame(geometry, grid)[:, :3]
    rises = np.abs(steps[2]) / np.linalg.norm(steps, axis=0)
    axis = int(rises.argmax())
    return 2 if grid.ndim == 2 else axis if np.abs(rises - np.eye(3)[axis]).max() < 1e-4 else None


def _in_scanner(geometry: PetGeometry, grid: Grid) -> tuple[Float[np.ndarray, "3 4"], int]:
    """The grid's affine in the scanner's frame with the axial index last, and which axis that was."""
    if grid.ndim != len(geometry.data_shape):
        raise InputError(f"The image is {grid.ndim}D, but the sinogram has {geometry.planes} plane(s).")
    z_axis = _axial_axis(geometry, grid)
    if z_axis is None:
        raise InputError("The image's slices are tilted in the scanner. Resample it onto `geometry.grid()`.")
    return _scanner_frame(geometry, grid)[:, [*np.delete(range(3), z_axis), z_axis, 3]], z_axis


def _bore(geometry: PetGeometry) -> Grid:
    """The default grid, widened to the ring."""
    return geometry.grid(2 * math.ceil(geometry.radius / geometry.bin_size) + 1)


def _attenuation_grid(geometry: PetGeometry, own: Grid) -> Grid:
    """The part inside the scanner of the map's own grid or, if that is tilted or very fine, of the usual."""
    if own.ndim != len(geometry.data_shape):
        raise InputError(f"The attenuation map is {own.ndim}D, but the scan has {geometry.planes} plane(s).")
    bore = _bore(geometry)
    if not own.overlaps(bore):
        raise InputError("The attenuation map lies outside the scanner.")
    usable = _axial_axis(geometry, own) is not None and own.voxel_size > bore.voxel_size / 2
    lattice, other = (own, bore) if usable else (bore, own)
    corners = lattice.to_indices(other.corners())
    start = np.floor(corners.min(axis=0)).clip(0).astype(int)
    stop = np.minimum(np.ceil(corners.max(axis=0)).astype(int) + 1, lattice.shape)
    return lattice.window(start.tolist(), (stop - start).tolist())


def _line_integrals(geometry: PetGeometry, grid: Grid, blur: float, unit: float) -> PetProjector:
    """The projector in air, with lengths in units of `unit` mm."""
    affine, z_axis = _in_scanner(geometry, grid)
    shape = list((*grid.shape, 1)[:3])
    slices = shape.pop(z_axis)
    spacing, across = np.linalg.norm(affine[:, :3], axis=0), affine[:2, [0, 1, 3]]
    corners = np.array([(i, j, 1) for i in (-1, shape[0]) for j in (-1, shape[1])]) @ across.T
    farthest = np.hypot(*corners.T).max()
    reach = min(farthest / geometry.radius, 1.0)
    seen = np.flatnonzero(np.abs(geometry.offsets) <= max(farthest, np.abs(geometry.offsets).min()))
    half_chords = np.sqrt(geometry.radius**2 - geometry.offsets**2)
    least_pieces = pieces_needed(geometry, reach, spacing[2])
    lines = trace_lines(
        geometry.angles, geometry.offsets[seen], reach * half_chords[seen], least_pieces, across, tuple(shape)
    )

    # A voxel is a mean over its own width, and stands in for the scanner's mean over a bin or a plane.
    widths = np.array([geometry.bin_size, geometry.bin_size, geometry.plane_spacing])
    excess = (1 - (widths / spacing) ** 2) / 12 + [JOSEPH_VARIANCE, JOSEPH_VARIANCE, 0]
    if grid.ndim == 2:
        to_planes = np.ones((lines.pieces, 1, 1))
    else:
        to_planes, variance = plane_matrix(geometry, reach, lines.pieces, affine[2, 3], affine[2, 2], slices)
        excess[2] += variance
        if blur:
            # Each end slice keeps its blur: the body goes on beyond the grid, and counts would be lost.
            axial = np.asarray(_gaussian(blur / spacing[2], slices))
            to_planes = (axial + np.diag(1 - axial.sum(axis=0)).clip(0)) @ to_planes
        to_planes = np.pad(to_planes, [(0, 0), (0, -slices % VECTOR), (0, 0)])
    rises = plane_means(geometry, np.diff(geometry.ring_pairs()[1], axis=0)[0] ** 2)
    return PetProjector(
        lines,
        to_planes=jnp.asarray(to_planes.reshape(-1, geometry.planes), float),
        factors=jnp.asarray(np.sqrt(1 + rises / (2 * half_chords[None, :, None]) ** 2) / unit),
        blurs=tuple(_gaussian(blur / step, size) for step, size in zip(spacing, shape, strict=False) if blur),
        sigma=jnp.asarray(blur, float),
        first_bin=int(seen[0]),
        z_axis=z_axis,
        grid=grid,
        data_shape=geometry.data_shape,
        excess_blur=tuple(np.insert(excess[:2], z_axis, excess[2]).clip(0)[: grid.ndim].tolist()),
    )


def _gaussian(sigma: float, size: int) -> Float[Array, "size size"]:
    """A blur of variance σ², in voxels². Samples of a narrow Gaussian have less, so it is widened."""
    if sigma < 1:
        widths, steps = np.linspace(0.2, 1, 200), np.arange(-5, 6)[:, None]
        bells = np.exp(-0.5 * (steps / widths) ** 2)
        sigma = np.interp(sigma**2, (steps**2 * bells).sum(axis=0) / bells.sum(axis=0), widths).item()
    return blur_matrices(np.array([sigma]), size)[0]
