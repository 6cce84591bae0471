"""The activity against the attenuation map's outline: a patient has no uptake in air."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage

from margpl.checks.steps import ratio
from margpl.projectors.attenuation import TISSUE_PER_CM

AIR_PER_CM = 0.015  # Below any lung's.
TOLERATED_MM = 4.0  # Breathing and registration move the skin by this much, and blur spreads it.
SHELL_MM = 4.0  # The depth of the layers that are compared, on either side of the skin.
PATCH_SD_MM = 12.0  # They are averaged over a patch of skin this wide,
PATCH_COUNTS = 300  # or over as much more as it takes for the layers to give this many counts.
# Blur and uncorrected scatter leave outside the skin less than this share of the activity just inside.
BODY_LIKE = 0.5
FAINT = 0.25  # Of the typical skin's activity. Fainter matter is the bed, or clothing.
BARE_SHARE = 0.05  # A slice with less of the largest slice's tissue has none.
END_MM = 10.0  # Blur carries counts this far beyond the end of a body.
GOES_ON = 0.4  # Scatter beyond a body's end gives less than this share of the counts of its last slices.

Volume = Float[np.ndarray, "x y slice"]
Mask = Bool[np.ndarray, "x y slice"]
Slices = Bool[np.ndarray, " slice"]


class Coverage(NamedTuple):
    """The slices in which the map has no tissue, and those of them in which the patient goes on."""

    bare: Slices
    uncovered: Slices


def body_of(mu: Volume) -> Mask:
    """The tissue, and the lungs and gas that it encloses in each slice."""
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None] & np.array([False, True, False])
    labels, count = ndimage.label(mu <= TISSUE_PER_CM, in_plane)
    is_open = np.zeros(count + 1, bool)
    is_open[labels[[0, -1]]] = is_open[labels[:, [0, -1]]] = True
    return ~is_open[labels] | (labels == 0)


def soft_tissue(mu: Volume) -> float:
    """The median attenuation per cm of the tissue that has no air beside it, or 0 if there is none."""
    tissue = mu > TISSUE_PER_CM
    inner = ndimage.minimum_filter(tissue, 3)
    return float(np.median(mu[inner])) if inner.any() else 0.0


def coverage(body: Mask, detected: Volume, thickness: float) -> Coverage:
    """Where a map that ends within the field leaves part of the patient out.

    Args:
        detected: Each voxel's counts, which unlike its activity do not depend on the map.
    """
    areas, counts = body.sum(axis=(0, 1)), detected.sum(axis=(0, 1))
    bare = areas <= BARE_SHARE * areas.max()
    uncovered, reach = np.zeros_like(bare), int(np.ceil(END_MM / thickness))
    labels, count = ndimage.label(bare)
    for label in range(1, count + 1):
        run = labels == label
        last = ndimage.binary_dilation(run, iterations=2 * reach) & ~bare
        last &= ~ndimage.binary_dilation(run, iterations=reach)
        beyond = run & ~ndimage.binary_dilation(~bare, iterations=reach)
        if beyond.any() and last.any() and counts[beyond].max() > GOES_ON * counts[last].mean():
            uncovered |= run
    return Coverage(bare, uncovered)


def spilling_share(image: Volume, sensitivity: Volume, mu: Volume, spacing: Float[np.ndarray, "3"]) -> float:
    """The share of the map's outline beyond which the activity goes on as it does within.

    A share of the outline, not of the activity, so that a hot marker or a urine bag counts for little.
    """
    body, seen = body_of(mu), sensitivity > 0

    def grown(mask: Mask, mm: float) -> Mask:
        steps = max(round(mm / spacing[:2].mean()), 1)
        disc = np.hypot(*(np.indices((2 * steps + 1,) * 2) - steps)) <= steps + 0.25
        return ndimage.binary_dilation(mask, disc[..., None])

    near, rim = grown(body, TOLERATED_MM), grown(~body, TOLERATED_MM)
    outside = grown(near, SHELL_MM) & ~near & (mu < AIR_PER_CM) & seen
    inside = grown(rim, SHELL_MM) & ~rim & seen
    skin = body & grown(~body, 0)
    counts = np.sum(image * sensitivity, where=outside | inside, dtype=float)
    if not (skin.any() and counts > PATCH_COUNTS):
        return 0.0
    # A Gaussian of width σ averages over a length of 2 σ √π.
    along_skin = spacing[1 : 2 + (mu.shape[2] > 1)]
    patch = (skin.sum() * along_skin.prod() * PATCH_COUNTS / counts) ** (1 / len(along_skin))
    sigmas = max(patch / (2 * np.sqrt(np.pi)), PATCH_SD_MM) / spacing

    def on_skin(values: np.ndarray) -> Float[np.ndarray, " point"]:
        return ndimage.gaussian_filter(values.astype(np.float32), sigmas, truncate=2.5)[skin]

    beyond, within = (ratio(on_skin(image * shell), on_skin(shell)) for shell in (outside, inside))
    level, is_thick = np.maximum(beyond, within), within > 0
    if not is_thick.any():
        return 0.0
    counted = is_thick & (level > FAINT * np.median(level[is_thick]))
    return float(np.mean(beyond[counted] > BODY_LIKE * within[counted]))


def rim_share(detected: Volume, seen: Mask) -> float:
    """The share of the counts that the fit puts in each slice's outermost voxels.

    That is where a source goes that the detector sees and the grid does not hold.
    """
    inner = ndimage.minimum_filter(seen, (3, 3, 1), mode="constant")
    return float(ratio(detected.sum(where=~inner, dtype=float), detected.sum(dtype=float)))
