"""Errors and coverage over runs. A run is a row of study_runs.csv: one estimate, with its study's truth."""

import collections
import math
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from experiments.common import with_error
from margpl.sweeps.table import Row, mean_and_error, rms_and_error

QUANTITIES = ("mean", "total")


def split[Name: Hashable](runs: Iterable[Row], name_of: Callable[[Row], Name]) -> dict[Name, list[Row]]:
    groups = collections.defaultdict(list)
    for run in runs:
        groups[name_of(run)].append(run)
    return dict(groups)


def study_of(run: Row) -> tuple[str, int]:
    return run["group"], run["number"]


def is_hot(run: Row) -> bool:
    return run["true_mean"] > run["background"]


def unit(run: Row, quantity: str) -> float:
    """The truth. But for a cold region's uptake, what it would be if the region were background."""
    in_background = quantity != "volume" and not is_hot(run)
    return run[f"true_{quantity}"] * (run["background"] / run["true_mean"] if in_background else 1)


def errors(runs: Sequence[Row], quantity: str) -> np.ndarray:
    """An estimate that is not finite is missing from its row, and counts as 0."""
    if quantity == "image":
        return np.array([run.get("image_error", 1.0) for run in runs])
    return np.array([(run.get(quantity, 0) - run[f"true_{quantity}"]) / unit(run, quantity) for run in runs])


def rmse(runs: Sequence[Row], quantity: str) -> float:
    return rms_and_error(errors(runs, quantity))[0]


def at_best_reading(runs: Sequence[Row], quantity: str) -> list[Row]:
    """One method's runs, read in the way that errs least. The truth chooses, which favours the rivals."""
    return min(split(runs, lambda run: run.get("reading")).values(), key=lambda own: rmse(own, quantity))


def rmse_ratio(runs: Sequence[Row], others: Sequence[Row], quantity: str) -> tuple[float, float]:
    """On the studies that both have, with its standard error by the delta method."""
    other_of = {study_of(run): run for run in others}
    shared = [run for run in runs if study_of(run) in other_of]
    if not shared:
        return math.nan, math.nan
    top, bottom = (errors(each, quantity) ** 2 for each in (shared, [other_of[study_of(r)] for r in shared]))
    ratio = math.sqrt(top.mean() / bottom.mean())
    return ratio, ratio / 2 * mean_and_error(top / top.mean() - bottom / bottom.mean())[1]


def withheld_because(run: Row) -> str | None:
    has_limits = all(f"{quantity}_{end}" in run for quantity in QUANTITIES for end in ("low", "high"))
    return run.get("withheld") or (None if has_limits else "The limits are not finite.")


def interval_scores(runs: Sequence[Row], quantity: str) -> Row:
    """A withheld interval is a miss, and has no width."""
    low, high, truth = f"{quantity}_low", f"{quantity}_high", f"true_{quantity}"
    given = [run for run in runs if not withheld_because(run) and low in run and high in run]
    held = sum(run[low] <= run[truth] <= run[high] for run in given)
    widths = [(run[high] - run[low]) / 2 / unit(run, quantity) for run in given]
    width = float(np.median(widths)) if widths else math.nan
    return with_error(f"{quantity}_coverage", mean_and_error(np.arange(len(runs)) < held)) | {
        f"{quantity}_half_width": width,
        f"{quantity}_half_width_over_rmse": width / rmse(runs, quantity),
    }
