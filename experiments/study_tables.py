"""The study's tables and its figure, from whichever runs are done."""

import collections
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from experiments.cases import POPULATION, REFERENCE, Record
from experiments.common import Run, select, with_error
from experiments.study_rivals import DEFAULT, TRUE_IMAGE, Results
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.simulation.population.study import HELD_OUT, KINDS
from margpl.sweeps.table import Row, mean_and_error, rms_and_error

QUANTITIES = ("mean", "total")
VOLUMES_ML = ((1, 5), (5, 30), (30, 201))
HOT, COLD = "hot", "cold"


class Case(NamedTuple):
    group: str
    number: int
    truth: Record
    methods: Results

    @property
    def is_hot(self) -> bool:
        return self.truth["mean"] > self.truth["background"]

    def unit(self, quantity: str) -> float:
        """The truth for a hot region. For a cold one, what it would hold if it were background."""
        level = self.truth["mean" if self.is_hot else "background"]
        return level * (self.truth["volume_ml"] if quantity == "total" else 1)

    def error(self, method: str, quantity: str, setting: str = DEFAULT) -> float:
        record = self.methods[method][setting]
        if quantity == "image":
            return record["image_error"]
        return (record[quantity] - self.truth[quantity]) / self.unit(quantity)

    def limits(self, quantity: str) -> tuple[float, float] | None:
        low, high = (self.methods["refined"][DEFAULT][f"{quantity}_{end}"] for end in ("low", "high"))
        return None if low is None or high is None else (low, high)


def groups_of(cases: list[Case]) -> Iterator[tuple[str, list[Case]]]:
    everyone = [case for case in cases if case.group == POPULATION]
    hot = [case for case in everyone if case.is_hot]
    groups = {"all": everyone, HOT: hot, COLD: [case for case in everyone if not case.is_hot]}
    groups["hot, kinds for tuning"] = [case for case in hot if case.truth["kind"] not in HELD_OUT]
    groups["hot, kinds held out"] = [case for case in hot if case.truth["kind"] in HELD_OUT]
    for kind in (kind for kind in KINDS if kind != COLD):
        groups[kind] = [case for case in everyone if case.truth["kind"] == kind]
    for low, high in VOLUMES_ML:
        groups[f"hot, {low} to {min(high, 200)} mL"] = [c for c in hot if low <= c.truth["volume_ml"] < high]
    for scanner in sorted({case.truth["scanner"] for case in hot}):
        groups[f"hot, {scanner}"] = [case for case in hot if case.truth["scanner"] == scanner]
    groups[REFERENCE] = [case for case in cases if case.group == REFERENCE]
    return ((name, members) for name, members in groups.items() if members)


def _rms(cases: list[Case], method: str, quantity: str, setting: str = DEFAULT) -> tuple[float, float]:
    return rms_and_error(np.array([case.error(method, quantity, setting) for case in cases]))


def error_row(cases: list[Case], method: str) -> Row:
    """At the best setting, chosen with the truth for each quantity. Ratios are on the same studies."""
    row: Row = {"method": method, "runs": len(cases)}
    for quantity in (*QUANTITIES, "image"):
        best = min(cases[0].methods[method], key=lambda setting: _rms(cases, method, quantity, setting)[0])
        row |= with_error(f"{quantity}_rmse", _rms(cases, method, quantity, best))
        if quantity != "image":
            row[f"{quantity}_bias"] = np.mean([case.error(method, quantity, best) for case in cases])
        row[f"{quantity}_setting"] = best
        for other in ("physicist", "refined"):
            both = [case for case in cases if other in case.methods]
            ratio = _rms(both, method, quantity, best)[0] / _rms(both, other, quantity)[0] if both else None
            row[f"{quantity}_over_{other}"] = ratio
    solves = [each["converged"] for c in cases for each in c.methods[method].values() if "converged" in each]
    return row | {"share_converged": np.mean(solves) if solves else None}


def error_rows(cases: list[Case]) -> list[Row]:
    """Methods with settings are run on too few studies to be split further than into hot and cold."""
    rows = []
    for group, members in groups_of(cases):
        for method in dict.fromkeys(method for case in members for method in case.methods):
            own = [case for case in members if method in case.methods]
            if group in (HOT, COLD) or (group != "all" and DEFAULT in own[0].methods[method]):
                rows.append({"group": group, "held_out": group in HELD_OUT} | error_row(own, method))
    return rows


