"""Synthetic T1 images of a tumour in a limb, with the faults of real ones."""

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import margpl as mp

FAT, MUSCLE, CORTEX = 1.0, 0.33, 0.05
SUBSLICES = 3


def tumour_in_limb(seed: int, radius: float | None = None) -> tuple[mp.Image, np.ndarray]:
    """An image, cropped near the tumour, and the tumour's mask. By default its radius is 8 to 60 mm.

    The tumour is lobed and textured, and may be necrotic, rimmed or as grey as the muscle. It lies anywhere
    from beside the bone to under the skin. Slices are 3 to 7 mm thick, shaded, and have correlated noise.
    """
    rng = np.random.default_rng(seed)
    radius = radius or float(np.exp(rng.uniform(np.log(8), np.log(60))))
    thickness, pixel = rng.uniform(3, np.clip(radius / 2.5, 3, 7)), max(0.9, radius / 35)
    semi_axes = np.exp(rng.normal(0, 0.13, 3) + np.array([0, 0, rng.uniform(0, 0.45)]))
    semi_axes *= radius / np.prod(semi_axes) ** (1 / 3)
    spacing = np.array([pixel, pixel, thickness])
    shape = np.ceil(2 * (1.25 * semi_axes + rng.uniform(5, 40)) / spacing).astype(int)
    grid = mp.Grid.centred(shape, spacing)
    counts, steps = shape * [1, 1, SUBSLICES], spacing / [1, 1, SUBSLICES]
    axes = [((np.arange(n) - (n - 1) / 2) * step).astype("f4") for n, step in zip(counts, steps, strict=True)]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)

    def field(*lengths: float) -> np.ndarray:
        """Smooth, of variance 1, and correlated over about these lengths along each axis."""
        values = rng.normal(size=np.ceil(counts * steps / lengths).astype(int) + 3)
        for axis, length in zip(axes, np.resize(lengths, 3), strict=True):
            weights = np.exp(-(((axis - axis[0])[:, None] / length + 1 - np.arange(len(values))) ** 2))
            values = np.tensordot(values, weights / np.linalg.norm(weights, axis=1)[:, None], (0, 1))
        return values

    scaled = np.linalg.norm(
        points @ Rotation.from_rotvec(rng.normal(0, 0.25, 3)).as_matrix() / semi_axes, axis=-1
    )
    lobes = rng.uniform(0.04, 0.17) * field(0.6 * radius) + rng.uniform(0.01, 0.05) * field(0.25 * radius)
    depth = radius * (1 + lobes - scaled)

    limb, fat = 1.6 * radius + rng.uniform(30, 50), rng.uniform(8, 35)
    heading = np.exp(2j * np.pi * rng.uniform())
    across = (points[..., 0] + 1j * points[..., 1]) * heading + rng.uniform(0.35, 1) * (limb - radius - 4)
    under_skin = np.maximum(limb - np.abs(across) + 2 * field(40), depth + 4)
    in_muscle = under_skin + 4 * field(20, 20, 60) > fat
    values = np.where(in_muscle, MUSCLE * (1 + 0.06 * field(2, 2, 12)), FAT * (1 + 0.04 * field(3)))
    values[in_muscle & (np.abs(field(22, 22, 90)) < rng.uniform(0.03, 0.12))] = 0.8 * FAT
    values[~in_muscle & (np.abs(field(9)) < 0.05)] = 0.55 * FAT
    from_bone = np.abs(across + 12)
    values = np.where(from_bone < 13, np.where(from_bone < 8, 0.9 * FAT, CORTEX), values)
    values[(depth > -rng.uniform(1, 2.5)) & (field(radius) > rng.uniform(-0.5, 1.5))] = 0.8 * FAT
    values += (MUSCLE - values) * np.exp(np.minimum(depth, 0) / 2.5) * 0.6 * (field(radius) > 0.7)  # Oedema.

    tumour = MUSCLE * rng.uniform(0.8, 1.6) * (1 + rng.uniform(0.02, 0.12) * field(max(3, radius / 6)))
    necrotic = (field(radius / 2) + 2 * depth / radius > rng.uniform(1.3, 3.5)) & (depth > 0.15 * radius)
    tumour *= np.where(necrotic, rng.choice([0.7, 1.4]), 1)
    tumour *= np.where(depth < 1.2, rng.choice([1, 1, 0.6]), 1)  # A dark capsule.
    values = np.where(depth > 0, tumour, values * (under_skin > 0)) * np.exp(0.12 * field(90))

    def slices(fine: np.ndarray) -> np.ndarray:
        return fine.reshape(*shape, SUBSLICES).mean(axis=-1)

    blur = np.array([rng.uniform(0.5, 1.2)] * 2 + [0.25 * thickness]) / steps
    noise = ndimage.gaussian_filter(rng.normal(size=shape), [rng.uniform(0.3, 1)] * 2 + [0.3])
    values = slices(ndimage.gaussian_filter(values, blur)) + rng.uniform(0.008, 0.03) * noise / noise.std()
    return mp.Image(np.abs(1000 * values).astype("f4"), grid), slices(depth > 0) > 0.5
