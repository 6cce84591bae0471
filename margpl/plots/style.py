"""One look for every figure, and one colour for each method."""

import io
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

# From Okabe and Ito's palette and Tol's, which colour-blind readers can tell apart.
METHOD_COLOURS = {
    "ideal": "#000000",
    "osem": "#999999",
    "uniform": "#56B4E9",
    "plugin": "#E69F00",
    "taylor": "#CC79A7",
    "averaged": "#0072B2",
    "huber": "#8C6D31",
    "tv": "#7B4FA3",
    "marginal": "#009E73",
    "matched": "#332288",
    "refined": "#D55E00",
    "blurred": "#999933",
    "bowsher": "#882255",
    "bowsher-asymmetric": "#AA4499",
    "rdp": "#44AA99",
    "pls": "#117733",
    "kernel": "#661100",
    "physicist": "#6699CC",
    "gtm": "#DDCC77",
    "rbv": "#CC6677",
}
OUTLINE_COLOUR = "#00E5FF"
SPARE_COLOURS = ("#EE3377", "#009988", "#EE7733", "#33BBEE", "#CC3311", "#555555")


def method_colours(names: Iterable[str], chosen: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """A colour for each name: the `chosen` one, a built-in method's own, or one that none of the rest has."""
    colours = {name: (METHOD_COLOURS | {**(chosen or {})}).get(name) for name in names}
    spare = [each for each in (*SPARE_COLOURS, *METHOD_COLOURS.values()) if each not in colours.values()]
    unused = itertools.cycle(spare or SPARE_COLOURS)
    return {name: colour or next(unused) for name, colour in colours.items()}


def new_figure(rows: int, columns: int, panel: tuple[float, float] = (3.6, 3.2), **sharing: bool) -> Figure:
    """A grid of panels, each `panel` inches wide and high. They are in `figure.axes`, row by row."""
    figure = Figure(figsize=(columns * panel[0], rows * panel[1]), layout="constrained")
    figure.subplots(rows, columns, sharex=sharing.get("sharex", False), sharey=sharing.get("sharey", False))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def fixed_figure(
    rows: int, columns: int, panel: tuple[float, float], gap: float = 0.95, header: float = 0.4
) -> Figure:
    """As `new_figure`, but with room for labels set aside in inches, since measuring them is slow.

    `panel` is the size of the axes alone. There is `gap` between columns, and a colour bar fits at the right.
    """
    left, right, below, between_rows = 0.9, 1.15, 0.6, 1.0
    width = left + columns * panel[0] + (columns - 1) * gap + right
    height = below + rows * panel[1] + (rows - 1) * between_rows + header
    margins = {
        "left": left / width,
        "right": 1 - right / width,
        "bottom": below / height,
        "top": 1 - header / height,
    }
    figure = Figure(figsize=(width, height))
    figure.subplots(
        rows, columns, gridspec_kw=margins | {"wspace": gap / panel[0], "hspace": between_rows / panel[1]}
    )
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def add_colour_bar(figure: Figure, drawn: AxesImage, beside: Axes, label: str) -> None:
    """In a `fixed_figure`, at the right of a panel."""
    box, inch = beside.get_position(original=True), 1 / figure.get_figwidth()
    figure.colorbar(
        drawn, figure.add_axes((box.x1 + 0.12 * inch, box.y0, 0.14 * inch, box.height)), label=label
    )


def png_of(figure: Figure, dpi: int = 150) -> bytes:
    """Not cropped, since that would draw it twice."""
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def save_figure(figure: Figure, stem: str | Path) -> None:
    """Write `stem` as PNG and as PDF, with no date in it, so that the same figure gives the same bytes."""
    dpi = matplotlib.rcParams["savefig.dpi"]
    figure.savefig(f"{stem}.png", dpi=150 if dpi == "figure" else dpi, bbox_inches="tight")
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
