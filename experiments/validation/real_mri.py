"""The boundary fit against the published contours of two sarcomas, and the truth of synthetic tumours."""

from collections.abc import Iterator

import jax
import numpy as np
from scipy import ndimage

import margpl as mp
from experiments.common import Run
from experiments.validation.limbs import tumour_in_limb
from margpl.boundary.regions import region_sizes
from margpl.plots.style import OUTLINE_COLOUR, new_figure
from margpl.sweeps.table import Row

SUBJECTS = ("STS_002", "STS_003")
MEASURES = ("knots", "dice", "volume_z", "band_coverage", "half_width_mm")
FIRST_FRESH_CASE = 1000  # The fit's constants were set on cases below 100.
POINTS = 8192
SHOWN, ACROSS = 5, (2, 1)  # So many synthetic cases are drawn, in planes across these axes.


def inner_seeds(grid: mp.Grid, mask: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """By turns, in the deeper half of the mask, and up to half way from its centroid to its contour."""
    depth = ndimage.distance_transform_edt(mask, sampling=grid.spacing)
    deep = rng.choice(np.argwhere(depth >= depth.max() / 2), count)
    halved = (rng.choice(np.argwhere(mask), count) + ndimage.center_of_mass(mask)) / 2
    return grid.to_world(np.where(np.arange(count)[:, None] % 2, halved, deep))


def contour_points(grid: mp.Grid, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """On the faces between the mask's voxels and the others, evenly by area."""
    faces = [np.argwhere(np.diff(mask, axis=axis)) + np.eye(3)[axis] / 2 for axis in range(3)]
    areas = np.repeat(1 / grid.spacing, [len(each) for each in faces])
    return grid.to_world(rng.choice(np.concatenate(faces), POINTS, p=areas / areas.sum()))


@jax.jit
def distance_and_sd(boundary: mp.Boundary, points: np.ndarray) -> tuple[jax.Array, jax.Array]:
    level_set = boundary.at(points)
    return level_set.mean[0], level_set.sd[0]


def agreement(boundary: mp.Boundary, grid: mp.Grid, mask: np.ndarray, rng: np.random.Generator) -> Row:
    """The overlap is taken at random voxels of the mask, which gives Dice to about 0.003."""
    (volume,), (volume_sd,), _ = map(np.asarray, region_sizes(boundary, mp.Grid.centred((1, 1, 1), 1.0)))
    true_volume = mask.sum() * grid.voxel_ml
    inside = np.mean(distance_and_sd(boundary, grid.to_world(rng.choice(np.argwhere(mask), POINTS)))[0] > 0)
    distance, sd = map(np.asarray, distance_and_sd(boundary, contour_points(grid, mask, rng)))
    return {
        "knots": len(boundary.shape_factor(0)),
        "dice": 2 * float(inside) * true_volume / (true_volume + volume),
        "volume_z": (true_volume - volume) / volume_sd,
        "band_coverage": np.mean(np.abs(distance) < 1.96 * sd),
        "half_width_mm": 1.96 * np.median(sd),
    }


def cases(run: Run) -> Iterator[tuple[str, mp.Image, np.ndarray, int]]:
    """Each one's name, image, mask and number of seeds."""
    for subject in SUBJECTS if run.data else ():
        folder = run.data / "ibsi-sarcoma" / "nifti" / subject
        image, mask = (mp.read_image(folder / f"MR_T1_{part}.nii.gz") for part in ("image", "mask"))
        yield subject, image, np.asarray(mask.values) > 0.5, run.size(6, 1)
    for number in FIRST_FRESH_CASE * run.seed + np.arange(run.size(20, 1)):
        yield f"synthetic {number}", *tumour_in_limb(number, run.size(None, 12.0)), 1


def section(image: mp.Image, mask: np.ndarray, boundary: mp.Boundary, across: int) -> np.ndarray:
    """The image, the mask and the level set's score, in the plane through the mask's middle."""
    grid, middle = image.grid, round(ndimage.center_of_mass(mask)[across])
    points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1).take(middle, across))
    planes = [np.asarray(each).take(middle, across) for each in (image.values, mask)]
    return np.array([*planes, np.divide(*distance_and_sd(boundary, points)).clip(-9, 9)], "f2")


def main(run: Run) -> None:
    rng, rows, shown = np.random.default_rng(run.seed), [], []
    for name, image, mask, count in cases(run):
        for seed in inner_seeds(image.grid, mask, count, rng):
            row = {"case": name, "true_volume_ml": mask.sum() * image.grid.voxel_ml}
            try:
                boundary = mp.fit_boundary(image, seed)
            except mp.InputError:
                rows.append(row | {"refused": True} | dict.fromkeys(MEASURES, np.nan))
                continue
            rows.append(row | {"refused": False} | agreement(boundary, image.grid, mask, rng))
            if name not in SUBJECTS and len(shown) < SHOWN:
                planes = {f"{name}, across {axis}": section(image, mask, boundary, axis) for axis in ACROSS}
                shown.append(planes | {f"{name}, spacing": image.grid.spacing})
    run.table("real_mri", rows)
    run.keep("real_mri", **{name: values for each in shown for name, values in each.items()})


def draw(run: Run) -> None:
    kept, figure = run.kept("real_mri"), new_figure(len(ACROSS), SHOWN, (2.6, 2.8))
    rows = [row for row in run.rows("real_mri") if f"{row['case']}, spacing" in kept]
    for panels, row in zip(np.reshape(figure.axes, (-1, SHOWN)).T, rows, strict=False):
        for axes, across in zip(panels, ACROSS, strict=True):
            image, mask, scores = kept[f"{row['case']}, across {across}"].astype(float)
            width, height = np.delete(kept[f"{row['case']}, spacing"], across)
            axes.imshow(image.T, cmap="gray", aspect=height / width)
            axes.contour(mask.T, [0.5], colors="#D55E00", linewidths=0.8)
            axes.contour(
                scores.T, [-1.96, 0, 1.96], colors=OUTLINE_COLOUR, linewidths=0.8, linestyles=[":", "-", ":"]
            )
            axes.set_axis_off()
        panels[0].set_title(f"{row['case']}: Dice {row['dice']:.2f}", fontsize="medium")
    figure.supxlabel("orange: the contour; blue: the estimate, and its 95% band (dotted)", fontsize="medium")
    run.figure("real_mri", figure)
