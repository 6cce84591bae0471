"""`refined` against the rivals on unseen 3D phantoms, and whether its intervals hold. It can resume."""

import concurrent.futures
import hashlib
import json
import multiprocessing
import os
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from rich.progress import track

import margpl as mp
from experiments.cases import local_metrics, random_case
from experiments.common import Run, with_error
from margpl.io.outputs import staged, write_json
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.sweeps.table import Row, mean_and_error, rms_and_error

CASES, COMPARED, OVERCONFIDENT = 400, 48, 100
# Relative β in steps of about 3, as ranges of powers of ten.
POWERS = {
    "ideal": (-3, 0.5),
    "plugin": (-3, 1),
    "averaged": (-3.5, -1),
    "matched": (-2.5, 0),
    "blurred": (-3.5, -1),
    "bowsher": (-3.5, -0.5),
    "bowsher-asymmetric": (-3.5, -0.5),
    "rdp": (-4, -1.5),
    "pls": (-3, -0.5),
}
BETAS = {method: 10 ** np.arange(low, high + 0.1, 0.5) for method, (low, high) in POWERS.items()}
EM_ITERATIONS = (1, 2, 4, 8, 16, 32)
KEPT = ("uptake_error", "image_error", "converged", "coverage", "half_width", "anatomy_disagrees")


def run_case(seed: int, number: int, part: str, path: Path) -> None:
    """Run `refined` or the others on one phantom. Save {"trial/method": {metric: value at each setting}}."""
    case = random_case(seed, number)
    scene, results = case.scene(), {}

    def record(trial: str, conditions: mp.Conditions, methods: list) -> None:
        measured = jax.device_get(mp.experiment(case.key, scene, conditions, methods, local_metrics))
        for method, metrics in zip(methods, measured, strict=True):
            entry = results.setdefault(f"{trial}/{getattr(method, 'method', method)}", {})
            for name in filter(metrics.__contains__, KEPT):
                entry.setdefault(name, []).extend(metrics[name].tolist())

    if part == "refined":
        conditions = case.conditions(np.random.default_rng([seed, number, 1]).uniform(0, 1.5))
        record("told", conditions, ["refined"])
        if number < OVERCONFIDENT:
            record("twice", conditions._replace(overconfidence=2.0), ["refined"])
        if number < COMPARED:
            record("one voxel", case.conditions(1.0), ["refined"])
            record("no error", case.conditions(0.0), ["refined"])
    else:
        for method, betas in BETAS.items():
            trial, size = ("no error", 0.0) if method == "ideal" else ("one voxel", 1.0)
            record(trial, case.conditions(size, betas), [method])
        stopped = [mp.Variant(method, iterations=n) for method in ("osem", "kernel") for n in EM_ITERATIONS]
        record("one voxel", case.conditions(1.0), stopped)
    with staged(path.parent, [path.name], overwrite=True) as scratch:
        write_json(scratch / path.name, results)


