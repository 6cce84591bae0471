"""`refined` and its rivals on the population of simulated patients. It can resume, one part at a time."""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.progress import track

import margpl as mp
from experiments.common import Run, select
from experiments.validation.study import corrections, figure, penalized, refined, scores, tables, targets
from experiments.validation.study.cases import draw_case, truth_of
from experiments.validation.study.parts import PARTS
from margpl.sweeps import checkpoint
from margpl.sweeps.table import Row

QUICK_STUDIES = 1
DIGITS = 6


def cache_of(run: Run) -> Path:
    return run.cache or run.out / "unfinished"


def checkpoint_of(run: Run) -> checkpoint.Checkpoint:
    return checkpoint.Checkpoint.open(cache_of(run) / f"study-{run.seed}", {"seed": run.seed})


def studies_of(run: Run, part: str) -> dict[checkpoint.Run, str]:
    """Each one's group."""
    code = PARTS[part].code()
    return {
        checkpoint.Run(f"{part} {group} {code}", number): group
        for group, count in PARTS[part].studies.items()
        for number in range(run.size(count, QUICK_STUDIES))
    }


def finished_rows(run: Run, part: str) -> list[Row]:
    """Of the studies that this code has done. A value that is missing or not finite is left out."""
    studies = studies_of(run, part)
    done = checkpoint_of(run).load(studies)
    print(f"{part}: {len(done)} of {len(studies)} studies are done.")
    return [
        {name: value for name, value in row.items() if value is not None}
        for study in studies
        if study in done
        for row in json.loads(str(done[study]["rows"]), parse_constant=lambda _: None)
    ]


def estimator_of(run: Run, part: str) -> Callable[[mp.SimulatedStudy], list[Row]]:
    if part == "tuning":
        return functools.partial(penalized.penalized, settings=penalized.SETTINGS_TRIED)
    if part == "penalized":
        tried = finished_rows(run, "tuning")
        if len(set(map(scores.study_of, tried))) < len(studies_of(run, "tuning")):
            sys.exit("The penalized rivals have no settings yet. Run the part 'tuning' first.")
        settings = {row["method"]: [row["setting"]] for row in select(tables.tuning_rows(tried), chosen=True)}
        return functools.partial(penalized.penalized, settings=settings)
    return {"corrections": corrections.corrections, "refined": refined.refined}[part]


def run_part(run: Run, part: str) -> None:
    """Run this process's share of the studies, but for those that the same code has done already."""
    estimates, studies, (index, processes) = estimator_of(run, part), studies_of(run, part), run.share

    def compute(missing: set[checkpoint.Run]) -> Iterator[checkpoint.Records]:
        for each in track(sorted(missing), part):
            study, began = draw_case(run.seed, studies[each], each.number), time.process_time()
            rows = estimates(study)
            labels = {"seed": run.seed, "part": part, "group": studies[each], "number": each.number}
            common = labels | {"cpu_seconds": round(time.process_time() - began, 2)} | truth_of(study)
            yield {each: {"rows": json.dumps([common | row for row in rows], default=float)}}

    checkpoint.resume(list(studies)[index - 1 :: processes], compute, checkpoint_of(run))


def report(run: Run) -> None:
    runs = [row for part in PARTS for row in finished_rows(run, part)]
    if not runs:
        sys.exit(f"This code has done no study of seed {run.seed}.")
    run.table("study_runs", runs, DIGITS)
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


def draw(run: Run) -> None:
    if run.has_table("study"):
        intervals = run.rows("study_intervals") if run.has_table("study_intervals") else []
        run.figure("study", figure.draw(run.rows("study"), intervals))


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
