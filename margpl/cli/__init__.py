"""The command line. It reads files, calls the package, and writes files."""

import io
import sys

import typer

from margpl.cli.boundary import boundary
from margpl.cli.demo import demo
from margpl.cli.project import project
from margpl.cli.reconstruct import reconstruct
from margpl.cli.runtime import keep_compiled_code
from margpl.cli.sweep import sweep
from margpl.errors import InputError

app = typer.Typer(
    help="SPECT and PET reconstruction guided by an MRI boundary that is itself uncertain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, boundary, reconstruct, project, sweep):
    app.command()(command)


def main() -> None:
    keep_compiled_code()
    if isinstance(sys.stdout, io.TextIOWrapper):  # β and σ are not in every console's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="margpl")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
