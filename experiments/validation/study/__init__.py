"""`refined` and its rivals on the population of simulated patients. It can resume, one part at a time."""

import functools
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.progress import track

import margpl as mp
from experiments.common import Run, select
from experiments.validation.study import (
    cache,
    corrections,
    figure,
    penalized,
    refined,
    scores,
    tables,
    targets,
)
from experiments.validation.study.cases import DEVELOPMENT, POPULATION, REFERENCE, draw_case, truth_of
from margpl.sweeps.table import Row

QUICK_STUDIES = 1


class Part(NamedTuple):
    """How many studies of each group, and patterns for the files whose code decides the numbers."""

    studies: dict[str, int]
    sources: tuple[str, ...]


EVERY_STUDY = {POPULATION: 600, REFERENCE: 40}
PATIENTS = ("experiments/validation/study/cases.py", "margpl/simulation/population/*.py")
# The rivals also use the projectors and solvers. If what those compute changes, delete the rivals' runs.
RIVALS = (*PATIENTS, "margpl/rivals/*.py", "margpl/methods/registering.py")
PENALIZED = (*RIVALS, "experiments/validation/study/penalized.py")
PARTS = {
    "corrections": Part(
        EVERY_STUDY,
        (*RIVALS, "experiments/validation/study/corrections.py", "margpl/methods/partial_volume.py"),
    ),
    "tuning": Part({DEVELOPMENT: 10}, PENALIZED),
    "penalized": Part({POPULATION: 75}, PENALIZED),
    "refined": Part(EVERY_STUDY, (*PATIENTS, "experiments/validation/study/refined.py", "margpl/**/*.py")),
}


def keys_of(run: Run, part: str) -> list[cache.Key]:
    return [
        cache.Key(run.seed, part, group, number)
        for group, count in PARTS[part].studies.items()
        for number in range(run.size(count, QUICK_STUDIES))
    ]


def cache_of(run: Run) -> Path:
    return run.cache or run.out / "unfinished"


def estimator_of(
    run: Run, part: str, done: dict[cache.Key, list[Row]]
) -> Callable[[mp.SimulatedStudy], list[Row]]:
    if part == "tuning":
        return functools.partial(penalized.penalized, settings=penalized.SETTINGS_TRIED)
    if part == "penalized":
        if any(key not in done for key in keys_of(run, "tuning")):
            sys.exit("The penalized rivals have no settings yet. Run the part 'tuning' first.")
        tuning = tables.tuning_rows([row for key in keys_of(run, "tuning") for row in done[key]])
        settings = {row["method"]: [row["setting"]] for row in select(tuning, chosen=True)}
        return functools.partial(penalized.penalized, settings=settings)
    return {"corrections": corrections.corrections, "refined": refined.refined}[part]


def run_part(run: Run, part: str) -> None:
    """Run this process's share of the studies, but for those that the same code has done already."""
    code, done = cache.fingerprint(PARTS[part].sources), cache.load(cache_of(run), run.out, run.seed)
    estimates, (index, processes) = estimator_of(run, part, done), run.share
    own = keys_of(run, part)[index - 1 :: processes]
    for key in track([key for key in own if key not in done or done[key][0]["code"] != code], part):
        study, began = draw_case(key.seed, key.group, key.number), time.process_time()
        rows = estimates(study)
        common = {"code": code, "cpu_seconds": round(time.process_time() - began, 2)} | truth_of(study)
        cache.save(cache_of(run), key, [common | row for row in rows])


def finished_runs(run: Run) -> list[Row]:
    """Says what is missing or out of date, and refuses parts that were run on different patients."""
    done, runs = cache.load(cache_of(run), run.out, run.seed), []
    for part in PARTS:
        keys, code = keys_of(run, part), cache.fingerprint(PARTS[part].sources)
        own = [done[key] for key in keys if key in done]
        outdated = sum(rows[0]["code"] != code for rows in own)
        print(f"{part}: {len(own)} of {len(keys)} studies are done, {outdated} by code that has changed.")
        runs += [row for rows in own for row in rows]
    for (group, number), same in scores.split(runs, scores.study_of).items():
        if not all(math.isclose(row["true_total"], same[0]["true_total"], rel_tol=1e-3) for row in same):
            sys.exit(f"The parts differ on the truth of {group} study {number}. Run the outdated ones again.")
    return runs


def report(run: Run) -> None:
    runs = finished_runs(run)
    if not runs:
        sys.exit(f"No study of seed {run.seed} is done.")
    cache.write_table(run.out, runs)
    judged = select(runs, method="refined")
    errors, intervals = tables.error_rows(runs), tables.interval_rows(judged)
    for name, rows in {
        "study": errors,
        "study_tuning": tables.tuning_rows(select(runs, part="tuning")),
        "study_intervals": intervals,
        "study_withheld": judged and tables.withheld_rows(judged),
        "study_targets": judged and list(targets.target_rows(errors, intervals)),
    }.items():
        if rows:
            run.table(name, rows)
    if errors:
        run.figure("study", figure.draw(errors, intervals))


def main(run: Run) -> None:
    if unknown := set(run.parts) - {*PARTS, "report"}:
        sys.exit(f"The study has no part {', '.join(unknown)}. Its parts are {', '.join(PARTS)} and report.")
    index, processes = run.share
    if not 1 <= index <= processes:
        sys.exit(f"There is no process {index} of {processes}.")
    for part in (part for part in PARTS if part in (run.parts or PARTS)):
        run_part(run, part)
    if "report" in run.parts or not run.parts:
        report(run)
