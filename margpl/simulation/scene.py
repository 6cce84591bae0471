"""A phantom in a scanner: everything about an experiment that is not random."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import ndimage

from margpl.boundary.level_set import Boundary
from margpl.boundary.spline import Spline, dense_directions
from margpl.compiling import compiling_hastily
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image, coarsen, resample
from margpl.projectors.collimator import Collimator
from margpl.projectors.matrix import as_matrix, without_unseen
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.projector import Projector
from margpl.projectors.spect import spect_projector, width_to_hold
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.pytrees import pytree, static
from margpl.simulation.phantoms import Phantom
from margpl.uptake import uptake_gauge

FINENESS = 2  # Data and the MRI are simulated with voxels this many times smaller.
MRI_BLUR_VOXELS = 1.0
TRUE_KNOTS = {2: 48, 3: 160}
LARGEST_MATRIX = 2**25
LOW_ENERGY_COLLIMATOR = Collimator(0.0163, 1.466)
PET_BLUR_MM = 2.0


@pytree
class Scene:
    """Built by `make_scene`. Activities and projections are those of a scan that expects one count in all.

    Attributes:
        projector: The model that reconstructions use.
        projections: The expected data, from a finer grid than the model's.
        additive: The part of them that is randoms and scatter, as the reconstructions are told it.
        activity: The true image, on the model's grid.
        region: The share of each of its voxels that is in the true region.
        gauge: Σ gauge × image is an image's uptake, as it is read in the true region.
        true_mean: The true mean activity in the true region.
        outline: The true boundary.
        anatomy: The blurred MRI without noise, scaled so that the region is 1 above its surroundings.
        anatomy_window: The part of it to which boundaries are fitted.
    """

    projector: Projector
    projections: Float[Array, "view *bins"]
    additive: Float[Array, "*view_and_bins"]
    activity: Float[Array, "*grid"]
    region: Float[Array, "*grid"]
    gauge: Float[Array, "*grid"]
    true_mean: Float[Array, ""]
    outline: Spline
    anatomy: Image
    anatomy_window: Grid = static()


def standard_geometry(ndim: int, size: int, views: int, voxel: float = 4.0) -> SpectGeometry:
    """A circular orbit just outside a field of view of `size` voxels along each axis."""
    return SpectGeometry.circular(views, size, size if ndim == 3 else 1, voxel, radius=size * voxel / 2)


def make_scene(
    phantom: Phantom,
    geometry: SpectGeometry | PetGeometry | Projector,
    blur: Collimator | float | None = None,
    *,
    additive_share: float = 0.0,
    tabulate: bool = True,
) -> Scene:
    """Put a phantom in a SPECT or PET scanner. A field of view with no position is centred on the activity.

    Args:
        geometry: Or your own projector, whose grid places the phantom. It then also makes the data, from
            its own voxels, so that the model is exact. The phantom's `mu` plays no part.
        blur: For SPECT a `Collimator` (default: a low-energy one). For PET a σ in mm (default: 2).
        additive_share: The share of the counts, from 0 to below 1, that are randoms and scatter.
        tabulate: Make a small 2D model a dense matrix: fastest for batches, but not for single runs.
    """
    if not 0 <= additive_share < 1:
        raise InputError(f"The additive share must be from 0 to below 1, not {additive_share}.")
    coarse, fine, project = _models(phantom, geometry, blur)
    ndim = coarse.grid.ndim
    activity, region, anatomy = (
        np.asarray(resample(image, fine))
        for image in (phantom.activity, phantom.region, phantom.anatomy or phantom.region)
    )
    if activity.min() < 0 or region.min() < 0 or region.max() > 1.001:
        raise InputError("A phantom's activity cannot be negative, and its region must lie between 0 and 1.")
    if not (np.sum(activity * region) > 0 and phantom.mean_in_region() > 0):
        raise InputError(
            "The region has no activity in the field of view, so errors relative to it mean nothing."
        )
    projections, outline = project(activity).clip(0), outline_of(Image(region, fine))
    total, additive = projections.sum() / (1 - additive_share), additive_share / projections.size
    activity = activity / total

    small = tabulate and ndim == 2 and math.prod(coarse.grid.shape + coarse.data_shape) <= LARGEST_MATRIX
    return Scene(
        projector=without_unseen(as_matrix(coarse)) if small else coarse,
        projections=jnp.asarray(projections / total + additive),
        additive=jnp.asarray(additive, float),
        activity=jnp.asarray(coarsen(activity, FINENESS, ndim)),
        region=jnp.asarray(coarsen(region, FINENESS, ndim)),
        gauge=true_gauge(outline, coarse.grid),
        true_mean=jnp.asarray(phantom.mean_in_region() / total, float),
        outline=outline,
        anatomy=Image(
            ndimage.gaussian_filter(anatomy / _edge_contrast(anatomy, region), MRI_BLUR_VOXELS), fine
        ),
        anatomy_window=window_of(Image(region, fine)),
    )


def true_gauge(outline: Spline, grid: Grid) -> Float[Array, "*grid"]:
    with compiling_hastily():
        return uptake_gauge(Boundary.exact(outline), grid).mean[0]


def _models(
    phantom: Phantom, geometry: SpectGeometry | PetGeometry | Projector, blur: Collimator | float | None
) -> tuple[Projector, Grid, Callable[[np.ndarray], np.ndarray]]:
    """The reconstructions' model, the finer grid, and what takes an image on that to the model's bins."""
    if not isinstance(geometry, SpectGeometry | PetGeometry):
        if blur is not None:
            raise InputError("Your own projector has its own blur. Give none.")
        own, ndim = geometry, geometry.grid.ndim
        return (
            own,
            own.grid.refined(FINENESS),
            lambda x: np.asarray(own.forward(jnp.asarray(coarsen(x, FINENESS, ndim)))),
        )
    geometry = geometry if geometry.centre else geometry.centred_on(phantom.activity.grid)
    coarse, fine = (_model(phantom, geometry, blur, split) for split in (1, FINENESS))

    def project(activity: np.ndarray) -> np.ndarray:
        """Each coarse bin is the mean of its parts, in units of a voxel that is FINENESS times as wide."""
        sizes = zip(fine.data_shape, coarse.data_shape, strict=True)
        parts = np.asarray(fine.forward(jnp.asarray(activity))).reshape(
            [n for size, own in sizes for n in (own, size // own)]
        )
        return parts.mean(axis=tuple(range(1, parts.ndim, 2))) / FINENESS

    return coarse, fine.grid, project


def _model(
    phantom: Phantom, geometry: SpectGeometry | PetGeometry, blur: Collimator | float | None, split: int
) -> Projector:
    """A projector that holds the phantom, with its voxels and bins split `split` ways."""
    if isinstance(geometry, SpectGeometry) and isinstance(blur, Collimator | None):
        width, collimator = split * width_to_hold(geometry, phantom.activity), blur or LOW_ENERGY_COLLIMATOR
        return spect_projector(geometry.refined(split), mu=phantom.mu, collimator=collimator, width=width)
    if isinstance(geometry, PetGeometry) and not isinstance(blur, Collimator):
        corners = geometry.grid(1).to_indices(phantom.activity.grid.corners())[:, :2]
        grid = geometry.grid(math.ceil(2 * np.abs(corners).max() - 1e-3)).refined(split)
        sigma = PET_BLUR_MM if blur is None else blur
        return pet_projector(geometry.refined(split), mu=phantom.mu, blur=sigma, grid=grid)
    raise InputError("The blur must be a `Collimator` for SPECT, and a σ in mm for PET.")


def outline_of(region: Image) -> Spline:
    """The radius along each ray from the centroid is the integral of the region's share along it."""
    grid, values = region.grid, np.asarray(region.values, float)
    centre, directions = grid.to_world(ndimage.center_of_mass(values)), dense_directions(grid.ndim)
    step = grid.spacing.min() / 4
    reach = np.linalg.norm(grid.to_world(np.argwhere(values)) - centre, axis=1).max() + grid.spacing.max()
    lengths = np.arange(step / 2, reach, step)
    indices = grid.to_indices(centre + lengths[:, None, None] * directions)
    shares = ndimage.map_coordinates(values, np.moveaxis(indices, -1, 0), order=1)
    radii = step * shares.sum(axis=0)
    if np.sum(shares * (lengths[:, None] < radii)) < 0.85 * shares.sum():
        raise InputError("A phantom's region must be one star-shaped piece, several voxels across.")
    return Spline.through(centre, lambda _: radii, TRUE_KNOTS[grid.ndim])


def _edge_contrast(anatomy: np.ndarray, region: np.ndarray) -> float:
    inside = region > 0.99 * region.max()
    outside = ndimage.binary_dilation(inside, iterations=5) & (region < 0.01)
    contrast = float(anatomy[inside].mean() - anatomy[outside].mean())
    if not abs(contrast) > 0:
        raise InputError("The phantom's anatomy does not show the region: it has no edge contrast.")
    return contrast


def window_of(region: Image) -> Grid:
    indices = np.argwhere(np.asarray(region.values) > 0.5)
    start = np.maximum(indices.min(axis=0) - 9, 0)
    shape = np.minimum(indices.max(axis=0) + 10, region.grid.shape) - start
    return region.grid.window(start.tolist(), shape.tolist())
