"""`margpl sweep`"""

import contextlib
import os
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer

from margpl.cli import options
from margpl.cli.runtime import SHOWN, say
from margpl.errors import InputError
from margpl.io.results.folders import clear_leftovers, results_folder
from margpl.io.results.outputs import write_csv
from margpl.sweeps.checkpoint import MANIFEST
from margpl.sweeps.config import read_sweep
from margpl.sweeps.devices import failing_together
from margpl.sweeps.results import Runs
from margpl.sweeps.runs import run_sweep
from margpl.sweeps.table import Row

FIGURES = ("bias_variance", "rmse_maps")
RESULT_FILES = (
    *(f"{name}.{kind}" for name in FIGURES for kind in ("png", "pdf")),
    "images.npz",
    "runs.csv",
    "paired.csv",
    "results.csv",
)


def sweep(
    config: Annotated[
        Path, typer.Argument(help="A TOML file: methods, beta, mri_noise, counts, realisations…")
    ],
    out: options.Out,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard an earlier sweep in --out.")
    ] = False,
    slurm: Annotated[
        bool, typer.Option("--slurm", help="Share the work among the tasks of a Slurm step.")
    ] = False,
    coordinator: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Share the work among processes that meet at the first."),
    ] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="With --coordinator: how many there are.")
    ] = None,
    process_id: Annotated[
        int | None, typer.Option(min=0, help="With --coordinator: this one, from 0.")
    ] = None,
) -> None:
    """Run a grid of simulations. Run it again to resume it or, after adding to the file, for what is new."""
    _join(slurm, coordinator, processes, process_id)  # First, since a module that the file names may use JAX.
    settings, checkpoint = read_sweep(config), out / "checkpoint"
    with contextlib.ExitStack() as stack:
        with failing_together():
            if jax.process_index() == 0:
                # Results beside a checkpoint are made from its runs, and it refuses any other study.
                may_replace = overwrite or (checkpoint / MANIFEST).exists()
                results = stack.enter_context(
                    results_folder(
                        out,
                        RESULT_FILES,
                        may_replace,
                        unused=[] if settings.images else ["images.npz"],
                        reads=[config],
                    )
                )
                clear_leftovers(checkpoint)
        with SHOWN.stage("Sweeping") as report:

            def progress(done: int, total: int) -> None:
                if overwrite and jax.process_index() == 0:
                    results.discard_earlier()  # The old checkpoint is gone, so its table goes too.
                report(f"{done} of {total} simulated studies")

            runs = run_sweep(settings, checkpoint=checkpoint, overwrite=overwrite, progress=progress)
        if runs is None:
            return
        rows = _write(runs, results.scratch)
    unfinished, failed = (
        sum(row.get(name) or 0 for row in rows) for name in ("not_converged", "failed_fits")
    )
    say(
        f"Wrote {out}: {len(rows)} rows.",
        f"They include {unfinished} runs that did not converge, and {failed} whose fit failed.",
    )


def _write(runs: Runs, folder: Path) -> list[Row]:
    from margpl import plots  # matplotlib is slow to import.

    rows = runs.table()
    for name, table in {"results": rows, "runs": runs.rows(), "paired": runs.paired()}.items():
        if table:
            write_csv(folder / f"{name}.csv", table)
    if runs.config.images and runs.config.realisations > 1:
        np.savez(folder / "images.npz", affine=runs.scene.projector.grid.affine, **runs.images()._asdict())
    for name, draw in zip(FIGURES, (plots.bias_variance_figure, plots.rmse_map_figure), strict=True):
        plots.save_figure(draw(rows), folder / name)
    return rows


def _join(slurm: bool, coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    if slurm:
        if "SLURM_STEP_NODELIST" not in os.environ:
            raise InputError("--slurm works only in a step that srun started.")
        jax.distributed.initialize(cluster_detection_method="slurm")
    elif (coordinator, processes, process_id) != (None, None, None):
        if coordinator is None or processes is None or process_id is None or process_id >= processes:
            raise InputError(
                "Give --coordinator HOST:PORT, --processes N and a --process-id below N together."
            )
        jax.distributed.initialize(coordinator, processes, process_id, coordinator_bind_address=coordinator)
