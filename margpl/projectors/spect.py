"""The parallel-hole SPECT projector: rotate, attenuate, sum into a few planes, blur."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from margpl.compiling import jit
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, resample
from margpl.numerics import divide, einsum
from margpl.projectors.attenuation import attenuation_per_mm
from margpl.projectors.collimator import Collimator, blur_matrices, gaussian_mixture
from margpl.projectors.projector import Tabulated, Views, jit_anywhere, or_all, require_shape
from margpl.projectors.rotation import Gather, rotation_pair
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.projectors.spect_layout import about_the_axis, around
from margpl.projectors.transmission import TimesDepth, Transmission, transmission
from margpl.pytrees import pytree, static, unfused


@pytree
class SpectProjector(Tabulated):
    """A `Projector` that `spect_projector` builds. A voxel of value 1 in air gives one count in each view.

    Attributes:
        first_bins: Where each view's lattice begins on the detector.
        mu: The attenuation per cm on `grid`, for checks against the counts; or None for air.
        sigma_at_face, sigma_at_axis: The blur in mm at the collimator and at the axis, for the same checks.
    """

    to_lattice: Gather
    from_lattice: Gather
    transmission: Transmission
    plane_shares: Float[Array, "view plane depth"]
    bin_blur: Float[Array, "plane bin bin"]
    row_blur: Float[Array, "plane row row"]
    first_bins: Int[Array, " view"]
    mu: Float[Array, "*grid"] | None
    sigma_at_face: Float[Array, ""]
    sigma_at_axis: Float[Array, ""]
    grid: Grid = static()
    data_shape: tuple[int, ...] = static()

    @property
    def excess_blur(self) -> tuple[float, ...]:
        return (1 / 6, 1 / 6, 0.0)[: self.grid.ndim]  # That of the bilinear rotation.

    @jit_anywhere
    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        require_shape("image", image.shape, self.grid.shape)
        bins, rows = self._lattice_bins, self.row_blur.shape[-1]
        voxel_rows = image.reshape(-1, rows).astype(float)

        def project(view: Array) -> Array:
            samples = unfused(lambda: _at(self.to_lattice, view)(voxel_rows) * self.transmission(view), view)
            planes = einsum("kd,dn->kn", self.plane_shares[view], samples.reshape(-1, bins * rows))
            planes = einsum("kbz,kzy->kby", planes.reshape(-1, bins, rows), self.row_blur)
            return einsum(
                "nc,ny->cy",
                self._onto_detector(view).reshape(-1, self.data_shape[1]),
                planes.reshape(-1, rows),
            )

        return jax.lax.map(project, or_all(views, self)).reshape(-1, *self.data_shape[1:])

    @jit_anywhere
    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        views = or_all(views, self)
        require_shape("data", data.shape, (len(views), *self.data_shape[1:]))
        bins, rows = self._lattice_bins, self.row_blur.shape[-1]

        def add(total: Array, view_and_data: tuple[Array, Array]) -> tuple[Array, None]:
            view, projection = view_and_data
            planes = einsum("kbc,cy->kby", self._onto_detector(view), projection)
            planes = einsum("kby,kyz->kbz", planes, self.row_blur)
            samples = einsum("dk,kn->dn", self.plane_shares[view].T, planes.reshape(-1, bins * rows))
            samples = samples.reshape(-1, rows) * self.transmission(view)
            return total + _at(self.from_lattice, view)(samples), None

        empty = jnp.zeros((self.grid.shape[0] ** 2, rows))
        return jax.lax.scan(add, empty, (views, data.reshape(len(views), -1, rows)))[0].reshape(
            self.grid.shape
        )

    @jit_anywhere
    def optical_depths(self, image: Float[Array, "*grid"]) -> Float[Array, "view *bins"]:
        """∫ μ dl for each bin, averaged over the photons that reach it from `image`."""
        weighted = dataclasses.replace(self, transmission=TimesDepth(self.transmission))
        return divide(weighted.forward(image), self.forward(image))

    @property
    def _lattice_bins(self) -> int:
        return self.to_lattice.sources.shape[-1] // self.plane_shares.shape[-1]

    def _onto_detector(self, view: Array) -> Float[Array, "plane lattice_bin bin"]:
        return jax.lax.dynamic_slice_in_dim(self.bin_blur, self.first_bins[view], self._lattice_bins, axis=1)


def _at(gather: Gather, view: Array) -> Gather:
    return Gather(gather.sources[view], gather.weights[view])


def spect_projector(
    geometry: SpectGeometry,
    *,
    mu: Image | None,
    collimator: Collimator,
    width: int | None = None,
    grid: Grid | None = None,
    exposures: ArrayLike = 1.0,
    blur_tolerance: float = 0.01,
    memory: float | None = None,
) -> SpectProjector:
    """The system model of a SPECT scan, in 2D or 3D.

    It sees the voxels of its grid that lie within the orbit, or within the grid's inscribed cylinder if
    that is larger. Tissue attenuates wherever it is, even outside the grid.

    Args:
        geometry: The scan. If its position is unknown, the field of view is centred on `mu`.
        mu: Attenuation **per cm**, as files hold it, on any grid; or None for air.
        collimator: The blur.
        width: Voxels across the grid, for an object wider than the detector. Default: one per bin.
        grid: In place of `width`, a square part of `geometry.grid()`, such as `body_grid` gives. Only the
            cylinder just within it is seen, and time falls with that one's area.
        exposures: A factor for each view, for its duration and the tracer's decay.
        blur_tolerance: The largest L1 error of any depth's blur kernel.
        memory: The most bytes to spend on attenuation factors, which are otherwise computed at each use.
            Default: a third of the device's.

    >>> geometry = SpectGeometry.circular(views=3, bins=9, rows=1, bin_size=4.0, radius=100.0)
    >>> projector = spect_projector(geometry, mu=None, collimator=Collimator(0.01, 1.0))
    >>> projector.forward(jnp.zeros((9, 9)).at[4, 5].set(1)).sum(axis=1).round(3).tolist()
    [1.0, 1.0, 1.0]
    """
    if mu is not None:
        mu = attenuation_per_mm(mu)
        geometry = geometry.placed_on(mu.grid)
    layout = about_the_axis(geometry, width) if grid is None else around(geometry, grid)
    pixel, grid, (depths, bins) = geometry.bin_size, layout.grid, layout.lattice
    depth_mm = (np.arange(depths) - (depths - 1) / 2 + layout.shifts[:, :1]) * pixel
    distances = np.array(geometry.radii)[:, None] - depth_mm
    widths, shares = gaussian_mixture(collimator, distances, min(pixel, geometry.row_size), blur_tolerance)
    from_grid = layout.shifts - layout.middles
    return SpectProjector(
        *_rotations(np.array(geometry.angles), from_grid, layout.field, layout.lattice),
        transmission=transmission(mu, geometry, layout.lattice, layout.shifts, memory),
        first_bins=jnp.asarray((geometry.bins - bins) // 2 + layout.shifts[:, 1]),
        plane_shares=jnp.asarray(shares * np.reshape(exposures, (-1, 1, 1))),
        bin_blur=blur_matrices(widths / pixel, geometry.bins),
        row_blur=(
            blur_matrices(widths / geometry.row_size, geometry.rows)
            if grid.ndim == 3
            else jnp.ones((len(widths), 1, 1))
        ),
        mu=None if mu is None else 10 * resample(mu, grid),
        sigma_at_face=jnp.asarray(collimator.sigma(np.zeros(())), float),
        sigma_at_axis=jnp.asarray(collimator.sigma(np.asarray(np.mean(geometry.radii))), float),
        grid=grid,
        data_shape=geometry.data_shape,
    )


def width_to_hold(geometry: SpectGeometry, matter: Image) -> int:
    """The least `width` whose projector sees all the voxels of `matter` that are not zero."""
    points = matter.grid.to_world(np.argwhere(np.asarray(matter.values)))
    offsets = geometry.grid().to_indices(points)[:, :2] - (geometry.bins - 1) / 2
    from_axis = np.hypot(*offsets.T)
    beyond_orbit = from_axis[from_axis > max(geometry.radii) / geometry.bin_size]
    return max(geometry.bins, math.ceil(2 * np.append(np.abs(offsets), beyond_orbit).max(initial=0)))


@functools.partial(jit, static_argnames="lattice")
def _rotations(
    angles: Float[Array, " view"],
    shifts: Float[Array, "view 2"],
    field: Bool[Array, "width width"],
    lattice: tuple[int, int],
) -> tuple[Gather, Gather]:
    return jax.lax.map(lambda view: rotation_pair(view[0], view[1], field, lattice), (angles, shifts))
