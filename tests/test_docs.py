import ast
import csv
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import margpl as mp
from docs import reference
from tests.dicom_files import write_nm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def run(*sources):
    exec("\n".join(sources), names := {"__name__": __name__})
    return names


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line)[1:] for line in lines if line.startswith("margpl ")]


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_study_and_the_readme(margpl):
    run(*blocks("docs/study.md", "python"))
    Path("study.toml").write_text(blocks("docs/study.md", "toml")[0], encoding="utf-8")
    for command in commands("docs/study.md"):
        if command[0] != "study":  # It is the README's study, which is run below.
            assert margpl(*command) is None
    (row,) = table("result/uptake.csv")
    assert 37 < float(row["mean_low"]) < 40 < float(row["mean_high"]) < 43
    assert commands("README.md") == commands("docs/study.md")[:1]
    names = run(*blocks("README.md", "python"))
    assert names["result"].uptake[0]["mean"] == pytest.approx(float(row["mean"]), rel=1e-3)
    assert mp.read_study("study.toml") == names["study"]


def test_the_study_of_several_scans_is_valid():
    Path("study.toml").write_text(blocks("docs/study.md", "toml")[1], encoding="utf-8")
    assert [scan.hours for scan in mp.read_study("study.toml").each_scan()] == [24, 96]


def test_the_python_page():
    names = run(*blocks("docs/python.md", "python"))
    assert names["low"] < 20 < names["high"] and names["result"].converged
    assert names["by_study"].uptake[0]["mean"] == pytest.approx(float(names["mean"]), rel=1e-3)
    assert names["averaged"]["peak"].shape == (4, 2)


def test_the_page_on_extending():
    result = run(*blocks("docs/extending.md", "python"))["result"]
    assert result.converged and float(result.image.mean()) == pytest.approx(20, rel=0.02)


@pytest.mark.slow
def test_the_page_on_gradients():
    names = run(*blocks("docs/gradients.md", "python"))
    assert names["loss"](names["learned"], *names["fresh"])[0] < 0.95 * names["best_of_grid"]
    assert 0 < names["uptake"].sd[0] < 0.1 * names["uptake"].mean[0]


def test_a_users_own_penalty_in_a_sweep():
    (example,) = blocks("docs/sweeps.md", "python")
    best = run(example)["best"]
    assert example.count("\n") < 30 and Path("mine.png").exists()
    assert best["beta"] == "best" and best["rmse_difference"] < 0 and best["rmse_p"] < 0.05


def test_the_pages_on_projections_and_pet():
    write_nm(Path("export"), np.ones((4, 6, 3)), mp.SpectGeometry.circular(4, 6, 3, 10.0, 100.0))
    factor = run(*blocks("docs/projections.md", "python"))["to_bq_per_ml"]
    assert factor == pytest.approx(1e6 / (90 * 20), rel=0.01)
    assert run(*blocks("docs/pet.md", "python"))["result"].image.max() > 2


@pytest.mark.slow
def test_the_striatum_example(margpl, data):
    for path in (data / "cit168-t1-striatum").glob("*.gz"):
        Path(path.name).symlink_to(path)
    true_bq = run(blocks("docs/examples.md", "python")[0])["true_bq"]
    assert margpl(*commands("docs/examples.md")[0]) is None
    rows = table("striatum/uptake.csv")
    low, total, high = np.array(
        [[float(row[f"total{end}"]) for row in rows] for end in ("_low", "", "_high")]
    )
    assert np.all((low < true_bq) & (true_bq < high))
    # Without the calibration's share, which is exact here, the best known total has a σ of 4.2%.
    np.testing.assert_allclose(total, true_bq, rtol=1.96 * 0.042)


@pytest.mark.slow
def test_the_sarcoma_example(data, monkeypatch):
    monkeypatch.chdir(data / "ibsi-sarcoma/nifti/STS_003")
    names = run(blocks("docs/examples.md", "python")[1])
    totals = [uptake.total[0] for uptake in names["uptakes"].values()]
    np.testing.assert_allclose(totals, names["truth"].total[0], rtol=0.1)


@pytest.mark.parametrize("toml", blocks("docs/sweeps.md", "toml") + blocks("docs/pet.md", "toml"))
def test_the_sweep_files_are_valid(toml):
    Path("sweep.toml").write_text(toml, encoding="utf-8")
    assert mp.read_sweep("sweep.toml") != mp.Sweep()


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "Run python -m docs.reference"


def test_the_reference_has_every_type_and_member_that_a_user_can_reach():
    """By the source's own annotations, and not by the way in which the page is written."""
    sections = dict(re.findall(r"^### `([\w.]+)(.*?)(?=^##|\Z)", reference.page(), re.MULTILINE | re.DOTALL))
    nodes = [node for path in (ROOT / "margpl").rglob("*.py") for node in ast.parse(path.read_bytes()).body]
    defined = [node for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    names = Counter(node.name for node in defined)
    classes = {node.name for node in defined if isinstance(node, ast.ClassDef) and names[node.name] == 1}
    assert {*mp.__all__, "Scene", "Uptake", "Start", "Projector", "Penalty", "Truth"} - {*sections} == {
        "paper"
    }
    for node in (node for node in defined if node.name in sections and names[node.name] == 1):
        parts = node.body if isinstance(node, ast.ClassDef) else [node]
        methods = [part for part in parts if isinstance(part, ast.FunctionDef) and part.name[0] != "_"]
        fields = [part for part in parts if isinstance(part, ast.AnnAssign) and part.target.id[0] != "_"]
        arguments = [each for method in methods for each in (*method.args.args, *method.args.kwonlyargs)]
        annotations = [each.annotation for each in fields + arguments] + [each.returns for each in methods]
        met = re.findall(r"\w+", " ".join(map(ast.unparse, filter(None, annotations))))
        assert classes.intersection(met) <= sections.keys(), node.name
        assert all(f"- `.{each.name}" in sections[node.name] for each in methods if each is not node), (
            node.name
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
