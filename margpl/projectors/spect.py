"""The parallel-hole SPECT projector: rotate, attenuate, sum into a few planes, blur."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, resample
from margpl.numerics import einsum
from margpl.projectors.attenuation import attenuation_per_mm
from margpl.projectors.collimator import Collimator, blur_matrices, gaussian_mixture
from margpl.projectors.projector import Views, or_all
from margpl.projectors.rotation import Gather, bilinear_rotation, rotation_pair
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.pytrees import pytree, static


@pytree
class SpectProjector:
    """A `Projector` that `spect_projector` builds. A voxel of value 1 in air gives one count in each view."""

    to_lattice: Gather
    from_lattice: Gather
    transmission: Float[Array, "view depth*bin #row"]
    plane_shares: Float[Array, "view plane depth"]
    bin_blur: Float[Array, "plane bin bin"]
    row_blur: Float[Array, "plane row row"]
    grid: Grid = static()
    data_shape: tuple[int, ...] = static()

    @property
    def excess_blur(self) -> tuple[float, ...]:
        return (1 / 6, 1 / 6, 0.0)[: self.grid.ndim]  # That of the bilinear rotation.

    @jax.jit
    def forward(self, image: Float[Array, "*grid"], views: Views | None = None) -> Float[Array, "view *bins"]:
        require_shape("image", image.shape, self.grid.shape)
        bins, rows = self.bin_blur.shape[-1], self.row_blur.shape[-1]
        voxel_rows = image.reshape(-1, rows).astype(float)
        nothing = jnp.zeros((self.to_lattice.sources.shape[-1], rows))

        def attenuated(view: Array) -> Array:
            return _at(self.to_lattice, view)(voxel_rows) * self.transmission[view]

        def project(view: Array) -> Array:
            # Always true. Without a branch here XLA fuses the next reshape into the gathers, which then
            # fetch single values, not rows, and take three times as long.
            samples = jax.lax.cond(view < len(self.transmission), attenuated, lambda _: nothing, view)
            planes = einsum("kd,dn->kn", self.plane_shares[view], samples.reshape(-1, bins * rows))
            planes = einsum("kbz,kzy->kby", planes.reshape(-1, bins, rows), self.row_blur)
            return einsum("nc,ny->cy", self.bin_blur.reshape(-1, bins), planes.reshape(-1, rows))

        return jax.lax.map(project, or_all(views, self)).reshape(-1, *self.data_shape[1:])

    @jax.jit
    def adjoint(self, data: Float[Array, "view *bins"], views: Views | None = None) -> Float[Array, "*grid"]:
        views = or_all(views, self)
        require_shape("data", data.shape, (len(views), *self.data_shape[1:]))
        bins, rows = self.bin_blur.shape[-1], self.row_blur.shape[-1]

        def add(total: Array, view_and_data: tuple[Array, Array]) -> tuple[Array, None]:
            view, projection = view_and_data
            planes = einsum("kbc,cy->kby", self.bin_blur, projection)
            planes = einsum("kby,kyz->kbz", planes, self.row_blur)
            samples = einsum("dk,kn->dn", self.plane_shares[view].T, planes.reshape(-1, bins * rows))
            samples = samples.reshape(-1, rows) * self.transmission[view]
            return total + _at(self.from_lattice, view)(samples), None

        empty = jnp.zeros((self.grid.shape[0] ** 2, rows))
        return jax.lax.scan(add, empty, (views, data.reshape(-1, bins, rows)))[0].reshape(self.grid.shape)


def _at(gather: Gather, view: Array) -> Gather:
    return Gather(gather.sources[view], gather.weights[view])


def require_shape(name: str, shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        raise InputError(f"The projector needs {name} of shape {expected}, not {shape}.")


def spect_projector(
    geometry: SpectGeometry,
    *,
    mu: Image | None,
    collimator: Collimator,
    width: int | None = None,
    exposures: ArrayLike = 1.0,
    blur_tolerance: float = 0.01,
) -> SpectProjector:
    """The system model of a SPECT scan, in 2D or 3D.

    It sees the voxels of its grid that lie within the orbit, or within the grid's inscribed cylinder if
    that is larger. Tissue attenuates wherever it is, even outside the grid.

    Args:
        geometry: The scan. If its position is unknown, the field of view is centred on `mu`.
        mu: Attenuation **per cm**, as files hold it, on any grid; or None for air.
        collimator: The blur.
        width: Voxels across the grid, for an object wider than the detector. Default: one per bin.
        exposures: A factor for each view, for its duration and the tracer's decay.
        blur_tolerance: The largest L1 error of any depth's blur kernel.

    >>> geometry = SpectGeometry.circular(views=3, bins=9, rows=1, bin_size=4.0, radius=100.0)
    >>> projector = spect_projector(geometry, mu=None, collimator=Collimator(0.01, 1.0))
    >>> projector.forward(jnp.zeros((9, 9)).at[4, 5].set(1)).sum(axis=1).round(3).tolist()
    [1.0, 1.0, 1.0]
    """
    if mu is not None:
        mu = attenuation_per_mm(mu)
        geometry = geometry.placed_on(mu.grid)
    pixel = geometry.bin_size
    width = _like(geometry.bins, width or geometry.bins)
    grid = geometry.grid(width)

    from_axis = np.hypot(*(np.indices((width, width)) - (width - 1) / 2))
    field = from_axis <= max(width / 2, max(geometry.radii) / pixel)
    depths = _like(width, 2 * from_axis[field].max() + 2)
    depth_mm = (np.arange(depths) - (depths - 1) / 2) * pixel
    sigmas = collimator.sigma(np.subtract.outer(geometry.radii, depth_mm))
    widths, shares = gaussian_mixture(sigmas, min(pixel, geometry.row_size), blur_tolerance)

    angles, lattice = jnp.asarray(geometry.angles), (depths, geometry.bins)
    to_lattice, from_lattice = _rotations(angles, field, lattice)
    return SpectProjector(
        to_lattice,
        from_lattice,
        transmission=jnp.ones((len(angles), 1, 1)) if mu is None else _transmission(mu, geometry, lattice),
        plane_shares=jnp.asarray(shares * np.reshape(exposures, (-1, 1, 1))),
        bin_blur=blur_matrices(widths / pixel, geometry.bins),
        row_blur=(
            blur_matrices(widths / geometry.row_size, geometry.rows)
            if grid.ndim == 3
            else jnp.ones((len(widths), 1, 1))
        ),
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


def _like(reference: int, least: float) -> int:
    """The first size from `least` with the parity of `reference`, so that centred lattices coincide."""
    return reference + 2 * math.ceil((least - reference) / 2 - 1e-6)


@functools.partial(jax.jit, static_argnames="lattice")
def _rotations(
    angles: Float[Array, " view"], field: Bool[Array, "width width"], lattice: tuple[int, int]
) -> tuple[Gather, Gather]:
    return jax.lax.map(lambda angle: rotation_pair(angle, field, lattice), angles)


@functools.partial(jax.jit, static_argnames=("geometry", "lattice"))
def _transmission(
    mu: Image, geometry: SpectGeometry, lattice: tuple[int, int]
) -> Float[Array, "view depth*bin row"]:
    """The share of photons from each lattice point that leave the body. Half of their own voxel counts."""
    depths, bins = lattice
    if mu.grid.ndim != len(geometry.data_shape):
        raise InputError(f"The attenuation map is {mu.grid.ndim}D, but the scan has {geometry.rows} row(s).")
    corners = geometry.grid().to_indices(mu.grid.corners())[:, :2] - (bins - 1) / 2
    reach = min(np.hypot(*corners.T).max(), max(depths / 2, max(geometry.radii) / geometry.bin_size))
    width, path = _like(bins, 2 * min(np.abs(corners).max(), reach)), _like(depths, 2 * reach)
    voxel_rows = resample(mu, geometry.grid(width)).reshape(-1, geometry.rows)
    ahead = np.arange(path) - np.arange(depths)[:, None] - (path - depths) / 2
    lengths = jnp.asarray(np.heaviside(ahead, 0.5) * geometry.bin_size)

    def one_view(angle: Array) -> Array:
        samples = bilinear_rotation(angle, width, (path, bins))(voxel_rows).reshape(path, -1)
        return jnp.exp(-einsum("dp,pn->dn", lengths, samples)).reshape(-1, geometry.rows)

    return jax.lax.map(one_view, jnp.asarray(geometry.angles))
