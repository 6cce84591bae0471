"""Study → plan → solve → result."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from margpl.compile_cache import keeping_compiled_code
from margpl.errors import InputError, about
from margpl.reports.scan_result import ScanResult
from margpl.studies.files import holding, write_study
from margpl.studies.keys import with_files
from margpl.studies.plan import Plan, plan
from margpl.studies.progress import SILENT, Progress
from margpl.studies.result import Result
from margpl.studies.solve import solve
from margpl.studies.sources import Sources
from margpl.studies.study import Study
from margpl.studies.wording import naming_keys


def run_study(
    study: Study, out: str | Path | None = None, *, overwrite: bool = False, progress: Progress = SILENT
) -> Result:
    """Reconstruct each scan and measure its regions, with all the checks of `margpl reconstruct`.

    All the scans' files are read and checked before any is reconstructed, and what they share only once.

    Args:
        out: A folder to write the result into. Unlike `Result.write`, this refuses a folder before the work.
        overwrite: Whether margpl's earlier results there may be replaced.
    """
    if not isinstance(study, Study):
        raise InputError("run_study takes a Study. For a file, give it read_study(path).")
    with naming_keys(), keeping_compiled_code(), contextlib.ExitStack() as stack:
        held = None if out is None else stack.enter_context(holding(Path(out), study, overwrite))
        plans = plan_study(study, progress)
        scans = solve_study(plans, progress, will_write=held is not None)
        if held:
            with progress.stage("Writing the results"):
                write_study(held, plans, scans)
    return Result(tuple(scans), with_files(study, Path.absolute), tuple(plans))


def plan_study(study: Study, progress: Progress) -> list[Plan]:
    scans, sources, plans = study.each_scan(), Sources(progress), []
    if len(scans) > 1:
        _require_comparable(scans)
    for index, scan in enumerate(scans):
        with _about_scan(index, scans):
            plans.append(plan(scan, sources))
    return plans


def solve_study(plans: Sequence[Plan], progress: Progress, will_write: bool) -> list[ScanResult]:
    """Pictures of the anatomy that will be needed are drawn meanwhile, since compiling leaves cores idle."""
    scans = []
    with ThreadPoolExecutor(1) as beside:
        for index, each in enumerate(plans):
            if will_write:  # If this fails, it fails again when the picture is asked for.
                beside.submit(getattr, each, "anatomy_picture")
            if len(plans) > 1:
                progress.note(f"Scan {index + 1} of {len(plans)}, at {each.study.hours:g} h")
            with _about_scan(index, plans):
                scans.append(solve(each, progress))
    return scans


def _require_comparable(scans: Sequence[Study]) -> None:
    """Their rows share a table, in which only the hours tell them apart."""
    hours = [scan.hours for scan in scans]
    if None in hours or len(set(hours)) < len(hours):
        raise InputError("Each of several scans needs --hours of its own: the time since the injection.")
    if len({scan.calibration is None for scan in scans}) > 1:
        raise InputError("Give --calibration for every scan or for none, so that their units are the same.")


def _about_scan(index: int, scans: Sequence[object]) -> contextlib.AbstractContextManager[None]:
    return about(f"scan {index + 1}") if len(scans) > 1 else contextlib.nullcontext()
