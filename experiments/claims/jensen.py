"""Claim 6: the size and sign of the Jensen gap, and whether raising β makes up for it."""

import jax
import numpy as np

import margpl as mp
from experiments.common import Run, curve, select, with_error
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.simulation.metrics import Metrics, Truth, standard_metrics
from margpl.sweeps.table import mean_and_error, rms_and_error

SDS = (0.25, 1.0, 2.0)
BETAS = 2.0 ** np.arange(-9, 2)
FACTORS = (0.25, 0.5, 1, 2, 4)
SHADES = ("0.7", "0.4", "0.0")


def with_image(estimate: mp.Estimate, truth: Truth) -> Metrics:
    """The usual metrics, and the image in and beside the region as a share of its true mean."""
    hot = (truth.activity > truth.mean / 2).astype(float)
    near = jax.scipy.signal.convolve(hot, np.ones((7, 7)), mode="same") > 0.5
    return standard_metrics(estimate, truth) | {
        "image": near * estimate.reconstruction.image / truth.mean / near.sum() ** 0.5
    }


def main(run: Run) -> None:
    betas, margin = run.size(BETAS, BETAS[4:9]), len(FACTORS) // 2

    def simulate(key: jax.Array, scene: object, sd: float) -> list[Metrics]:
        return mp.experiment(
            key, scene, mp.Conditions(betas, boundary_sd=sd), ["averaged", "marginal"], with_image
        )

    batch = jax.jit(jax.vmap(simulate, (0, None, None)))
    rows = []
    for sd in run.size(SDS, SDS[1:2]):
        averaged, marginal = jax.device_get(batch(run.keys(16), run.scene, sd))
        for index in range(margin, len(betas) - margin):
            row = {"boundary_sd": sd, "beta": betas[index]}
            for name in ("jensen_gap", "effective_samples"):
                row |= with_error(name, mean_and_error(marginal[name][:, index]))
            for step, factor in enumerate(FACTORS, index - margin):
                difference = averaged["image"][:, step] - marginal["image"][:, index]
                row |= with_error(
                    f"difference_at_{factor:g}", rms_and_error(np.linalg.norm(difference, axis=(1, 2)))
                )
            for method, metrics in [("averaged", averaged), ("marginal", marginal)]:
                row |= with_error(f"{method}_bias", mean_and_error(metrics["uptake_error"][:, index]))
                row |= with_error(f"{method}_image_rmse", rms_and_error(metrics["image_error"][:, index]))
            rows.append(row | {"not_converged": int(np.sum(~marginal["converged"][:, index]))})
    run.table("jensen", rows)


def draw(run: Run) -> None:
    rows, figure = run.rows("jensen"), new_figure(2, 2, (4.2, 3.4))
    gap, samples, factors, bias = figure.axes
    for sd, shade in zip(SDS, SHADES, strict=True):
        curve(gap, select(rows, boundary_sd=sd), "beta", "jensen_gap", color=shade, label=f"{sd:g}")
        curve(samples, select(rows, boundary_sd=sd), "beta", "effective_samples", color=shade)
        for row in select(rows, boundary_sd=sd, beta=2.0**-3):
            points = [
                {"k": k} | with_error("y", (row[f"difference_at_{k:g}{e}"] for e in ("", "_se")))
                for k in FACTORS
            ]
            curve(factors, points, "k", "y", 100, color=shade)
    for method in ("averaged", "marginal"):
        curve(
            bias,
            select(rows, boundary_sd=1.0),
            "beta",
            f"{method}_bias",
            100,
            color=METHOD_COLOURS[method],
            label=method,
        )
    gap.set(xscale="log", yscale="log", xlabel="relative β", ylabel="β E[R] + ln E[exp(−βR)] (nats)")
    gap.legend(title="boundary error\n(emission pixels)", frameon=False)
    samples.set(xscale="log", yscale="log", xlabel="relative β", ylabel="effective samples, of 256")
    factors.set(
        xscale="log",
        xlabel="β of averaged / β of marginal (0.125)",
        ylabel="RMS difference near the region (%)",
    )
    factors.set_xticks(FACTORS, [f"{factor:g}" for factor in FACTORS])
    factors.minorticks_off()
    bias.set(xscale="log", xlabel="relative β", ylabel="uptake bias at 1 pixel of error (%)")
    bias.legend(frameon=False)
    run.figure("jensen", figure)
