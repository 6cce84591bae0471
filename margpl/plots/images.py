"""Slices of images, in world coordinates, with boundaries on them."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike
from scipy import ndimage

from margpl.geometry.image import Image
from margpl.plots.style import OUTLINE_COLOUR, new_figure

PLANES = {"axial": (0, 1), "coronal": (0, 2), "sagittal": (1, 2)}
AXIS_LABELS = ("x, to the right (mm)", "y, to the front (mm)", "z, to the head (mm)")


def _slice(
    image: Image, through: ArrayLike, plane: str, order: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grid, (across, up) = image.grid, PLANES[plane]
    corners, step = grid.corners(), grid.spacing.min() / 2
    xs, ys = (np.arange(corners[:, a].min() + step / 2, corners[:, a].max(), step) for a in (across, up))
    points = np.tile(np.asarray(through, float)[: grid.ndim], (len(ys), len(xs), 1))
    points[..., across], points[..., up] = xs, ys[:, None]
    indices = np.moveaxis(grid.to_indices(points), -1, 0)
    return (
        xs,
        ys,
        ndimage.map_coordinates(np.asarray(image.values), indices, order=order, mode="grid-constant"),
    )


def show_slice(
    axes: Axes,
    image: Image,
    through: ArrayLike,
    plane: str = "axial",
    cmap: str = "magma",
    limits: ArrayLike | None = None,
) -> AxesImage:
    """Draw the plane through a world point."""
    xs, ys, values = _slice(image, through, plane, order=0)
    half = (xs[1] - xs[0]) / 2
    low, high = (None, None) if limits is None else np.asarray(limits, float)
    extent = (xs[0] - half, xs[-1] + half, ys[0] - half, ys[-1] + half)
    axes.set(xlabel=AXIS_LABELS[PLANES[plane][0]], ylabel=AXIS_LABELS[PLANES[plane][1]])
    axes.set(xlim=extent[:2], ylim=extent[2:])
    return axes.imshow(
        values, cmap, origin="lower", extent=extent, vmin=low, vmax=high, interpolation="nearest"
    )


def show_outline(
    axes: Axes, probability: Image, through: ArrayLike, plane: str = "axial", band: bool = True
) -> None:
    """Draw a boundary, and dotted its 95% band, from the probability of being inside."""
    xs, ys, values = _slice(probability, through, plane, order=1)
    for level, style in [(0.5, "solid"), (0.025, "dotted"), (0.975, "dotted")][: 3 if band else 1]:
        if values.min() < level < values.max():
            axes.contour(xs, ys, values, [level], colors=OUTLINE_COLOUR, linewidths=0.8, linestyles=style)


def planes_figure(
    image: Image,
    probability: Image | None,
    centres: Mapping[str, ArrayLike],
    title: str,
    label: str,
    cmap: str,
) -> Figure:
    """A row of planes through each of `centres`."""
    planes = list(PLANES)[: 3 if image.grid.ndim == 3 else 1]
    figure = new_figure(len(centres), len(planes), (4.2 if len(planes) == 3 else 6.4, 4.0))
    values = np.asarray(image.values)
    limits = (min(0, np.quantile(values, 0.001)), max(np.quantile(values, 0.9999), values.max() / 4))
    panels = iter(figure.axes.copy())
    for name, centre in centres.items():
        for plane, axes in zip(planes, panels, strict=False):
            drawn = show_slice(axes, image, centre, plane, cmap, limits)
            axes.set_title(f"{name}, {plane}")
            if probability is not None:
                show_outline(axes, probability, centre, plane)
    figure.colorbar(drawn, ax=figure.axes, label=label, shrink=0.7)
    figure.suptitle(title + ("" if probability is None else "\nsolid: the boundary; dotted: its 95% band"))
    return figure


def comparison_figure(panels: Mapping[str, tuple[Image, Image]], centre: ArrayLike, title: str) -> Figure:
    """Activity images side by side, on the first one's scale, each with a region's outline."""
    figure = new_figure(1, len(panels), (3.3, 3.7), sharey=True)
    top = 1.2 * np.max(np.asarray(next(iter(panels.values()))[0].values))
    for axes, (name, (image, probability)) in zip(figure.axes, panels.items(), strict=True):
        drawn = show_slice(axes, image, centre, limits=(0, top))
        show_outline(axes, probability, centre)
        axes.set_title(name)
        axes.label_outer()
    figure.colorbar(drawn, ax=figure.axes, label="activity (counts per view)", shrink=0.7)
    figure.suptitle(title)
    return figure
