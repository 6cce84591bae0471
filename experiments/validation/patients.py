"""The default command on a therapy scan, a NEMA phantom and brain PET, each with imperfect inputs."""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.common import Run
from margpl.sweeps.table import Row

SPECT = "--mu mu.nii.gz --mask labels.nii.gz --psf 0.0215,1.9 --calibration 9"
THERAPY = f"t96.hs {SPECT} --seconds-per-view 30 --half-life 159.5"
COMMANDS = [
    ("lu177-series", f"{THERAPY} --additive sc96.hs"),
    ("lu177-series", f"{THERAPY} --additive sc96_hi.hs"),
    ("nema-spect", f"scan.hs {SPECT} --seconds-per-view 60 --additive sc.hs"),
    ("brain-pet", "scan.hs --mu mu.nii.gz --mask gmwm.nii.gz --psf 0,2.0 --norm norm.hs --additive add.hs"),
]


def true_regions(folder: Path) -> list[tuple[str, float, float]]:
    """Each one's name, mean and volume."""
    truth = json.loads((folder / "truth.json").read_text())
    if folder.name == "lu177-series":
        return [(each["name"], each["bq"]["96"] / each["volume_ml"], each["volume_ml"]) for each in truth]
    if folder.name == "nema-spect":
        spheres = zip(truth["diameter_mm"], truth["volume_ml"], strict=True)
        return [(f"{mm} mm sphere", truth["sphere_bq_per_ml"], ml) for mm, ml in spheres]
    classes = zip(("grey matter", "white matter"), truth["gmwm"].values(), strict=True)
    return [(name, each["mean"], each["volume_ml"]) for name, each in classes]


def error_rows(folder: Path, arguments: list[str]) -> Iterator[Row]:
    """Estimates and limits, as errors relative to the truth."""
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            [sys.executable, "-m", "margpl", "reconstruct", *arguments, "--out", out], cwd=folder, check=True
        )
        uptake = list(csv.DictReader(Path(out, "uptake.csv").read_text().splitlines()))
    for (name, mean, volume), found in zip(true_regions(folder), uptake, strict=True):
        row: Row = {"data": folder.name, "additive": arguments[-1], "region": name}
        for quantity, truth in [("mean", mean), ("total", mean * volume)]:
            keys = [quantity, f"{quantity}_low", f"{quantity}_high"]
            _, low, high = errors = [float(found[key] or "nan") / truth - 1 for key in keys]
            row |= dict(zip(keys, errors, strict=True)) | {f"{quantity}_holds": low <= 0 <= high}
        yield row | {"note": found.get("note")}


def main(run: Run) -> None:
    data = run.public_data()
    run.table(
        "patients", [row for name, command in COMMANDS for row in error_rows(data / name, command.split())]
    )
