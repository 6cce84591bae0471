"""How uneven real tumours are, and what shapes they and organs have: the population's figures come from here.

The sarcomas are those of Vallières et al. (2015), as the IBSI publishes them (CC BY 3.0). The abdomen is the
Lu-177 DOTATATE phantom of The Christie NHS Foundation Trust, as Auer publishes it (MIT licence).
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage, signal

import margpl as mp
from experiments.common import Run
from margpl.sweeps.table import Row

ABDOMEN_SHAPE, ABDOMEN_SPACING = (90, 70, 108), np.array([4.4196, 3.9063, 3.9063])
LABELS = {15000: "liver", 16000: "spleen", 17000: "kidney", 18000: "kidney"}
LABELS |= dict.fromkeys((19000, 20000, 21000), "abdominal tumour")
BLURRED_MM = 6.0  # Nearer the contour than this, the scanner's blur is most of the unevenness.
SURROUNDINGS_MM = (12.0, 25.0)
LEAST_VOXELS = 30
QUANTILES = {"lower tenth": 0.1, "median": 0.5, "upper tenth": 0.9}


def depth_below_surface(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    inside, outside = (ndimage.distance_transform_edt(part, sampling=spacing) for part in (mask, ~mask))
    return np.where(mask, inside - spacing.min() / 2, spacing.min() / 2 - outside)


def shape_of(mask: np.ndarray, spacing: np.ndarray) -> Row:
    """The axes of the ellipsoid with the same moments, and the surface's RMS relative departure from it."""
    points = np.argwhere(mask) * spacing
    variances, axes = np.linalg.eigh(np.cov(points.T) + np.diag(spacing**2 / 12))
    faces = [np.argwhere(np.diff(mask, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)]
    radii = np.linalg.norm((np.concatenate(faces) * spacing - points.mean(0)) @ axes / variances**0.5, axis=1)
    short, middle, long = np.sqrt(variances)
    return {
        "volume_ml": mask.sum() * spacing.prod() / 1000,
        "middle_over_long": middle / long,
        "short_over_long": short / long,
        "roughness": radii.std() / radii.mean(),
    }


def correlation_length(values: np.ndarray, where: np.ndarray, spacing: np.ndarray) -> float:
    """The distance at which the autocorrelation first falls to exp(−½)."""
    centred = where * (values - values[where].mean()) / values[where].std()
    products, pairs = (signal.correlate(each, each, method="fft") for each in (centred, 1.0 * where))
    lags = np.linalg.norm((np.moveaxis(np.indices(pairs.shape), 0, -1) + 1 - where.shape) * spacing, axis=-1)
    rings = np.round(lags / spacing.min()).astype(int).ravel()
    products, lags, pairs = (np.bincount(rings, each.ravel()) for each in (products, lags * pairs, pairs))
    correlation, lags = products[pairs > 0.5] / pairs[pairs > 0.5], lags[pairs > 0.5] / pairs[pairs > 0.5]
    first = np.argmax(correlation < np.exp(-0.5))
    return float(np.interp(np.exp(-0.5), correlation[[first, first - 1]], lags[[first, first - 1]]))


def unevenness_of(uptake: np.ndarray, mask: np.ndarray, spacing: np.ndarray) -> Row:
    depth = depth_below_surface(mask, spacing)
    interior = depth > BLURRED_MM
    if interior.sum() < LEAST_VOXELS:
        return {}
    radius = (3 * mask.sum() * spacing.prod() / (4 * np.pi)) ** (1 / 3)
    outer, inner = np.quantile(depth[mask], [1 / 3, 2 / 3])
    around = (-depth > SURROUNDINGS_MM[0]) & (-depth < SURROUNDINGS_MM[1])
    around &= uptake > np.quantile(uptake[around], 0.75) / 4  # Not the air beside a limb.
    length = correlation_length(np.log(uptake.clip(uptake[interior].min())), interior, spacing)
    return {
        "variation": uptake[interior].std() / uptake[interior].mean(),
        "log_sd": np.log(uptake[interior]).std(),
        "correlation_mm": length,
        "correlation_over_radius": length / radius,
        "edge_over_core": uptake[mask & (depth <= outer)].mean() / uptake[depth >= inner].mean(),
        "contrast": uptake[mask].mean() / np.median(uptake[around]),
        "surroundings_log_sd": np.log(uptake[around]).std(),
    }


def sarcomas(folder: Path) -> Iterator[Row]:
    for subject in sorted(folder.glob("STS_*")):
        uptake, mask, contour = (
            mp.read_image(subject / f"{name}.nii.gz") for name in ("PET_image", "PET_mask", "MR_T1_mask")
        )
        yield (
            {"group": "sarcoma", "subject": subject.name}
            | shape_of(np.asarray(contour.values) > 0.5, contour.grid.spacing)
            | unevenness_of(
                np.asarray(uptake.values, float), np.asarray(mask.values) > 0.5, mask.grid.spacing
            )
        )


def abdomen(folder: Path) -> Iterator[Row]:
    labels = np.fromfile(folder / "patient15_LuDOTATATE_src.i33", "<u2").reshape(ABDOMEN_SHAPE)
    for label, group in LABELS.items():
        pieces, count = ndimage.label(labels == label)
        for piece in range(1, count + 1):
            if np.sum(pieces == piece) >= LEAST_VOXELS:
                name = {"group": group, "subject": f"{label}.{piece}"}
                yield name | shape_of(pieces == piece, ABDOMEN_SPACING)


def main(run: Run) -> None:
    tumours = list(sarcomas(run.public_data() / "ibsi-sarcoma-more"))
    columns = list(max(tumours, key=len))
    summary = [
        {"group": "sarcoma", "subject": name}
        | {key: np.quantile([row[key] for row in tumours if key in row], share) for key in columns[2:]}
        for name, share in QUANTILES.items()
    ]
    rows = [*summary, *tumours, *abdomen(run.public_data() / "lu177-abdomen")]
    run.table("real_regions", [dict.fromkeys(columns) | row for row in rows])
