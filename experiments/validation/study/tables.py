"""The study's tables, from whichever runs are done."""

import collections
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from experiments.common import select, with_error
from experiments.validation.study import scores
from experiments.validation.study.cases import POPULATION, REFERENCE
from experiments.validation.study.scores import QUANTITIES, at_best_reading, rmse, split
from margpl.simulation.population.study import HELD_OUT, KINDS
from margpl.sweeps.table import Row, rms_and_error

VOLUMES_ML = {"under 5": (0, 5), "5 to 30": (5, 30), "over 30": (30, math.inf)}
ALL, HOT, COLD = "all", "hot", "cold"


def groups_of(runs: Sequence[Row]) -> Iterator[tuple[Row, list[Row]]]:
    everyone = select(runs, group=POPULATION)
    hot = [run for run in everyone if scores.is_hot(run)]
    groups = {ALL: everyone, HOT: hot} | {kind: select(everyone, kind=kind) for kind in KINDS}
    groups["hot, kinds for tuning"] = [run for run in hot if run["kind"] not in HELD_OUT]
    groups["hot, kinds held out"] = [run for run in hot if run["kind"] in HELD_OUT]
    for name, (low, high) in VOLUMES_ML.items():
        groups[f"hot, {name} mL"] = [run for run in hot if low <= run["true_volume"] < high]
    groups |= {f"hot, {name}": own for name, own in sorted(split(hot, lambda run: run["scanner"]).items())}
    groups[REFERENCE] = select(runs, group=REFERENCE)
    return (({"group": name}, members) for name, members in groups.items() if members)


def error_rows(runs: Sequence[Row]) -> list[Row]:
    """The penalized rivals are run on too few studies to be split further than into hot and cold."""
    rows = []
    for label, members in groups_of(runs):
        by_method = split(members, lambda run: run["method"])
        for method, own in by_method.items():
            if label["group"] in (HOT, COLD) or (label["group"] != ALL and own[0]["part"] != "penalized"):
                rows.append(label | {"method": method} | _errors(own) | _ratios(own, by_method))
    return rows


def _errors(runs: Sequence[Row]) -> Row:
    row: Row = {"runs": len({scores.study_of(run) for run in runs}), "setting": runs[0].get("setting")}
    for quantity in QUANTITIES:
        best = at_best_reading(runs, quantity)
        errors = scores.errors(best, quantity)
        row |= with_error(f"{quantity}_rmse", rms_and_error(errors))
        row |= {f"{quantity}_bias": errors.mean(), f"{quantity}_reading": best[0].get("reading")}
    solves = [run["converged"] for run in runs if "converged" in run]
    return row | {"image_rmse": rmse(runs, "image"), "share_converged": np.mean(solves) if solves else None}


def _ratios(runs: Sequence[Row], by_method: dict[str, list[Row]]) -> Row:
    row: Row = {}
    for quantity in QUANTITIES:
        best = at_best_reading(runs, quantity)
        row[f"{quantity}_over_physicist"] = scores.rmse_ratio(best, by_method.get("physicist", []), quantity)[
            0
        ]
        refined_over = scores.rmse_ratio(by_method.get("refined", []), best, quantity)
        row |= with_error(f"refined_{quantity}_over_this", refined_over)
    return row


def tuning_rows(runs: Sequence[Row]) -> list[Row]:
    """Each method's chosen setting has the least product of the RMS errors of mean and total."""
    rows = []
    for method, own in split(runs, lambda run: run["method"]).items():
        tried = [_errors(each) for each in split(own, lambda run: run["setting"]).values()]
        best = min(tried, key=lambda row: row["mean_rmse"] * row["total_rmse"])
        rows += [{"method": method, "chosen": row is best} | row for row in tried]
    return rows


def interval_rows(refined: Sequence[Row]) -> list[Row]:
    rows = []
    for label, members in groups_of(refined):
        withheld = np.mean([scores.withheld_because(run) is not None for run in members])
        row = label | {"runs": len(members), "share_withheld": withheld}
        for quantity in (*QUANTITIES, "volume"):
            if quantity in QUANTITIES or any("volume_low" in run for run in members):
                row |= scores.interval_scores(members, quantity)
        rows.append(row)
    return rows


def withheld_rows(refined: Sequence[Row]) -> list[Row]:
    """Reasons that differ only in their numbers are counted together."""
    reasons = [reason for run in refined if (reason := scores.withheld_because(run))]
    counts = collections.Counter(re.sub(r"[-+]?\d+(\.\d+)?", "N", reason) for reason in reasons)
    counted = [("any", len(reasons)), *counts.most_common()]
    return [{"reason": reason, "runs": count, "share": count / len(refined)} for reason, count in counted]
