"""Nothing of the user's is lost, and no two runs are mixed."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import margpl as mp
from margpl.io.results.folders import results_folder
from tests.dicom_files import write_nm

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"
GEOMETRY = mp.SpectGeometry.circular(8, 12, 1, 5.0, 60.0)
DISC = mp.Image(1.0 * (np.hypot(*(np.indices((12, 12)) - 5.5)) < 3), GEOMETRY.grid())
PHYSICS = ("--no-attenuation", "--psf", "0,0")
RUN = ("reconstruct", "nm", *PHYSICS, "--method", "osem", "--subsets", 2, "--out", "out")
EVERYTHING = ("--mask", "mask.nii", "--transform", "same.txt", "--export-weights")


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = np.tile(np.asarray(DISC.values).sum(axis=0), (8, 1))
    write_nm(Path("nm"), counts[..., None], GEOMETRY)
    mp.write_projections("scan.hs", mp.Scan(counts, GEOMETRY))
    mp.write_image("mask.nii", DISC)
    np.savetxt("same.txt", np.eye(4))


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def users_file(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize(
    "name", ["activity-dicom/IM1", "anatomy.tfm", "uptake.csv", "weights.nii.gz", "run.json"]
)
def test_a_users_file_is_never_replaced(margpl, name):
    users_file(f"out/{name}")
    assert "is no result of margpl's" in margpl(*RUN, *EVERYTHING, "--overwrite")
    assert contents("out") == {name: b"mine"}


def test_overwriting_replaces_only_what_is_ours_and_no_input(margpl):
    users_file("out/uptake.csv")
    assert margpl(*RUN) is None and Path("out/uptake.csv").read_text() == "mine"
    Path("out/uptake.csv").unlink()
    assert margpl(*RUN, *EVERYTHING, "--overwrite") is None
    before = contents("out")
    for source in ("out/activity.nii.gz", "out/activity-dicom/0001.dcm"):
        assert "is an input" in margpl(*RUN, "--anatomy", source, "--overwrite")
    users_file("out/activity-dicom/notes.txt")
    assert "activity-dicom has changed" in margpl(*RUN, "--overwrite")
    Path("out/activity-dicom/notes.txt").unlink()
    assert contents("out") == before

    mp.write_image("out/ratios.nii", DISC)
    assert margpl(*RUN, "--mask", "out/ratios.nii", "--transform", "out/anatomy.tfm", "--overwrite") is None
    assert set(before) - set(contents("out")) == {"weights.nii.gz"}
    assert contents("out")["anatomy.tfm"] == before["anatomy.tfm"]


def test_an_input_under_a_results_name_is_kept(margpl):
    Path("out").mkdir()
    mp.write_image("out/weights.nii.gz", DISC)
    assert "is an input" in margpl(*RUN, "--mask", "out/weights.nii.gz", "--export-weights", "--overwrite")
    assert margpl(*RUN, "--mask", "out/weights.nii.gz", "--overwrite") is None
    np.testing.assert_array_equal(mp.read_image("out/weights.nii.gz").values, DISC.values)


def test_project_replaces_only_its_own_projections(margpl):
    def project(like, out):
        return margpl("project", "mask.nii", "--like", like, *PHYSICS, "--out", out, "--overwrite")

    before = contents(".")
    assert "is an input" in project("scan.hs", "scan.hs") and "is no result" in project("nm", "scan.hs")
    assert contents(".") == before
    with results_folder(Path(), ["other.hs"], False, is_shared=True):
        assert project("scan.hs", "made.hs") is None and project("scan.hs", "made.hs") is None
    shutil.copy("made.hs", "another header.hs")
    assert "made.s is an input" in project("another header.hs", "made.hs")


def test_one_run_holds_a_folder_and_a_killed_one_leaves_nothing_for_long(margpl):
    holder = (
        "import pathlib, time; from margpl import cli; from margpl.io.results.folders import results_folder\n"
        "def hold(**_):\n"
        "    with results_folder(pathlib.Path('out'), ['run.json'], False):\n"
        "        print(flush=True); time.sleep(600)\n"
        "cli.app = hold; cli.main()"
    )
    for way, leftovers in [(signal.SIGTERM, 0), (signal.SIGKILL, 1)]:
        with subprocess.Popen([sys.executable, "-c", holder], stdout=subprocess.PIPE) as other:
            try:
                other.stdout.readline()
                assert "Another run is writing out" in margpl(*RUN, "--overwrite")
                assert "Another run" in margpl("sweep", STORED / "sweep.toml", "--out", "out", "--overwrite")
            finally:
                other.send_signal(way)
        assert len(list(Path().glob("out/.unfinished-*"))) == leftovers
    assert margpl(*RUN) is None and [path.name for path in Path("out").glob(".*")] == [".margpl.json"]


@pytest.mark.parametrize(("name", "shown"), [(b"l\xe9sion", r"l\xe9sion"), (b"a\x1b[2Jb", r"a\x1b[2Jb")])
def test_odd_bytes_in_a_name_are_spelled_out(margpl, capsys, name, shown):
    name = os.fsdecode(name)
    shutil.copy("mask.nii", f"{name}.nii")
    assert margpl(*RUN[:-1], name, "--mask", f"{name}.nii", "--transform", "same.txt") is None
    with Path(name, "uptake.csv").open() as file:
        assert next(csv.DictReader(file))["region"] == shown
    assert shown in margpl(*RUN, "--mask", f"{name}.absent") and margpl(*RUN, name) == 2
    output = "".join(capsys.readouterr())
    assert name not in output and output.count(shown) == 3


def test_results_of_the_first_release_are_known_for_ours(margpl):
    shutil.copytree(STORED / "result", "out", copy_function=shutil.copyfile)
    users_file("out/ratios.csv")
    assert "pass --overwrite" in margpl(*RUN)
    assert "ratios.csv is no result" in margpl(*RUN, *EVERYTHING, "--overwrite")
    assert margpl(*RUN, "--overwrite") is None
    assert set(contents(STORED / "result")) - set(contents("out")) == {
        "anatomy.tfm",
        "uptake.csv",
        "weights.nii.gz",
    }
    assert Path("out/ratios.csv").read_text() == "mine"
    notes = json.loads(Path("out/run.json").read_text())["notes"]
    assert "writer is taken as 'unknown'" in notes[0] and "--writer" in notes[0]
