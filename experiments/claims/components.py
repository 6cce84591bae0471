"""Claim 7: error against cost for principal-component averaging, measured against the closed form."""

import functools
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from matplotlib import colormaps

import margpl as mp
from experiments.common import Run, curve, select, with_error
from margpl.plots.style import new_figure
from margpl.simulation.experiment import simulate_boundary
from margpl.sweeps.table import mean_and_error

NODES = (16, 64, 256, 1024, 4096)
COMPONENTS = (2, 4, 8, 12)
PAPER_COMPONENTS, PAPER_STEPS = 4, (2, 3, 5, 8)

Average = Callable[[jax.Array, mp.Boundary], mp.Weights]


def averages(grid: mp.Grid, quick: bool) -> Iterator[tuple[str, int, Average]]:
    def principal(_: jax.Array, boundary: mp.Boundary, **settings: int) -> mp.Weights:
        return mp.paper.principal_component_weights(boundary, grid, **settings)[0]

    def random(key: jax.Array, boundary: mp.Boundary, samples: int) -> mp.Weights:
        return mp.paper.monte_carlo_weights(key, boundary, grid, samples=samples)

    def paper(_: jax.Array, boundary: mp.Boundary, steps: int) -> mp.Weights:
        return mp.paper.pixel_domain_weights(
            mp.paper.radial_posterior(boundary), grid, components=PAPER_COMPONENTS, steps=steps
        )

    few = slice(1 if quick else None)
    for nodes in NODES[few]:
        for count in COMPONENTS[few]:
            yield f"{count} components", nodes, functools.partial(principal, components=count, nodes=nodes)
        yield "Monte Carlo", nodes, functools.partial(random, samples=nodes)
    for steps in PAPER_STEPS[few]:
        yield (
            "pixel domain, 4 components, ±√3",
            steps**PAPER_COMPONENTS,
            functools.partial(paper, steps=steps),
        )
    yield "closed form", 0, lambda _, boundary: mp.average_weights(boundary, grid)


def main(run: Run) -> None:
    scene, grid, keys = run.scene, run.scene.projector.grid, run.keys(12)
    conditions = mp.Conditions(0.0, boundary_sd=0.5, registration_sd=2.0)
    boundaries = [simulate_boundary(key, scene, conditions) for key in keys]
    exact = [mp.average_weights(boundary, grid).values for boundary in boundaries]
    shares = {
        f"{count} components": float(boundaries[0].principal_components(count)[1]) for count in COMPONENTS
    }
    rows = []
    for name, maps, average in averages(grid, run.quick):
        compiled = jax.jit(average).lower(keys[0], boundaries[0]).compile()
        errors, milliseconds = [], []
        for key, boundary, reference in zip(
            jax.random.split(keys[0], len(keys)), boundaries, exact, strict=True
        ):
            began = time.perf_counter()
            found = np.asarray(compiled(key, boundary).values)
            milliseconds.append(1000 * (time.perf_counter() - began))
            errors.append(np.abs(found - reference).max())
        row = {"average": name, "weight_maps": maps, "variance_kept": shares.get(name)}
        rows.append(
            row
            | with_error("largest_error", mean_and_error(np.array(errors)))
            | {"ms": np.median(milliseconds)}
        )
    run.table("components", rows)


def draw(run: Run) -> None:
    rows, figure = run.rows("components"), new_figure(1, 2, (4.4, 4.0), sharey=True)
    *sampled, closed_form = rows
    shares = {row["average"]: row["variance_kept"] for row in rows if row["variance_kept"]}
    names = list(dict.fromkeys(row["average"] for row in sampled))
    for axes, cost, label in zip(
        figure.axes, ("weight_maps", "ms"), ("weight maps averaged", "time (ms)"), strict=True
    ):
        for name in names:
            style = {"color": colormaps["cividis"](0.9 - shares[name] ** 3 * 0.9)} if name in shares else {}
            style = style or {"color": "#882255" if "pixel" in name else "#44AA99", "linestyle": "dashed"}
            kept = f" ({shares[name]:.0%} of the variance)" if name in shares else ""
            curve(axes, select(rows, average=name), cost, "largest_error", label=name + kept, **style)
        axes.set(xscale="log", yscale="log", xlabel=label)
    figure.axes[0].set_ylabel("largest error in a weight")
    figure.axes[1].axvline(closed_form["ms"], color="0.6", label="time of the closed form")
    figure.legend(
        *figure.axes[1].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
        fontsize="small",
    )
    run.figure("components", figure)
