"""`margpl demo`"""

from pathlib import Path

from margpl.cli.options import Out, Overwrite
from margpl.cli.runtime import SHOWN, say
from margpl.compiling import compiling_hastily
from margpl.studies.demo import run_demo


def demo(out: Out = Path("margpl-demo"), overwrite: Overwrite = False) -> None:
    """Simulate a small study, and compare its reconstructions with the truth."""
    with compiling_hastily():
        found = run_demo(out, overwrite, SHOWN)
    for label, errors in found.items():
        say(f"{label:>20}: {', '.join(errors)}")
    say(f"Wrote {out}: see activity.png and report.html")