def take_a_core(cores: multiprocessing.Queue) -> None:
    """Images this small gain nothing from a second core, so each worker keeps to one."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[cores.get()]])


def results_of(run: Run) -> list[dict]:
    sources = [
        *sorted(Path(mp.__file__).parent.rglob("*.py")),
        Path(__file__),
        Path(__file__).with_name("cases.py"),
    ]
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    folder = run.out / "unfinished" / f"study-{run.seed}-{code}"
    folder.mkdir(parents=True, exist_ok=True)
    numbers = range(run.size(CASES, 4))
    parts = [(n, "refined") for n in numbers] + [(n, "others") for n in numbers[:COMPARED]]
    paths = {(number, part): folder / f"{number}-{part}.json" for number, part in parts}
    workers = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2, 8)
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in range(workers):
        cores.put(core)
    with concurrent.futures.ProcessPoolExecutor(workers, context, take_a_core, (cores,)) as pool:
        jobs = [
            pool.submit(run_case, run.seed, *job, path) for job, path in paths.items() if not path.exists()
        ]
        try:
            for job in track(jobs, "Phantoms"):
                job.result()
        finally:
            pool.shutdown(cancel_futures=True)
    results: list[dict] = [{} for _ in numbers]
    for (number, _), path in paths.items():
        results[number] |= json.loads(path.read_bytes())
    return results


def column(results: list[dict], entry: str, metric: str) -> np.ndarray:
    """[case, setting], over the first cases: those that have this entry."""
    return np.array([result[entry][metric] for result in results if entry in result], float)


def comparison_rows(results: list[dict], hot: np.ndarray) -> list[Row]:
    """Each method at its best setting, chosen with the truth, apart for each metric and for hot and cold."""
    rows = []
    for entry in (entry for entry in results[0] if entry.startswith(("one voxel", "no error"))):
        trial, method = entry.split("/")
        groups = {"hot": hot[: len(column(results, entry, "converged"))]}
        groups |= {"cold": ~groups["hot"], "all": groups["hot"] | True}
        by_group = {group: {"trial": trial, "method": method, "regions": group} for group in groups}
        for metric, name in [("uptake_error", "rmse"), ("image_error", "image_rmse")]:
            errors = column(results, entry, metric)
            settings = BETAS.get(method, ["auto"] if method == "refined" else EM_ITERATIONS)
            best = {group: np.mean(errors[groups[group]] ** 2, axis=0).argmin() for group in ("hot", "cold")}
            chosen = np.where(groups["hot"], errors[:, best["hot"]], errors[:, best["cold"]])
            for group, members in groups.items():
                by_group[group] |= with_error(name, rms_and_error(chosen[members]))
                by_group[group][f"{name}_setting"] = settings[best[group]] if group in best else None
        if method not in ("osem", "kernel"):
            by_group["all"]["share_not_converged"] = 1 - column(results, entry, "converged").mean()
        rows += by_group.values()
    return rows


def interval_rows(results: list[dict], groups: dict[str, np.ndarray]) -> list[Row]:
    rows = []
    for trial, group in [*(("told", group) for group in groups), ("twice", "all")]:
        metrics = {name: column(results, f"{trial}/refined", name)[:, 0] for name in KEPT}
        members = groups[group][: len(metrics["coverage"])]
        if members.any():
            own = {name: values[members] for name, values in metrics.items()}
            rmse = rms_and_error(own["uptake_error"])
            rows.append(
                {
                    "errors": "as told" if trial == "told" else "twice as told",
                    "group": group,
                    "runs": members.sum(),
                }
                | with_error("coverage", mean_and_error(own["coverage"]))
                | with_error("rmse", rmse)
                | {
                    "bias": own["uptake_error"].mean(),
                    "half_width_over_rmse": rms_and_error(own["half_width"])[0] / rmse[0],
                }
                | {
                    "share_disagreeing": own["anatomy_disagrees"].mean(),
                    "not_converged": np.sum(own["converged"] == 0),
                }
            )
    return rows


def draw(comparison: list[Row], intervals: list[Row]) -> Figure:
    figure = new_figure(2, 2, (5.0, 3.8))
    panels = [
        ("hot", "rmse", "RMS uptake error"),
        ("cold", "rmse", "RMS uptake error"),
        ("all", "image_rmse", "image RMSE near the region"),
    ]
    for axes, (group, metric, label) in zip(figure.axes, panels, strict=False):
        rows = [row for row in comparison if (row["trial"], row["regions"]) == ("one voxel", group)]
        rows.sort(key=lambda row: -row[metric])
        names, values, errors = ([row[key] for row in rows] for key in ("method", metric, f"{metric}_se"))
        axes.barh(
            names,
            100 * np.array(values),
            xerr=100 * np.array(errors),
            color=[METHOD_COLOURS[n] for n in names],
        )
        axes.set(xlabel=f"{label} (%)", title=f"{group.capitalize()} regions, one voxel of error")
    axes, rows = figure.axes[3], intervals[::-1]
    names = [row["group"] if row["errors"] == "as told" else "errors twice as told" for row in rows]
    values, errors = (100 * np.array([row[key] for row in rows]) for key in ("coverage", "coverage_se"))
    axes.axvline(95, color="0.8")
    axes.errorbar(values, names, xerr=errors, fmt="o", color=METHOD_COLOURS["refined"])
    axes.set(xlabel="runs whose 95% interval holds the truth (%)", title="Intervals of refined")
    return figure


def main(run: Run) -> None:
    results = results_of(run)
    cases = [random_case(run.seed, number) for number in range(len(results))]
    hot, volume, counts, shape = np.transpose(
        [(c.lesion.contrast > 1, c.volume_ml, c.counts, c.error_kind == "shape") for c in cases]
    )
    groups = {
        "all": hot >= 0,
        "hot": hot == 1,
        "cold": hot == 0,
        "shape error": shape == 1,
        "registration error": shape == 0,
    }
    groups |= {
        f"{low} to {high} mL": (volume >= low) & (volume < high)
        for low, high in [(4, 12), (12, 35), (35, 100)]
    }
    groups |= {
        f"{low} to {high} M counts": (counts >= low * 1e6) & (counts < high * 1e6)
        for low, high in [(0.3, 1), (1, 3), (3, 10)]
    }
    comparison, intervals = comparison_rows(results, groups["hot"]), interval_rows(results, groups)
    run.table("study", comparison)
    run.table("study_intervals", intervals)
    run.figure("study", draw(comparison, intervals))