def interval_row(cases: list[Case]) -> Row:
    """A withheld interval is a miss. Every study is sound, so each is a false alarm too."""
    row: Row = {"runs": len(cases)}
    for quantity in QUANTITIES:
        given = [(case, *limits) for case in cases if (limits := case.limits(quantity))]
        held = sum(low <= case.truth[quantity] <= high for case, low, high in given)
        widths = [(high - low) / 2 / case.unit(quantity) for case, low, high in given]
        width, rmse = np.median(widths) if widths else np.nan, _rms(cases, "refined", quantity)[0]
        row |= with_error(f"{quantity}_coverage", mean_and_error(np.arange(len(cases)) < held))
        row |= {f"{quantity}_half_width": width, f"{quantity}_half_width_over_rmse": width / rmse}
    return row | {"false_alarms": np.mean([case.limits("mean") is None for case in cases])}


def withheld_rows(cases: list[Case]) -> list[Row]:
    notes = [case.methods["refined"][DEFAULT]["note"] for case in cases if case.limits("mean") is None]
    reasons = collections.Counter(re.sub(r"[-+]?\d+(\.\d+)?", "N", note or "") for note in notes)
    counted = [("any", len(notes)), *reasons.most_common()]
    return [{"reason": reason, "runs": count, "share": count / len(cases)} for reason, count in counted]


def draw(errors: list[Row], intervals: list[Row]) -> Figure:
    figure = new_figure(2, 3, (4.6, 4.2))
    colours = METHOD_COLOURS | {TRUE_IMAGE: METHOD_COLOURS["ideal"]}
    panels = [
        (HOT, "mean", "% of the truth"),
        (HOT, "total", "% of the truth"),
        (COLD, "mean", "% of background"),
    ]
    for axes, (group, quantity, unit) in zip(figure.axes, panels, strict=False):
        key = f"{quantity}_rmse"
        for row in sorted(select(errors, group=group), key=lambda row: -row[key]):
            label = f"{row['method']} ({row['runs']})"
            axes.barh(label, 100 * row[key], xerr=100 * row[f"{key}_se"], color=colours[row["method"]])
        axes.set(xlabel=f"RMS error ({unit})", title=f"The {quantity} of {group} regions (runs)")

    def by_kind(axes: object, rows: list[Row], key: str, **style: object) -> None:
        rows = [row for row in rows[::-1] if row["group"] in KINDS]
        names = [row["group"] + " *" * row["held_out"] for row in rows]
        values, spreads = (100 * np.array([row[name] for row in rows]) for name in (key, f"{key}_se"))
        axes.errorbar(values, names, xerr=spreads, **style)

    for axes, quantity in zip(figure.axes[3:], QUANTITIES, strict=False):
        for method in ("physicist", "gtm", "refined"):
            if rows := [row for row in select(errors, method=method) if row["group"] != COLD]:
                by_kind(axes, rows, f"{quantity}_rmse", fmt="o", color=colours[method], label=method)
        axes.set(xlabel="RMS error (%)", title=f"The {quantity}, by kind (* held out)", xlim=(0, None))
    figure.axes[3].legend()
    coverage = figure.axes[5]
    for quantity, marker in zip(QUANTITIES, "os", strict=True):
        by_kind(coverage, intervals, f"{quantity}_coverage", fmt=marker, label=quantity)
    coverage.axvline(95, color="0.8", zorder=0)
    coverage.set(
        xlabel="runs whose 95% interval holds (%)", title="Intervals of refined", visible=bool(intervals)
    )
    coverage.legend()
    return figure


def report(run: Run, cases: list[Case]) -> None:
    if not cases:
        return
    judged = [case for case in cases if "refined" in case.methods]
    errors = error_rows(cases)
    intervals = [
        {"group": group, "held_out": group in HELD_OUT} | interval_row(members)
        for group, members in groups_of(judged)
    ]
    run.table("study", errors)
    if judged:
        run.table("study_intervals", intervals)
        run.table("study_withheld", withheld_rows(judged))
    run.figure("study", draw(errors, intervals))
