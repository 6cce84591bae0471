"""`refined` and its rivals on the population of simulated patients. It can resume.

Each study and part has a file, in a folder named for the code that decides its numbers.
"""

import ast
import concurrent.futures
import hashlib
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.progress import track

import margpl as mp
from experiments import study_rivals, study_tables
from experiments.cases import POPULATION, REFERENCE, draw_case, scored, truth_of
from experiments.common import Run
from experiments.study_rivals import DEFAULT, Results
from margpl.io.outputs import staged, write_json
from margpl.reports.tables import LIMITS, uptake_rows

ROOT = Path(__file__).parents[1]
QUICK_STUDIES = 2


def refined(study: mp.SimulatedStudy) -> Results:
    """With default settings, and the intervals that a user is shown. A refusal is a withheld interval."""
    problem, boundary, began = study.problem(), study.boundary(), time.process_time()
    try:
        found = mp.estimate(problem, boundary)
    except mp.InputError as error:
        return {"refined": {DEFAULT: scored(study, 0, 0, 0) | dict.fromkeys(LIMITS) | {"note": str(error)}}}
    (row,) = uptake_rows(found, ["region"])
    record = scored(study, row["mean"], row["total"], found.reconstruction.image)
    record |= {name: None if row[name] is None else float(row[name]) for name in LIMITS}
    record |= {"note": row.get("note"), "converged": bool(found.reconstruction.converged)}
    return {"refined": {DEFAULT: record | {"cpu_seconds": time.process_time() - began}}}


class Part(NamedTuple):
    """`sources` are patterns for the files whose code, if it changes, puts the part's results out of date."""

    run: Callable[[mp.SimulatedStudy], Results]
    studies: dict[str, int]
    sources: tuple[str, ...]


# The rivals also use the projectors and solvers. If what those compute changes, delete these folders.
RIVALS_SOURCES = (
    "experiments/cases.py",
    "experiments/study_rivals.py",
    "margpl/simulation/population/*.py",
    "margpl/rivals/*.py",
    "margpl/methods/partial_volume.py",
    "margpl/methods/registering.py",
)
EVERY_STUDY = {POPULATION: 600, REFERENCE: 40}
PARTS = {
    "rivals": Part(study_rivals.corrections, EVERY_STUDY, RIVALS_SOURCES),
    "penalized": Part(study_rivals.penalized, {POPULATION: 30}, RIVALS_SOURCES),
    "refined": Part(refined, EVERY_STUDY, ("experiments/cases.py", "experiments/study.py", "margpl/**/*.py")),
}


def fingerprint(patterns: tuple[str, ...]) -> str:
    """Of the code, whatever its layout, comments and docstrings."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in ROOT.glob(pattern)):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = ""
        digest.update(ast.unparse(tree).encode())
    return digest.hexdigest()[:12]


class Job(NamedTuple):
    seed: int
    part: str
    group: str
    number: int
    path: Path

    def run(self) -> None:
        study = draw_case(self.seed, self.group, self.number)
        saved = {"truth": truth_of(study), "methods": PARTS[self.part].run(study)}
        with staged(self.path.parent, [self.path.name], overwrite=True) as scratch:
            write_json(scratch / self.path.name, saved)


def jobs_of(run: Run) -> list[Job]:
    jobs = []
    for name, part in PARTS.items():
        folder = run.out / "unfinished" / f"study-{run.seed}-{name}-{fingerprint(part.sources)}"
        jobs += [
            Job(run.seed, name, group, number, folder / f"{group.replace(' ', '-')}-{number}.json")
            for group, count in part.studies.items()
            for number in range(run.size(count, QUICK_STUDIES))
        ]
    return jobs


def take_a_core(cores: multiprocessing.Queue) -> None:
    """Images this small gain nothing from a second core, so each worker keeps to one."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[cores.get()]])


def run_all(jobs: list[Job]) -> None:
    workers = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if min(workers, len(jobs)) <= 1:
        for job in track(jobs, "Studies"):
            job.run()
        return
    context = multiprocessing.get_context("spawn")
    cores = context.Queue()
    for core in range(workers):
        cores.put(core)
    with concurrent.futures.ProcessPoolExecutor(workers, context, take_a_core, (cores,)) as pool:
        try:
            for future in track([pool.submit(job.run) for job in jobs], "Studies"):
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)


def main(run: Run) -> None:
    if unknown := set(run.parts) - {*PARTS, "none"}:
        sys.exit(f"The study has no part {', '.join(unknown)}. Its parts are {', '.join(PARTS)}.")
    jobs = jobs_of(run)
    run_all([job for job in jobs if job.part in (run.parts or PARTS) and not job.path.exists()])
    cases: dict[tuple[str, int], study_tables.Case] = {}
    for job in (job for job in jobs if job.path.exists()):
        saved = json.loads(job.path.read_bytes())
        case = cases.setdefault(
            (job.group, job.number), study_tables.Case(job.group, job.number, saved["truth"], {})
        )
        case.methods.update(saved["methods"])
    study_tables.report(run, list(cases.values()))
