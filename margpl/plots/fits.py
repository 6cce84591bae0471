"""How a solver settled, and how well its image fits the counts."""

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter
from numpy.typing import ArrayLike

from margpl.plots.style import add_colour_bar, fixed_figure


def convergence_figure(
    passes: Float[np.ndarray, " step"],
    changes: Float[np.ndarray, " step"],
    errors: Float[np.ndarray, " step"],
) -> Figure:
    figure = fixed_figure(1, 1, (6.0, 2.6), header=0.15)
    (axes,) = figure.axes
    for values, style, label in [
        (changes, ".-", "change since the step before"),
        (errors, "s", "estimated error left"),
    ]:
        axes.plot(
            passes, np.where(np.isfinite(values) & (values > 0), 100 * values, np.nan), style, label=label
        )
    shown = np.array([100 * value for value in (*changes, *errors) if 0 < value < np.inf])
    axes.set_ylim(shown.min(initial=0.1) / 2, shown.max(initial=1) * 2)
    axes.set(xlabel="passes over the data", ylabel="% of the activity", yscale="log")
    axes.yaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())  # Typesetting maths is slow.
    axes.legend(frameon=False)
    return figure


def projections_figure(measured: ArrayLike, predicted: ArrayLike) -> Figure:
    """The sinograms of the row or plane with most counts, their residuals, and each view's total."""
    measured, predicted = (np.atleast_3d(np.asarray(counts)) for counts in (measured, predicted))
    row = measured.sum(axis=(0, 1)).argmax()
    seen, expected = measured[..., row], predicted[..., row]
    figure = fixed_figure(1, 4, (2.0, 2.5), gap=1.6)
    first, second, third, totals = figure.axes
    for axes, title, values in [(first, f"measured, row {row}", seen), (second, "predicted", expected)]:
        drawn = axes.imshow(
            values, "magma", aspect="auto", vmin=0, vmax=expected.max(), interpolation="nearest"
        )
        axes.set(title=title, xlabel="bin", ylabel="view")
    add_colour_bar(figure, drawn, second, "counts")
    residuals = 2 * (
        np.sqrt(seen + 3 / 8) - np.sqrt(expected + 1 / 8)
    )  # Anscombe's: they stay fair at few counts.
    drawn = third.imshow(residuals, "RdBu_r", aspect="auto", vmin=-4, vmax=4, interpolation="nearest")
    third.set(title="residuals", xlabel="bin", ylabel="view")
    add_colour_bar(figure, drawn, third, "standard deviations")
    totals.plot(measured.sum(axis=(1, 2)), ".", color="0.3", label="measured")
    totals.plot(predicted.sum(axis=(1, 2)), color="#D55E00", label="predicted")
    totals.set(title="all rows", xlabel="view", ylabel="counts")
    totals.ticklabel_format(axis="y", scilimits=(-3, 4))
    totals.legend(frameon=False)
    return figure
