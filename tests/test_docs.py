import re
from pathlib import Path

import pytest

import margpl as mp

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run():
    names = {}
    exec("\n".join(blocks("docs/python.md", "python")), names)
    assert names["low"] < 20 < names["high"] and names["result"].converged
    assert names["averaged"]["peak"].shape == (4, 2)


def test_the_readme_example_runs(data, monkeypatch):
    monkeypatch.chdir(data / "lesion-study")
    names = {}
    exec(blocks("README.md", "python")[0], names)
    assert names["found"].reconstruction.converged


@pytest.mark.parametrize("toml", blocks("docs/sweeps.md", "toml"))
def test_the_sweep_files_are_valid(tmp_path, toml):
    (tmp_path / "sweep.toml").write_text(toml, encoding="utf-8")
    assert mp.read_sweep(tmp_path / "sweep.toml") != mp.Sweep()
