"""The share of a SPECT view's photons that leave the body: stored if it fits in memory, and else computed."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import psutil
from jaxtyping import Array, Float, Int

from margpl.compiling import jit
from margpl.errors import InputError
from margpl.geometry.image import Image, resample
from margpl.projectors.rotation import SIZES, bilinear_rotation, size_like
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.pytrees import pytree, static, unfused

MANY_FACTORS = 2**26  # More are kept in half precision, which is good to 0.05% and has no bias.


@pytree
class StoredTransmission:
    table: Float[Array, "view depth*bin #row"]

    def __call__(self, view: Array) -> Float[Array, "depth*bin #row"]:
        return self.table[view].astype(float)


@pytree
class ComputedTransmission:
    """For each point of a view's `lattice`. Half of the point's own voxel counts.

    Attributes:
        per_step: The attenuation over one step of the lattice, on a grid that may be wider than the image's.
        shifts: From the axis to the middle of each view's lattice, in steps of depth and in bins.
        path: How many steps, centred on the axis, cross all the tissue.
    """

    per_step: Float[Array, "width width row"]
    angles: Float[Array, " view"]
    shifts: Int[Array, "view 2"]
    lattice: tuple[int, int] = static()
    path: int = static()

    def __call__(self, view: Array) -> Float[Array, "depth*bin row"]:
        (depths, bins), (width, _, rows) = self.lattice, self.per_step.shape
        angle, shift = self.angles[view], self.shifts[view]
        rotation = unfused(
            lambda: bilinear_rotation(angle, shift.at[0].set(0), width, (self.path, bins)), view
        )
        samples = unfused(lambda: rotation(self.per_step.reshape(-1, rows)), view).reshape(self.path, -1)

        def step_back(ahead: Array, own: Array) -> tuple[Array, Array]:
            return ahead + own, jnp.exp(-ahead - own / 2)

        shares = jax.lax.scan(step_back, jnp.zeros(bins * rows), samples, reverse=True)[1]
        first = (self.path - depths) // 2 + shift[0]
        return jax.lax.dynamic_slice_in_dim(shares, first, depths).reshape(-1, rows)

    @functools.partial(jit, static_argnames="dtype")
    def stored(self, dtype: np.dtype) -> StoredTransmission:
        return StoredTransmission(
            jax.lax.map(lambda view: self(view).astype(dtype), jnp.arange(len(self.angles)))
        )


@pytree
class TimesDepth:
    """−T ln T, which is how fast the transmission T falls as ln μ rises."""

    transmission: "Transmission"

    def __call__(self, view: Array) -> Float[Array, "depth*bin #row"]:
        shares = self.transmission(view)
        return -shares * jnp.log(shares + 1e-30)


Transmission = StoredTransmission | ComputedTransmission | TimesDepth


def transmission(
    mu_per_mm: Image | None,
    geometry: SpectGeometry,
    lattice: tuple[int, int],
    shifts: Int[np.ndarray, "view 2"],
    memory: float | None,
) -> Transmission:
    (depths, bins), views = lattice, len(geometry.angles)
    if mu_per_mm is None:
        return StoredTransmission(jnp.ones((views, 1, 1)))
    if mu_per_mm.grid.ndim != len(geometry.data_shape):
        raise InputError(
            f"The attenuation map is {mu_per_mm.grid.ndim}D, but the scan has {geometry.rows} row(s)."
        )
    corners = geometry.grid().to_indices(mu_per_mm.grid.corners())[:, :2] - (geometry.bins - 1) / 2
    spanned = depths + 2 * np.abs(shifts[:, 0]).max()
    reach = min(np.hypot(*corners.T).max(), max(spanned / 2, max(geometry.radii) / geometry.bin_size))
    width = size_like(geometry.bins, 2 * min(np.abs(corners).max(), reach), SIZES)
    per_step = jnp.atleast_3d(resample(mu_per_mm, geometry.grid(width))) * geometry.bin_size
    path = size_like(geometry.bins, max(2 * reach, spanned), SIZES)
    computed = ComputedTransmission(
        per_step, jnp.asarray(geometry.angles), jnp.asarray(shifts), lattice, path
    )
    factors = views * depths * bins * geometry.rows
    dtype = np.dtype(np.float16) if factors > MANY_FACTORS else per_step.dtype
    fits = factors * dtype.itemsize <= (_spare_bytes() if memory is None else memory)
    return computed.stored(dtype) if fits else computed


def _spare_bytes() -> float:
    """A third of the device's memory, which leaves room for the solver and for other programs."""
    return (
        (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
    ) / 3
