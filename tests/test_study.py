"""The study's bookkeeping, with estimates whose errors are known."""

import csv
import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import margpl as mp
from experiments.common import Run
from experiments.validation import study
from experiments.validation.study import cases, parts, refined, scores, tables, targets

GRID = mp.Grid.centred((4, 4, 4), 10.0)
ONES = mp.Image(np.ones(GRID.shape), GRID)


def run_of(number, method="refined", mean=4.0, truth=4.0, reach=None, **more):
    """A region of 10 mL in a background of 2."""
    kind = "even" if truth > 2 else "cold"
    run = {"group": cases.POPULATION, "number": number, "part": method, "kind": kind, "scanner": "PET"}
    run |= {"true_mean": truth, "true_total": 10 * truth, "true_volume": 10, "background": 2.0}
    run |= {"method": method, "mean": mean, "total": 10 * mean, "image_error": 0.1}
    for name, scale in [("mean", 1), ("total", 10)] if reach else ():
        run |= {f"{name}_low": scale * (mean - reach), f"{name}_high": scale * (mean + reach)}
    return run | more


def test_hot_errors_are_over_the_truth_and_cold_ones_over_the_background():
    runs = [run_of(0, mean=5.0), run_of(1, mean=0.3, truth=0.1)]
    for quantity in ("mean", "total"):
        np.testing.assert_allclose(scores.errors(runs, quantity), [0.25, 0.1])
    rows = tables.error_rows(runs)
    assert {row["group"]: row["mean_rmse"] for row in rows if row["group"] in ("all", "hot", "cold")} == (
        pytest.approx({"hot": 0.25, "cold": 0.1})
    )


def test_a_withheld_interval_is_a_miss_and_has_no_width():
    runs = [
        run_of(0, mean=4.4, reach=0.8),
        run_of(1, mean=3.6, reach=0.2),
        run_of(2, mean=4.4, reach=3.0, withheld="View 12 is off by 3.5%."),
        run_of(3, mean=4.4, reach=3.0, withheld="View 7 is off by 20%."),
        run_of(4, mean=3.6),
    ]
    everyone = tables.interval_rows(runs)[0]
    wanted = {"share_withheld": 0.6, "mean_coverage": 0.2, "total_coverage": 0.2}
    wanted |= {"mean_half_width": 0.125, "total_half_width_over_rmse": 1.25}
    assert {name: everyone[name] for name in wanted} == pytest.approx(wanted)
    assert [row["runs"] for row in tables.withheld_rows(runs)] == [3, 2, 1]


def test_the_best_rival_is_judged_on_its_own_studies_at_its_best_reading():
    own = [run_of(0, mean=4.2, reach=1.0), run_of(1, mean=5.4, reach=1.0)]
    rivals = [run_of(number, "physicist", 8.0) for number in (0, 1)]
    rivals += [run_of(0, "pls", mean, reading=reading) for reading, mean in [("fit", 6.0), ("wide", 3.7)]]
    not_a_rival = run_of(0, "true image, true region", 4.01)
    rows = targets.target_rows(tables.error_rows([*own, *rivals, not_a_rival]), tables.interval_rows(own))
    found = {row["figure"]: (row["against"], row["value"], row["met"]) for row in rows}
    assert found["mean: RMS error over the best rival's"] == ("pls", pytest.approx(2 / 3), False)
    assert found["total: RMS error over the best rival's"] == ("pls", pytest.approx(2 / 3), True)
    assert found["mean: RMS error of a kind over the physicist's"] == ("physicist", pytest.approx(0.25), True)
    assert found["mean: coverage"] == (None, 0.5, False)


def test_the_error_of_a_ratio_is_its_spread_over_repeated_studies():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(200):
        common, first, second = 0.1 * rng.normal(size=(3, 100))
        runs = [[run_of(n, mean=4 + e) for n, e in enumerate(common + own)] for own in (first / 2, second)]
        ratios.append(scores.rmse_ratio(*runs, "mean"))
    values, stated = np.transpose(ratios)
    assert stated.mean() == pytest.approx(values.std(), rel=0.15)


def test_tuning_chooses_the_setting_that_errs_least():
    runs = [run_of(0, "rdp", mean, setting=beta) for beta, mean in [(1, 3.0), (0.1, 4.1), (0.01, 4.5)]]
    assert [row["setting"] for row in tables.tuning_rows(runs) if row["chosen"]] == [0.1]


@pytest.fixture
def estimated(monkeypatch):
    """Four studies of true means 10 to 13, of which the last is refused. Lists those that are estimated."""
    seen = []

    def draw_case(seed, group, number):
        truth = {"true_mean": 10.0 + number, "true_total": 20.0 + 2 * number, "true_volume_ml": 2.0}
        given = {"kind": "even", "modality": "PET", "scanner": "PET", "counts": np.ones(3), "background": 1.0}
        images = {"true_image": ONES, "true_region": ONES}
        return SimpleNamespace(problem=lambda: number, boundary=lambda: None, **truth, **given, **images)

    def estimate(number, boundary):
        seen.append(number)
        if number == 3:
            raise mp.InputError("Too small.")
        limits = {"mean": (10, 9, 12.5), "total": (20, 19, 21), "volume": (2, 1, 3)}
        intervals = {name: lambda _, own=own: own for name, own in limits.items()}
        return SimpleNamespace(
            reconstruction=SimpleNamespace(image=ONES.values, converged=True),
            uptake=SimpleNamespace(mean=[10], volume_ml=[2]),
            uncertainty=SimpleNamespace(**intervals, _replace=lambda **_: SimpleNamespace(**intervals)),
            diagnostics={"doubts": ["It moved." if number == 2 else None]},
        )

    monkeypatch.setattr(study, "draw_case", draw_case)
    monkeypatch.setattr(refined.mp, "estimate", estimate)
    monkeypatch.setattr(study, "PARTS", {"refined": parts.Part({cases.POPULATION: 4}, ())})
    return seen


def test_the_study_splits_resumes_and_never_reports_other_codes_runs(estimated, tmp_path, monkeypatch):
    run = Run(tmp_path, quick=False, seed=5, cache=tmp_path / "cache")
    study.main(dataclasses.replace(run, parts=["refined"], share=(2, 2)))
    study.main(run)
    assert estimated == [1, 3, 0, 2]
    written = {path.name: path.read_text() for path in tmp_path.glob("*.csv")}
    everyone = next(csv.DictReader(written["study_intervals.csv"].splitlines()))
    assert [float(everyone[f"{name}_coverage"]) for name in refined.WITH_INTERVALS] == [0.5, 0.25, 0.5]
    assert "It moved." in written["study_withheld.csv"] and "Too small." in written["study_withheld.csv"]

    study.main(run)
    assert len(estimated) == 4
    assert {path.name: path.read_text() for path in tmp_path.glob("*.csv")} == written

    monkeypatch.setattr(parts.Part, "code", lambda _: "other")
    with pytest.raises(SystemExit, match="This code has done no study"):
        study.main(dataclasses.replace(run, parts=["report"]))
    assert len(estimated) == 4
    study.main(run)
    assert estimated[4:] == [0, 1, 2, 3]
