"""Regenerate the figures and tables in results/."""

import importlib
import os
import platform
import time
from pathlib import Path
from typing import Annotated

import jax
import matplotlib.style
import typer

from experiments.common import Run
from margpl.io.results.outputs import versions, write_json

CLAIMS = ("estimators", "posterior", "plugin", "taylor", "averaged", "jensen", "components")
SPEED = (
    "projector_speed",
    "pet_speed",
    "solver_speed",
    "command_speed",
    "weights_speed",
    "scaling",
    "boundary_speed",
)
VALIDATION = (
    *("study", "priors", "patients", "mistakes", "transport", "real_regions", "harm"),
    *("prediction", "real_mri", "registration", "examples", "dicom_reader"),
)
FOLDERS = {"claims": CLAIMS, "benchmarks": (*SPEED, "sweep_speed", "pet_clinical"), "validation": VALIDATION}
MODULES = {
    target: f"experiments.{folder}.{target}" for folder, targets in FOLDERS.items() for target in targets
}
OTHERS = ("speed", *(target for target in MODULES if target not in CLAIMS))


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    return next(
        (line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine()
    )


def draw(target: str, run: Run) -> None:
    """A target's `main` only computes and stores. Its `draw`, if it has figures, only reads."""
    if target in MODULES and hasattr(module := importlib.import_module(MODULES[target]), "draw"):
        module.draw(run)


def main(
    targets: Annotated[
        list[str] | None,
        typer.Argument(help=f"Default: the paper's claims ({', '.join(CLAIMS)}). Also: {', '.join(OTHERS)}."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: results, or results-quick.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Tiny versions, which only show that it all runs.")
    ] = False,
    seed: int = 1,
    redraw: Annotated[
        bool,
        typer.Option("--redraw", help="Only draw the figures, from the data in --out. Default: all of them."),
    ] = False,
    style: Annotated[list[str] | None, typer.Option(help="A Matplotlib style's name or file.")] = None,
    peer_python: Annotated[
        Path | None, typer.Option(help="The Python of an environment with PyTomography.")
    ] = None,
    stir_python: Annotated[
        Path | None, typer.Option(help="That of one with STIR and libparallelproj.")
    ] = None,
    gate_python: Annotated[Path | None, typer.Option(help="That of one with GATE 10 (opengate).")] = None,
    release: Annotated[
        Path | None, typer.Option(help="A checkout of an earlier release, to time too.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(help="A folder with the data sets that a target names."),
    ] = None,
    part: Annotated[
        list[str] | None,
        typer.Option(help="For study: only corrections, tuning, penalized, refined or report."),
    ] = None,
    cache: Annotated[
        Path | None,
        typer.Option(
            help="Where study, priors and transport keep their runs. Default: unfinished, in --out."
        ),
    ] = None,
    share: Annotated[
        tuple[int, int], typer.Option(metavar="I N", help="For study and priors: be process I of N.")
    ] = (
        1,
        1,
    ),
) -> None:
    """Regenerate figures and tables, each with a record of its seed, versions and hardware."""
    if unknown := set(targets or ()) - {*CLAIMS, *OTHERS}:
        raise typer.BadParameter(f"There is no target {', '.join(unknown)}.")
    out = out or Path("results-quick" if quick else "results")
    out.mkdir(parents=True, exist_ok=True)
    run = Run(
        out, quick, seed, peer_python, stir_python, data, part or (), cache, share, gate_python, release
    )
    matplotlib.style.use(style or [])
    if redraw:
        for target in targets or [name for name in MODULES if (out / f"{name}.json").exists()]:
            draw(target, run)
        return
    hardware = {"processor": processor(), "cores": os.cpu_count(), "device": jax.devices()[0].device_kind}
    for target in [each for name in targets or CLAIMS for each in (SPEED if name == "speed" else [name])]:
        began = time.perf_counter()
        importlib.import_module(MODULES[target]).main(run)
        draw(target, run)
        seconds = round(time.perf_counter() - began)
        record = {
            "seed": seed,
            "quick": quick,
            "seconds": seconds,
            "hardware": hardware,
            "versions": versions(),
        }
        write_json(out / f"{target}.json", record)
        print(f"{target}: {seconds} s", flush=True)


if __name__ == "__main__":
    typer.run(main)
