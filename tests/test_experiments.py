import csv
import importlib
import json
import shutil
from pathlib import Path

import matplotlib
import pytest

from experiments.__main__ import CLAIMS, MODULES, main


@pytest.mark.parametrize(
    "target", [name if name == "plugin" else pytest.param(name, marks=pytest.mark.slow) for name in CLAIMS]
)
def test_each_claim_regenerates_in_quick_mode(tmp_path, target):
    main([target], out=tmp_path, quick=True)
    record = json.loads((tmp_path / f"{target}.json").read_text())
    assert record["seed"] == 1 and "jax" in record["versions"]
    assert (
        {path.stem for path in tmp_path.glob("*.pdf")}
        == {path.stem for path in tmp_path.glob("*.png")}
        != set()
    )
    with (tmp_path / f"{target}.csv").open() as file:
        errors = [
            float(value) for row in csv.DictReader(file) for key, value in row.items() if key.endswith("_se")
        ]
    assert max(errors) > 0


def test_every_figure_redraws_from_stored_data_in_the_users_style(tmp_path, compilations):
    results = Path(__file__).parents[1] / "results"
    out = shutil.copytree(
        results, tmp_path / "out", ignore=shutil.ignore_patterns("*.png", "*.pdf", "unfinished")
    )
    (tmp_path / "mine.mplstyle").write_text("savefig.dpi: 20\nsavefig.facecolor: red\n")
    # Importing compiles a constant of blackjax's and a phantom. Drawing must compile nothing.
    for module in MODULES.values():
        importlib.import_module(module)
    compilations.clear()
    with matplotlib.rc_context():
        main(out=out, redraw=True, style=[str(tmp_path / "mine.mplstyle")])
    assert {path.name for path in out.glob("*.png")} == {path.name for path in results.glob("*.png")}
    assert all(matplotlib.image.imread(path)[0, 0, :3].tolist() == [1, 0, 0] for path in out.glob("*.png"))
    assert not compilations
