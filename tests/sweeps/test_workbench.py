"""The user's own parts in a sweep, every run, and sweeps that grow."""

import csv

import jax
import matplotlib
import numpy as np
import pytest
from scipy import sparse, stats

import margpl as mp
from margpl.projectors.matrix import as_matrix
from margpl.simulation.scene import standard_geometry
from margpl.solvers.waves import while_in_waves
from margpl.sweeps import hessians, stages
from margpl.sweeps.table import paired_differences

SMALL = {"scanner": {"size": 20, "views": 12}, "phantom": {"size": 0.2}, "realisations": 4}
MODULE = """
import margpl as mp


def softened(boundary, problem, floor=0.0):
    weights = mp.average_weights(boundary, problem.projector.grid)
    return mp.Quadratic(weights.scaled(FACTOR + floor * (weights.values < 0.99)), 1.0)


def peak(estimate, truth):
    return {"peak": estimate.reconstruction.image.max()[None] / truth.mean}


FACTOR = 1.0
"""
TOML = """
methods = ["averaged", "own_parts:softened"]
metrics = "own_parts:peak"
beta = [0.03, 0.3]
boundary_sd = 1.0
realisations = 4
images = true
parameters.floor = [0.0, 2.0]
phantom.size = 0.2
scanner = {size = 20, views = 12}
"""


@pytest.fixture
def computed(monkeypatch):
    """Each method, β and realisation that is run."""
    seen, run = set(), stages.Stages.run

    def spy(self, place, tasks):
        seen.update(
            (getattr(t.variant.method, "name", t.variant.method), t.beta, n)
            for t in tasks
            for n in place.number.tolist()
        )
        return run(self, place, tasks)

    monkeypatch.setattr(stages.Stages, "run", spy)
    return seen


def test_a_toml_file_names_a_method_and_a_metric_and_an_edit_runs_only_that_method_again(
    margpl, tmp_path, computed
):
    config, out = tmp_path / "sweep.toml", tmp_path / "out"
    config.write_text(TOML)
    (tmp_path / "own_parts.py").write_text(MODULE)
    assert margpl("sweep", config, "--out", out) is None
    table, runs, paired = (mp.read_table(out / f"{name}.csv") for name in ("results", "runs", "paired"))
    assert len(table) == 8 and len(runs) == 32 and [row["beta"] for row in paired] == [0.03, 0.3, "best"] * 2
    assert [row["rmse_difference"] == 0 for row in paired] == [True] * 3 + [False] * 3
    for name, column in {
        "peak": "peak",
        "uptake_error": "bias",
        "true_region_error": "true_region_bias",
    }.items():
        assert np.mean([run[name] for run in runs[-4:]]) == pytest.approx(table[-1][column])
    with np.load(out / "images.npz") as images:
        scene = mp.make_scene(*mp.read_sweep(config).phantom.load(mp.read_sweep(config).scanner))
        inside, truth = np.asarray(scene.activity > 0), 1e5 * np.asarray(scene.activity)
        squares = (images["bias"] ** 2 + images["variance"] * 3 / 4)[:, inside].mean(axis=1)
        np.testing.assert_allclose(
            squares**0.5 / truth[inside].mean(), [row["image_rmse"] for row in table], 1e-4
        )
        assert len(mp.plots.error_images_figure(table, images, 7).axes) == 6

    computed.clear()
    (tmp_path / "own_parts.py").write_text("# A remark.\n" + MODULE)
    assert margpl("sweep", config, "--out", out) is None and not computed
    (tmp_path / "own_parts.py").write_text(MODULE + "FACTOR = 10.0\n")
    assert margpl("sweep", config, "--out", out) is None and {each[0] for each in computed} == {"softened"}
    # Ten times the weights are ten times β.
    assert mp.read_table(out / "results.csv")[4]["bias"] == pytest.approx(table[1]["bias"], abs=2e-3)


