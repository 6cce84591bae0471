"""The activity against the attenuation map's outline: a patient has no uptake in air."""

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.checks.arrays import ratio
from margpl.checks.slices import Mask, Slices, Volume
from margpl.projectors.attenuation import AIR_PER_CM, TISSUE_PER_CM

SOFT_TISSUE_QUANTILE = 2 / 3  # Of the tissue: above a trunk's fat, and below a head's bone.
TOLERATED_MM = 4.0  # Breathing and registration move the skin by this much, and blur spreads it.
LAYER_MM = 4.0  # The depth of the layers that are compared, on either side of the skin.
PATCH_SD_MM = 12.0  # They are averaged over a patch of skin this wide,
PATCH_COUNTS = 300  # or over as much more as it takes for the layers to give this many counts.
BODY_LIKE = 0.5  # Blur and scatter leave outside the skin less than this share of the activity just inside.
FAINT = 0.25  # Of the typical skin's activity. Fainter matter is the bed, or clothing.
BARE_SHARE = 0.05  # A slice with less of the largest slice's tissue has none.
BLUR_REACH_MM = 10.0  # Blur carries counts this far along the axis.
GOES_ON = 0.4  # Scatter beyond a body's end gives less than this share of the counts of its last slices.


def body_of(mu: Volume) -> Mask:
    """The tissue, and the lungs and gas that it encloses in each slice."""
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    return ndimage.binary_fill_holes(mu > TISSUE_PER_CM, in_plane)


def soft_tissue(mu: Volume) -> float:
    """Its attenuation per cm, from the tissue that has no air beside it; or 0 if there is none."""
    inner = ndimage.minimum_filter(mu > TISSUE_PER_CM, 3)
    return float(np.quantile(mu[inner], SOFT_TISSUE_QUANTILE)) if inner.any() else 0.0


def bare_slices(mu: Volume) -> Slices:
    """Those that hold next to nothing but air. Lung counts as tissue, even with no chest wall in view."""
    areas = np.sum(mu > AIR_PER_CM, axis=(0, 1))
    return areas <= BARE_SHARE * areas.max()


def uncovered_slices(bare: Slices, detected: Volume, reach: int) -> Slices:
    """The runs of bare slices in which the patient goes on.

    Args:
        detected: Each voxel's counts, which unlike its activity do not depend on the map.
        reach: The number of slices on either side of the map's end that blur mixes, and that are passed over.
    """
    counts, uncovered = detected.sum(axis=(0, 1)), np.zeros_like(bare)
    runs, count = ndimage.label(bare)
    for run in (runs == label for label in range(1, count + 1)):
        distance = ndimage.distance_transform_cdt(~run) - ndimage.distance_transform_cdt(run)
        last, beyond = ~bare & (reach < distance) & (distance <= 2 * reach), distance < -reach
        if beyond.any() and last.any() and counts[beyond].max() > GOES_ON * counts[last].mean():
            uncovered |= run
    return uncovered


def spilling_share(image: Volume, sensitivity: Volume, mu: Volume, spacing: Float[np.ndarray, "3"]) -> float:
    """The share of the map's outline beyond which the activity goes on as it does within.

    A share of the outline, not of the activity, so that a hot marker or a urine bag counts for little.
    """
    body, seen = body_of(mu), sensitivity > 0
    skin = body & _grown(~body, 0, spacing)
    outer, inner = (
        _layer_around(body, spacing) & (mu < AIR_PER_CM) & seen,
        _layer_around(~body, spacing) & seen,
    )
    counts = np.sum(image * sensitivity, where=outer | inner, dtype=float)
    if not (skin.any() and counts > PATCH_COUNTS):
        return 0.0
    sigmas = _patch_sd_mm(skin, counts, spacing) / spacing

    def mean_on_skin(layer: Mask) -> Float[np.ndarray, " point"]:
        activity, volume = (
            ndimage.gaussian_filter(each.astype(np.float32), sigmas)[skin] for each in (image * layer, layer)
        )
        return ratio(activity, volume)

    beyond, within = mean_on_skin(outer), mean_on_skin(inner)
    level, is_thick = np.maximum(beyond, within), within > 0
    if not is_thick.any():
        return 0.0
    counted = is_thick & (level > FAINT * np.median(level[is_thick]))
    return float(np.mean(beyond[counted] > BODY_LIKE * within[counted]))


def _grown(mask: Mask, mm: float, spacing: Float[np.ndarray, "3"]) -> Mask:
    """Within each slice, by at least one voxel."""
    steps = max(round(mm / spacing[:2].mean()), 1)
    disc = np.hypot(*(np.indices((2 * steps + 1,) * 2) - steps)) <= steps
    return ndimage.binary_dilation(mask, disc[..., None])


def _layer_around(mask: Mask, spacing: Float[np.ndarray, "3"]) -> Mask:
    near = _grown(mask, TOLERATED_MM, spacing)
    return _grown(near, LAYER_MM, spacing) & ~near


def _patch_sd_mm(skin: Mask, counts: float, spacing: Float[np.ndarray, "3"]) -> float:
    """The σ of a patch that holds `PATCH_COUNTS` of these counts. A Gaussian averages over 2 σ √π."""
    along_skin = spacing[1:] if skin.shape[2] > 1 else spacing[1:2]
    side = (skin.sum() * along_skin.prod() * PATCH_COUNTS / counts) ** (1 / len(along_skin))
    return max(side / (2 * np.sqrt(np.pi)), PATCH_SD_MM)


def rim_share(image: Volume, sensitivity: Volume) -> float:
    """The share of the counts that the fit puts in each slice's outermost voxels.

    That is where a source goes that the detector sees and the grid does not hold.
    """
    detected, inner = image * sensitivity, ndimage.minimum_filter(sensitivity > 0, (3, 3, 1), mode="constant")
    return float(ratio(detected.sum(where=~inner, dtype=float), detected.sum(dtype=float)))
