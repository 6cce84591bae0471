"""Study files, good and bad."""

import json
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest

import margpl as mp
from margpl.studies import placement, regions, sources
from tests.studies.support import DISC, OPTIONS, TOML, contents, run, table

SERIES = f"""{TOML}
mask = ["../lesion.nii"]
anatomy = "../lesion.nii"
calibration = 9
seconds_per_view = 30
nuclide = "Lu-177"

[[scan]]
projections = "../scan.hs"
hours = 24

[[scan]]
projections = "../late.hs"
hours = 96
seconds_per_view = 60
"""


def study_file(text, name="study.toml"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return name


def test_several_scans_share_a_table_and_their_regions(margpl, monkeypatch):
    calls = []
    for module, name in [(sources, "read_image"), (regions, "mask_boundary")]:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real: calls.append(real) or real(*given))
    assert margpl("study", study_file(SERIES, "patient/study.toml"), "--out", "out") is None
    assert len(calls) == 2
    early, late = rows = table("out/uptake.csv")
    assert [(row["region"], row["hours"]) for row in rows] == [("lesion", 24), ("lesion", 96)]
    assert late["total"] == pytest.approx(early["total"] / 4, rel=1e-3)
    assert table("out/scan-2/uptake.csv") == [late]
    record = json.loads(Path("out/run.json").read_text())
    assert [(scan["folder"], scan["hours"]) for scan in record["scans"]] == [("scan-1", 24), ("scan-2", 96)]
    assert "half-life 159.5 h" in Path("out/scan-1/report.html").read_text(encoding="utf-8")

    result = mp.run_study(mp.read_study("patient/study.toml"))
    assert result.uptake == rows and result.status.splitlines()[1].startswith("96 h: osem")
    with pytest.raises(mp.InputError, match="There are 2 scans"):
        _ = result.image


def test_scans_that_share_a_map_share_a_registration(monkeypatch):
    calls, back = [], np.eye(4) + 5 * np.eye(4, k=3)
    monkeypatch.setattr(placement, "register", lambda *images: calls.append(images) or back)
    keys = {
        "anatomy": DISC,
        "mask": DISC,
        "mu": mp.Image(0.15 * DISC.values, DISC.grid),
        "no_attenuation": False,
    }
    result = run(**keys, register=True, scan=[{"hours": 1}, {"hours": 2}])
    assert len(calls) == 1 and result.scans[1].uptake == run(**keys, transform=back, hours=2).uptake


def test_one_scan_and_several_replace_each_other_and_nothing_else(margpl):
    series = mp.run_study(mp.read_study(study_file(SERIES, "patient/study.toml")))
    run().write("out")
    Path("out/scan-7").mkdir()
    Path("out/scan-7/mine").write_text("mine")
    series.write("out", overwrite=True)
    assert {path.name for path in Path("out").glob("[!.]*")} == {
        "run.json",
        "uptake.csv",
        "scan-1",
        "scan-2",
        "scan-7",
    }
    Path("out/scan-2/mine").write_text("mine")
    again = ("reconstruct", "scan.hs", *OPTIONS, "--out", "out", "--overwrite")
    assert "scan-2 has changed" in margpl(*again)
    Path("out/scan-2/mine").unlink()
    assert margpl(*again) is None
    assert [name for name in contents("out") if name.startswith("scan")] == ["scan-7/mine"]


def test_a_bad_scan_is_found_before_any_is_reconstructed(margpl, capsys):
    message = margpl(
        "study", study_file(SERIES.replace("late", "lost"), "patient/study.toml"), "--out", "out"
    )
    assert "scan 2: " in message and "lost.hs: there is no such file" in message
    assert "Reconstructing" not in capsys.readouterr().err and not Path("out").exists()


def test_values_may_be_spelled_as_on_the_command_line_or_in_toml():
    native = """
        psf = [0.02, 1.5]
        seed = [[1, 2, 3]]
        mask = ["m.nii"]
        label = [4]
        scan_start = 2025-01-31T09:30:00"""
    typed = """\ufeff\r
        psf = "0.02, 1.5"\r
        seed = "1,2,3"\r
        mask = "m.nii"\r
        label = "4"\r
        scan_start = '2025-01-31 09:30'"""
    expected = mp.Study(
        psf=np.array([0.02, 1.5]),
        seed=(1, 2, 3),
        mask=Path("p/m.nii"),
        label=4,
        scan_start=datetime(2025, 1, 31, 9, 30),
    )
    assert expected.seed == ((1, 2, 3),) and expected.register is False
    assert [mp.read_study(study_file(text, "p/study.toml")) for text in (native, typed)] == [expected] * 2


def test_every_option_is_a_key(margpl, capsys):
    assert margpl("reconstruct", "--help") is None
    options = {line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  --")}
    keys = set(mp.Study.model_fields) - {"projections", "scan", "priors"} | {"out", "overwrite", "help"}
    assert options == {f"--{key.replace('_', '-')}" for key in keys}


SCAN = TOML + 'projections = "scan.hs"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "study.toml: the file sets nothing"),
        ("psf = 0.02, 1.5", "study.toml: this is not valid TOML"),
        ('mu = "C:\\data\\mu.nii"', "backslashes in single quotes"),
        (
            "no-attenuation = true",
            "study.toml: there is no key 'no-attenuation'. Did you mean 'no_attenuation'?",
        ),
        ("psf = [0.02]", "study.toml: 'psf' needs 2 numbers with commas between them, not [0.02]."),
        ("psf = [true, nan]", "'psf' needs 2 numbers"),
        ("iterations = 0", "'iterations': Input should be greater than or equal to 1, not 0."),
        ("calibration = true", "'calibration': a number is needed"),
        ('weights = "soft"', "'weights': 'soft' is not one of"),
        ("mu = 3", "'mu' needs a file's name, not 3."),
        ("scan_start = 2025-01-31", "'scan_start' needs a day and a time"),
        ("scan_start = 2025-01-31T09:30:00Z", "with no zone"),
        ("[[scan]]\n[[scan]]\nhour = 3", "study.toml: scan 2: there is no key 'hour'. Did you mean 'hours'?"),
        ('scan = "scan.hs"', "Each scan is a table"),
        ("[[scan]]\n[[scan.scan]]", "cannot hold scans"),
        (TOML, "There are no 'projections'"),
        ('projections = "scan.hs"', "Give one of 'mu', 'ct' and 'no_attenuation'."),
        (SCAN.replace("psf", "#"), "Give either psf = [SLOPE, SIGMA0_MM]"),
        (SCAN + "[[scan]]\nhours = 1\n[[scan]]", "needs 'hours' of its own"),
        (SCAN + "[[scan]]\nhours = 1\n[[scan]]\nhours = 2\ncalibration = 9", "for every scan or for none"),
        (SCAN + 'nuclide = "Lu-178"', "'Lu-178' is not one of Tc-99m"),
        (
            SCAN + 'nuclide = "177Lu"\nhalf_life = 6.64',
            "'half_life' is 6.64 hours, but that of Lu-177 is 159.5",
        ),
        (SCAN + 'mask = "a --mu.nii"', "a --mu.nii: there is no such file"),
    ],
)
def test_a_bad_file_gets_one_message_that_names_keys(margpl, text, message):
    assert message in margpl("study", study_file(text), "--out", "out")
    assert not Path("out").exists()


def test_a_command_still_names_options(margpl):
    assert "--psf needs 2 numbers" in margpl("reconstruct", "scan.hs", "--psf", "1", "--out", "out")
    assert "--mu FILE, --ct FILE" in margpl("reconstruct", "scan.hs", "--psf", "0,0", "--out", "out")