def test_a_sweep_that_grows_computes_only_what_is_new(tmp_path, computed):
    small = mp.Sweep(methods="plugin", beta=0.1, boundary_sd=1, **SMALL)
    large = mp.Sweep(
        methods=["plugin", "uniform"], beta=[0.1, 1], boundary_sd=1, **SMALL | {"realisations": 8}
    )
    mp.sweep(small, checkpoint=tmp_path)
    first = computed.copy()
    computed.clear()
    grown = mp.sweep(large, checkpoint=tmp_path)
    assert len(first) == 4 and len(computed) == 28 and not first & computed
    assert grown == mp.sweep(large)


def test_the_shared_hessian_finds_what_the_general_solver_does_in_fewer_passes(monkeypatch):
    config = mp.Sweep(
        methods=["averaged", "bowsher"],
        beta=[0.01, 1, 100],
        counts=[1e4, 1e6],
        boundary_sd=1,
        images=True,
        **SMALL,
    )
    shared = mp.run_sweep(config)
    monkeypatch.setattr(hessians, "MOST_VOXELS", 0)
    general = mp.run_sweep(config.model_copy(update={"tolerance": 5e-4}))
    for ours, theirs in zip(shared.metrics, general.metrics, strict=True):
        errors = (ours["image"] - theirs["image"]) / theirs["image"].mean(axis=(-2, -1), keepdims=True)
        assert ours["converged"].all() and np.sqrt(np.mean(errors**2, axis=(-2, -1))).max() < 0.01
    assert shared.metrics[0]["passes"][..., 1].max() < 10 <= general.metrics[0]["passes"].min()


def test_stragglers_finish_as_they_would_alone():
    def halvings(start, divisor):
        return while_in_waves(
            lambda state: state[0] > 1, lambda state: (state[0] / divisor, state[1] + 1), (start, 0)
        )[1]

    powers, divisors = np.random.default_rng(0).integers(0, 20, 40), np.resize([2.0, 4.0], 40)
    np.testing.assert_array_equal(jax.vmap(halvings)(divisors**powers, divisors), powers)


def test_the_true_region_shows_that_uniform_does_not_depend_on_the_mri_and_failed_fits_are_counted():
    clear, hopeless = mp.sweep(
        mp.Sweep(methods="uniform", beta=0.1, mri_noise=[0.1, 8], **SMALL | {"phantom": "hot"})
    )
    assert clear["true_region_rmse"] == hopeless["true_region_rmse"] and clear["rmse"] != hopeless["rmse"]
    assert clear["boundary_rmse"] < 0.1 < 1 < hopeless["boundary_rmse"]
    assert clear["failed_fits"] == 0 < hopeless["failed_fits"]


def test_the_settings_of_methods_are_axes():
    config = mp.Sweep(
        methods=["osem", "averaged"],
        beta=0.1,
        boundary_sd=1,
        overconfidence=[1, 1e3],
        diagonals=[False, True],
        em_iterations=[1, 3],
        **SMALL,
    )
    rows = mp.sweep(config)
    for method, axes in {"osem": ["em_iterations"], "averaged": ["diagonals", "overconfidence"]}.items():
        own = [row for row in rows if row["method"] == method]
        assert (
            len({row["image_rmse"] for row in own})
            == len({(row["image_rmse"], *map(row.get, axes)) for row in own})
            == 2 ** len(axes)
        )


def test_the_users_projector_and_phantom_and_predictions_beside_the_runs(tmp_path):
    geometry = standard_geometry(2, 20, 12)
    phantom = mp.Lesion(size=0.2).render(geometry.refined(2).grid())
    built_in = mp.spect_projector(geometry, mu=phantom.mu, collimator=mp.Collimator(0.01, 1.0))
    matrix = sparse.csr_array(as_matrix(built_in).whole())
    keys = {"methods": ["ideal", "osem"], "beta": 0.1, "boundary_sd": 0, "phantom": phantom, "predict": True}
    own, other = (
        mp.matrix_projector(each, built_in.grid, built_in.data_shape) for each in (matrix, matrix**2)
    )
    ideal, osem = mp.sweep(mp.Sweep(projector=own, realisations=400, **keys), checkpoint=tmp_path)
    assert abs(ideal["bias"]) < 0.05 and "predicted_sd" not in osem
    assert ideal["predicted_sd"] == pytest.approx(ideal["sd"], abs=3 * ideal["sd_se"])
    assert ideal["predicted_bias"] == pytest.approx(ideal["bias"], abs=3 * ideal["bias_se"])
    rows = mp.sweep(mp.Sweep(projector=own, realisations=0, **keys), checkpoint=tmp_path)
    assert rows[0]["predicted_sd"] == ideal["predicted_sd"] and rows[0]["sd"] is None
    for draw in (mp.plots.bias_variance_figure, mp.plots.rmse_map_figure):
        mp.plots.save_figure(draw(rows), tmp_path / "figure")
    with pytest.raises(mp.InputError, match="different projector"):
        mp.sweep(mp.Sweep(projector=other, **keys), checkpoint=tmp_path)


