"""The command line. It parses, calls the package, and prints."""

import contextlib
import gc
import io
import signal
import sys
from collections.abc import Iterator

import jax
import typer

from margpl.cli.boundary import boundary
from margpl.cli.demo import demo
from margpl.cli.options import Command
from margpl.cli.project import project
from margpl.cli.reconstruct import reconstruct, study
from margpl.cli.sweep import sweep
from margpl.compile_cache import keeping_compiled_code
from margpl.errors import InputError, printable

OBJECTS_PER_COLLECTION = 50_000

app = typer.Typer(
    help="SPECT and PET reconstruction guided by an MRI boundary that is itself uncertain.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, boundary, reconstruct, study, project, sweep):
    app.command(cls=Command)(command)


@contextlib.contextmanager
def _sparing_old_objects() -> Iterator[None]:
    """Tracing makes so many objects that the collector would spend a tenth of a run looking at old ones."""
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # β and σ are not in every console's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Leaving by an exception lets a run clear its unfinished files.
    on_termination = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with _sparing_old_objects(), keeping_compiled_code():
            app(prog_name="margpl")
    except InputError as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        problem = "The memory ran out. Use a smaller grid, fewer regions or a larger machine."
    finally:
        signal.signal(signal.SIGTERM, on_termination)
    sys.exit(f"Error: {printable(problem)}")
