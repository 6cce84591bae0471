"""Slices of images, in world coordinates, with boundaries on them."""

import re
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import ArrayLike
from scipy import ndimage

from margpl.boundary.level_set import Boundary
from margpl.boundary.mask import Mask
from margpl.boundary.shape import Shape
from margpl.geometry.image import Image
from margpl.plots.outlines import plane_points, sections
from margpl.plots.style import OUTLINE_COLOUR, add_colour_bar, fixed_figure
from margpl.projectors.attenuation import TISSUE_PER_CM

PLANES = {"axial": (0, 1), "coronal": (0, 2), "sagittal": (1, 2)}
AXIS_LABELS = ("x, to the right (mm)", "y, to the front (mm)", "z, to the head (mm)")
SAMPLED_WIDTH = 160  # A wider image is thinned out to find its grey scale.
DRAWN_COLOUR = "#7CFC00"

Extent = tuple[float, float, float, float]


def _sampled(image: Image, through: ArrayLike, plane: str, order: int) -> tuple[np.ndarray, Extent]:
    grid, (across, up) = image.grid, PLANES[plane]
    low, high, step = grid.corners().min(axis=0), grid.corners().max(axis=0), grid.spacing.min() / 2
    xs, ys = (np.arange(low[axis] + step / 2, high[axis], step) for axis in (across, up))
    indices = grid.to_indices(plane_points(xs, ys, np.asarray(through, float)[: grid.ndim], PLANES[plane]))
    values = ndimage.map_coordinates(
        np.asarray(image.values), np.moveaxis(indices, -1, 0), order=order, mode="grid-constant"
    )
    return values, (low[across], xs[-1] + step / 2, low[up], ys[-1] + step / 2)


def show_tissues(axes: Axes, mu: Image, through: ArrayLike, plane: str) -> None:
    """Outline the body and its bones, which shows whether an image beneath is in place."""
    values, extent = _sampled(mu, through, plane, order=1)
    if (values > TISSUE_PER_CM).any():
        levels = np.median(values[values > TISSUE_PER_CM]) * np.array([0.5, 1.2])
        axes.contour(values, levels, origin="lower", extent=extent, colors="#FF9900", linewidths=0.6)


def show_slice(
    axes: Axes,
    image: Image,
    through: ArrayLike,
    plane: str = "axial",
    cmap: str = "magma",
    limits: tuple[float, float] | None = None,
) -> AxesImage:
    """Draw the plane through a world point."""
    (across, up), (values, extent) = PLANES[plane], _sampled(image, through, plane, order=0)
    axes.set(xlabel=AXIS_LABELS[across], ylabel=AXIS_LABELS[up], xlim=extent[:2], ylim=extent[2:])
    return axes.imshow(values, cmap, origin="lower", extent=extent, clim=limits, interpolation="nearest")


def show_outline(
    axes: Axes, boundary: Boundary, through: ArrayLike, plane: str = "axial", *, as_drawn: bool = False
) -> None:
    """Draw where each region's boundary cuts the plane and, dotted, its 95% band; or only dashes."""
    lines = [(0, "dashed")] if as_drawn else [(0, "solid"), (-1.96, "dotted"), (1.96, "dotted")]
    colour = DRAWN_COLOUR if as_drawn else OUTLINE_COLOUR
    for xs, ys, distance, sd in sections(
        boundary, np.asarray(through, float)[: boundary.ndim], PLANES[plane]
    ):
        for sds, style in lines:
            level = distance + sds * sd
            if level.min() < 0 < level.max():
                axes.contour(xs, ys, level, [0], colors=colour, linewidths=0.8, linestyles=style)


def hottest_point(image: Image) -> np.ndarray:
    smooth = ndimage.gaussian_filter(np.asarray(image.values), 2.0)
    return image.grid.to_world(np.unravel_index(smooth.argmax(), smooth.shape))


def _inner_point(shape: Shape) -> np.ndarray:
    """A mask's centre may lie outside it."""
    if not isinstance(shape, Mask):
        return np.asarray(shape.centre)
    own = jax.device_get(shape)
    deepest = np.unravel_index(own.distances.argmax(), own.distances.shape)
    return own.centre + own.axes @ (own.corner + own.spacing * np.array(deepest))


def region_centres(boundary: Boundary, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Titles for planes through each region. A name keeps only what the font can draw, and no maths."""
    titles = (re.sub(r"[^ -#%-\u024f]", "?", name)[:24] for name in names)
    return {
        f"region {number}" + (f" ({title})" if title != str(number) else ""): _inner_point(shape)
        for number, (title, shape) in enumerate(zip(titles, boundary.shapes, strict=True), 1)
    }


def planes_figure(
    image: Image,
    boundary: Boundary | None,
    centres: Mapping[str, ArrayLike],
    title: str,
    label: str,
    cmap: str,
    mu: Image | None = None,
    as_drawn: Boundary | None = None,
) -> Figure:
    """A row of planes through each of `centres`. `as_drawn` is the boundary before a method moved it."""
    planes = list(PLANES)[: 3 if image.grid.ndim == 3 else 1]
    figure = fixed_figure(
        len(centres), len(planes), (3.1, 3.1) if len(planes) == 3 else (4.8, 4.8), header=1.0
    )
    values = np.asarray(image.values)
    sample = values[(slice(None, None, 1 + max(values.shape) // SAMPLED_WIDTH),) * values.ndim]
    darkest, brightest = np.quantile(sample, [0.001, 0.9999])
    limits = (min(0, darkest), max(brightest, values.max() / 4))
    panels = iter(figure.axes.copy())
    for name, centre in centres.items():
        for plane, axes in zip(planes, panels, strict=False):
            drawn = show_slice(axes, image, centre, plane, cmap, limits)
            axes.set_title(f"{name}, {plane}")
            if mu is not None:
                show_tissues(axes, mu, centre, plane)
            if boundary is not None:
                show_outline(axes, boundary, centre, plane)
            if as_drawn is not None:
                show_outline(axes, as_drawn, centre, plane, as_drawn=True)
    add_colour_bar(figure, drawn, figure.axes[len(planes) - 1], label)
    key = "\nsolid: the boundary; dotted: its 95% band" + "; dashed: as drawn" * (as_drawn is not None)
    figure.suptitle(title + key * (boundary is not None), y=1 - 0.1 / figure.get_figheight())
    return figure


def comparison_figure(
    panels: Mapping[str, tuple[Image, Boundary | None]], centre: ArrayLike, title: str
) -> Figure:
    """Activity images side by side, on the first one's scale, each with any outline of its own."""
    figure = fixed_figure(1, len(panels), (2.7, 2.7), gap=0.15, header=1.2)
    top = 1.2 * np.max(np.asarray(next(iter(panels.values()))[0].values))
    for axes, (name, (image, boundary)) in zip(figure.axes, panels.items(), strict=True):
        drawn = show_slice(axes, image, centre, limits=(0, top))
        if boundary is not None:
            show_outline(axes, boundary, centre)
        axes.set_title(name)
        axes.label_outer()
    add_colour_bar(figure, drawn, figure.axes[-1], "activity (counts per view)")
    figure.suptitle(title)
    return figure