def test_paired_differences_agree_with_scipy_and_with_repeats():
    rng = np.random.default_rng(0)
    errors = 1 + rng.normal(size=(500, 1, 60)) + rng.normal([[0.0], [0.1]], 0.3, (500, 2, 60))
    rows = [paired_differences(each, each) for each in errors]
    assert rows[0]["bias_p"] == pytest.approx(stats.ttest_rel(*errors[0]).pvalue)
    assert rows[0]["rmse_p"] == pytest.approx(stats.ttest_rel(*errors[0] ** 2).pvalue)
    for name in ("bias_difference", "rmse_difference"):
        spread = np.std([row[name] for row in rows])
        assert np.mean([row[f"{name}_se"] for row in rows]) == pytest.approx(spread, rel=0.1)


def test_figures_take_any_names_and_the_users_style(tmp_path):
    names = ["plugin", r"$\mine", "_other"]
    rows = [
        {"method": name, "beta": 0.1, "counts": 1e5, "bias": 0.1, "sd": 0.2, "rmse": 0.3} for name in names
    ]
    with (tmp_path / "results.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    with matplotlib.rc_context({"lines.linewidth": 7}):
        figure = mp.plots.bias_variance_figure(mp.read_table(tmp_path / "results.csv"))
    mp.plots.save_figure(figure, tmp_path / "figure")
    lines = figure.legends[0].get_lines()
    assert len({line.get_color() for line in lines}) == 3 and lines[0].get_linewidth() == 7


@pytest.mark.parametrize(
    ("penalty", "options", "message"),
    [
        (
            lambda boundary, problem: mp.uniform_weights(problem.projector.grid),
            {},
            "Weights, which is no penalty",
        ),
        (lambda boundary, problem: None, {"parameters": {"knee": 1}}, "no parameter 'knee'"),
    ],
)
def test_a_method_that_is_wrongly_made_is_told_so(penalty, options, message):
    projector = mp.matrix_projector(np.ones((3, 4)), mp.Grid.centred((2, 2), 1.0))
    with pytest.raises(mp.InputError, match=message):
        mp.estimate(
            mp.Problem.of(np.ones(3), projector),
            None,
            mp.Method("mine", penalty, None),
            1,
            mp.Options(**options),
        )


def test_a_global_that_changes_between_two_sweeps_counts(tmp_path):
    width = [1.0]

    def scheme(first, second):
        return 1.0 * (abs(first + second) > width[0])

    config = mp.Sweep(methods="plugin", weights=scheme, beta=0.1, boundary_sd=0, **SMALL)
    (narrow,) = mp.sweep(config, checkpoint=tmp_path)
    width[0] = 3.0
    assert mp.sweep(config, checkpoint=tmp_path)[0]["image_rmse"] != narrow["image_rmse"]


@pytest.mark.parametrize("name", ["image_rmse", "uptake_error", "beta", "bias_se"])
def test_a_metric_cannot_take_the_place_of_a_standard_figure(name):
    with pytest.raises(mp.InputError, match="another name"):
        mp.sweep(mp.Sweep(methods="osem", beta=0, boundary_sd=0, metrics=lambda *_: {name: 1.0}, **SMALL))


def test_joined_tables_can_be_drawn():
    row = {"method": "plugin", "beta": 0.1, "counts": 1e5, "bias": 0.1, "sd": 0.2, "rmse": 0.3}
    rows = [row, row | {"overconfidence": 2.0}]
    assert len(mp.plots.bias_variance_figure(rows).axes) == 2
    assert len(mp.plots.rmse_map_figure(rows).axes[0].get_yticks()) == 2
