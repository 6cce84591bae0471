"""`margpl reconstruct` and `margpl study`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from margpl.cli.options import Out, Overwrite, with_keys
from margpl.cli.runtime import SHOWN, say
from margpl.studies.run import run_study
from margpl.studies.study import Study, read_study


@with_keys(Study, argument="projections")
def reconstruct(out: Out, overwrite: Overwrite = False, **keys: Any) -> None:
    """Reconstruct the activity and, given regions, measure their uptake."""
    _run(Study(**keys), out, overwrite)


def study(
    file: Annotated[
        Path,
        typer.Argument(metavar="STUDY.toml", help="The options of `reconstruct` as keys, with underscores."),
    ],
    out: Out,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct and measure the scans of a study file.

    Its paths are relative to itself, and a key under [[scan]] holds for that scan alone.
    """
    _run(read_study(file), out, overwrite)


def _run(study: Study, out: Path, overwrite: bool) -> None:
    result = run_study(study, out, overwrite=overwrite, progress=SHOWN)
    see = "report.html" if len(result.scans) == 1 else "report.html in each scan's folder"
    say(*str(result).split("\n"), f"Wrote {out}: see {see}")
