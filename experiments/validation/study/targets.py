"""What the default method must achieve on the population, and whether it does."""

import math
from collections.abc import Iterator, Sequence

from experiments.common import select
from experiments.validation.study.cases import REFERENCE
from experiments.validation.study.scores import QUANTITIES
from experiments.validation.study.tables import ALL, COLD, HOT
from margpl.methods.table import METHODS
from margpl.simulation.population.study import KINDS
from margpl.sweeps.table import Row

COVERAGE, LEAST_COVERAGE_OF_A_KIND = (0.92, 0.98), 0.85
MOST_HALF_WIDTH_OVER_RMSE, MOST_REFERENCE_HALF_WIDTH = 2.5, 0.10
MOST_OVER_BEST_RIVAL, MOST_OVER_PHYSICIST = {"mean": 0.5, "total": 0.75}, 1.25
MOST_FALSE_ALARMS = 0.02


def _worst(figure: str, rows: Sequence[Row], column: str, low: float, high: float) -> Iterator[Row]:
    """The row that is furthest out of bounds, or nearest to them. One with no value is the worst."""

    def excess(row: Row) -> float:
        return math.inf if math.isnan(row[column]) else max(low - row[column], row[column] - high)

    if rows:
        row = max(rows, key=excess)
        found = {"group": row["group"], "against": row.get("method"), "runs": row["runs"]}
        bounds = {"value": row[column], "at_least": low, "at_most": high, "met": excess(row) <= 0}
        yield {"figure": figure} | found | bounds


def target_rows(errors: Sequence[Row], intervals: Sequence[Row]) -> Iterator[Row]:
    everyone, reference = select(intervals, group=ALL), select(intervals, group=REFERENCE)
    kinds = [row for row in intervals if row["group"] in KINDS]
    rivals = [row for row in select(errors, group=HOT) if row["method"] in METHODS.keys() - {"refined"}]
    hot_kinds = {row["group"] for row in kinds} - {COLD}
    physicist = [row for row in select(errors, method="physicist") if row["group"] in hot_kinds]
    for q in QUANTITIES:
        coverage, width, ratio = f"{q}_coverage", f"{q}_half_width", f"refined_{q}_over_this"
        yield from _worst(f"{q}: coverage", everyone, coverage, *COVERAGE)
        yield from _worst(f"{q}: coverage of a kind", kinds, coverage, LEAST_COVERAGE_OF_A_KIND, math.inf)
        for figure, rows, column, most in [
            ("half-width over RMS error", everyone, f"{width}_over_rmse", MOST_HALF_WIDTH_OVER_RMSE),
            ("half-width", reference, width, MOST_REFERENCE_HALF_WIDTH),
            ("RMS error over the best rival's", rivals, ratio, MOST_OVER_BEST_RIVAL[q]),
            ("RMS error of a kind over the physicist's", physicist, ratio, MOST_OVER_PHYSICIST),
        ]:
            yield from _worst(f"{q}: {figure}", rows, column, -math.inf, most)
    yield from _worst("share withheld", everyone, "share_withheld", -math.inf, MOST_FALSE_ALARMS)
