"""Whole commands: the first run, a rerun and the next patient, beside PyTomography and an earlier release."""

import json
import tempfile
from pathlib import Path

from experiments.benchmarks import trunk
from experiments.benchmarks.timing import run_peer, time_command
from experiments.common import Run
from margpl.sweeps.table import Row

PEER_EPOCHS, SUBSETS = 3, 10
OSEM_EPOCHS = (1, 41)  # The difference leaves out what a run costs whatever its length.


def main(run: Run) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [demo(run, folder)] if not run.quick else []
        first, following = (
            trunk.write_patient(patient, *run.size((128, 120), (32, 20)), folder / label, run.seed)
            for label, patient in [("first", trunk.FIRST), ("next", trunk.NEXT)]
        )
        first.job.save(name, counts=first.counts, subsets=SUBSETS, epochs=PEER_EPOCHS)
        epoch, pair = (
            run_peer(run.peer_python, "--peer-python", f"pytomography_{script}.py", name)
            for script in ("osem", "projector")
        )
        for region in first.regions:
            row = default_runs(first, following, region, folder)
            rows.append(row | {"peer_s": epoch["epoch_s"], "over_peer": row["next_s"] / epoch["epoch_s"]})
        seconds = osem_epoch(first, folder)
        found = {"rerun_s": seconds, "peer_s": pair["pair_s"], "ratio": pair["pair_s"] / seconds}
        run.table("command_speed", [*rows, {"work": "one OSEM epoch"} | found])


def demo(run: Run, folder: Path) -> Row:
    def seconds(cache: str, checkout: Path | None = None) -> float:
        return time_command(["demo", "--out", tempfile.mkdtemp(dir=folder)], folder / cache, checkout)[
            "seconds"
        ]

    row = {"work": "demo", "first_s": seconds("cache-demo"), "rerun_s": seconds("cache-demo")}
    if run.release:
        earlier = seconds("cache-release", run.release)
        row |= {"peer_s": earlier, "over_peer": row["first_s"] / earlier}
    return row


def default_runs(first: trunk.Written, following: trunk.Written, region: str, folder: Path) -> Row:
    """All share one cache of compiled code, which begins empty."""
    times = {
        label: time_command(
            ["reconstruct", *patient.scan, *patient.regions[region], "--out", folder / f"{region}-{label}"],
            folder / f"cache-{region}",
        )
        for label, patient in [("first", first), ("rerun", first), ("next", following)]
    }
    record = json.loads((folder / f"{region}-next" / "run.json").read_text())
    return (
        {"work": f"default run from a {region}"}
        | {f"{label}_s": each["seconds"] for label, each in times.items()}
        | {"next_over_rerun": times["next"]["seconds"] / times["rerun"]["seconds"]}
        | {"peak_gb": times["next"]["peak_gb"], "first_peak_gb": times["first"]["peak_gb"]}
        | {name: record[name] for name in ("converged", "passes")}
    )


def osem_epoch(patient: trunk.Written, folder: Path) -> float:
    command = ["reconstruct", *patient.scan, "--method", "osem", "--subsets", SUBSETS, "--overwrite"]
    _, few, many = (
        time_command([*command, "--iterations", epochs, "--out", folder / "osem"], folder / "cache-mask")
        for epochs in (OSEM_EPOCHS[0], *OSEM_EPOCHS)
    )
    return (many["seconds"] - few["seconds"]) / (OSEM_EPOCHS[1] - OSEM_EPOCHS[0])
