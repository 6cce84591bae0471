"""The numbers of docs/examples.md, from the code on that page."""

import contextlib
import csv
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.common import Run

PAGE = Path(__file__).parents[2] / "docs" / "examples.md"


def main(run: Run) -> None:
    data, text = run.public_data(), PAGE.read_text(encoding="utf-8")
    striatum, sarcoma = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    (command,) = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path in (data / "cit168-t1-striatum").glob("*.gz"):
            Path(path.name).symlink_to(path)
        exec(striatum, made := {})
        subprocess.run([sys.executable, "-m", *shlex.split(command.replace("\\\n", ""))], check=True)
        uptake, ratios = (
            list(csv.DictReader(Path("striatum", name).read_text().splitlines()))
            for name in ("uptake.csv", "ratios.csv")
        )
    over_background = [row for row in ratios if row["reference"] == "background"]
    rows = [
        {"true_bq": true, "true_ratio": made["levels"][int(row["region"])] / made["levels"][0]}
        | {
            key: float(value)
            for key, value in (row | ratio).items()
            if key.startswith(("total", "ratio", "mean"))
        }
        for true, row, ratio in zip(made["true_bq"], uptake, over_background, strict=True)
    ]
    run.table("example_striatum", rows)

    with contextlib.chdir(data / "ibsi-sarcoma" / "nifti" / "STS_003"):
        exec(sarcoma, made)
    rows = [
        {"method": name, "mean": float(found.mean[0]), "total": float(found.total[0])}
        for name, found in ({"truth": made["truth"]} | made["uptakes"]).items()
    ]
    _, low, high, _ = made["found"].uncertainty.mean(0)
    rows[-1] |= {"mean_low": float(low), "mean_high": float(high)}
    run.table("example_sarcoma", rows)
