import csv
import dataclasses
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from margpl.simulation.population import errors, measured
from margpl.simulation.population.body import draw_body
from margpl.simulation.population.fields import gaussian_field
from margpl.simulation.population.patient import with_region
from margpl.simulation.population.scanners import BODY_GRID, GRID, in_field
from margpl.simulation.population.scene import patient_scene
from margpl.simulation.population.site import Kind, draw_site
from margpl.simulation.population.study import KINDS
from tests.support import relative_error

EXACT = mp.InputErrors(psf=0, mu=0, scatter=0, mask_mm=0, registration_mm=0)


@pytest.fixture(scope="module")
def body():
    return draw_body(np.random.default_rng(0), BODY_GRID)


def centroid(image):
    return image.grid.to_world(ndimage.center_of_mass(image.values))


def test_a_field_has_its_stated_variance_and_correlation():
    rng, grid = np.random.default_rng(0), mp.Grid.centred((24, 20, 16), 2.0)
    fields = np.stack([gaussian_field(rng, grid, 4.0) for _ in range(40)])
    assert np.mean(fields**2) == pytest.approx(1, abs=0.05)
    assert np.mean(fields[:, 2:] * fields[:, :-2]) == pytest.approx(np.exp(-0.5), abs=0.05)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_has_its_volume_and_its_uptake_within_the_body_and_the_field(body, name):
    rng, kind = np.random.default_rng(1), KINDS[name]
    volume = np.sqrt(np.prod(kind.volume_ml))
    site = draw_site(rng, kind, volume, body, BODY_GRID, 32 * 4.4)
    pattern, share = kind.pattern(rng, site), site.embed(site.share)
    assert in_field(share * (body.depth > 0)).sum() * BODY_GRID.voxel_ml == pytest.approx(volume, rel=0.02)
    # Only the region's own activity changes with its contrast.
    low, high = (with_region(body, site, pattern._replace(spill=0.0), contrast) for contrast in (3, 5))
    for added in (high.body.uptake - low.body.uptake, high.emitted - low.emitted):
        assert added.sum() == pytest.approx(2 * share.sum(), rel=0.002)


def test_a_drawn_ball_errs_by_a_tenth_of_its_radius_and_a_quarter_of_that_variance_is_common(body):
    rng = np.random.default_rng(2)

    def ball(rng, grid, radius):
        return 1 - np.linalg.norm(np.asarray(grid.points()) - grid.centre, axis=-1) / radius

    site = draw_site(rng, Kind(None, outline=ball), 4 / 3 * np.pi * 1.6**3, body, BODY_GRID, 32 * 4.4)
    surface = np.abs(site.distance) < 0.5
    moves = np.stack([(errors.drawn_distance(rng, site, None) - site.distance)[surface] for _ in range(150)])
    assert np.sqrt(np.mean(moves**2)) == pytest.approx(1.6, rel=0.08)
    # The smooth field has a mean too: on a sphere, of variance length² / 2 radius².
    assert np.mean(moves.mean(axis=1) ** 2) / 1.6**2 == pytest.approx(0.25 + 0.75 * 0.095, abs=0.11)


@pytest.mark.parametrize("modality", ["low energy", "PET"])
def test_without_errors_the_stated_model_explains_the_counts(modality):
    study = mp.draw_study(1, 0, volume_ml=24, contrast=5, counts=2e6, modality=modality, errors=EXACT)
    modelled = np.asarray(study.projector().forward(study.true_image.values)) + study.additive
    middle = np.s_[..., 4:-4]  # The end rows also see the body beyond the field.
    assert 1e-3 < relative_error(modelled[middle], study.expected[middle]) < 0.03
    assert np.mean((study.counts - study.expected) ** 2 / study.expected) == pytest.approx(1, abs=0.02)
    assert study.counts.sum() == pytest.approx(2e6, rel=0.003) and 0.15 < study.additive.sum() / 2e6 < 0.3
    inside = study.true_region.values > 0.9999
    np.testing.assert_allclose(study.true_image.values[inside], 5 * study.background, rtol=1e-3)
    assert study.true_total == pytest.approx(24 * 5 * study.background, rel=0.01)
    assert study.mask.values.sum() * study.mask.grid.voxel_ml == pytest.approx(24, rel=0.02)
    np.testing.assert_allclose(centroid(study.mask), centroid(study.true_region), atol=0.2)


def test_errors_change_what_is_stated_and_not_the_patient():
    exact = mp.draw_study(2, 1, modality="PET", errors=EXACT)
    wrong = mp.draw_study(
        2, 1, modality="PET", errors=dataclasses.replace(EXACT, scatter=0.15, registration_mm=3)
    )
    np.testing.assert_array_equal(exact.counts, wrong.counts)
    assert 0.02 < relative_error(wrong.additive, exact.additive) < 0.5
    np.testing.assert_allclose(centroid(wrong.mask) - centroid(exact.mask), wrong.true_shift_mm, atol=0.3)
    assert wrong.kind == list(KINDS)[1] and np.linalg.norm(wrong.true_shift_mm) > 1


def test_another_patient_of_a_like_size_compiles_nothing(compilations):
    first = mp.draw_study(4, 0, volume_ml=15, modality="PET").boundary()
    compilations.clear()
    second = mp.draw_study(5, 0, volume_ml=12, modality="PET").boundary()
    assert not compilations
    assert first.shapes[0].distances.shape == second.shapes[0].distances.shape


def test_a_sweep_can_use_a_patient_with_the_physics_misstated():
    config = mp.Sweep(phantom={"kind": "textured", "seed": 3, "volume_ml": 30}, scanner={"modality": "pet"})
    scene = patient_scene(config.phantom.kind, 3, config.scanner.modality, 30)
    study = mp.draw_study(3, 0, "textured", volume_ml=30, modality="PET")
    scale = study.expected.sum()
    assert relative_error(scale * scene.projections, study.expected) < 1e-5
    assert relative_error(scale * scene.additive, study.additive) < 1e-5
    assert float(scene.outline.size()) == pytest.approx(30e3, rel=0.05)
    assert scene.projector.grid == GRID


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('phantom = {kind = "lumpy"}', "not one of even"),
        ('phantom = {kind = "even", size = 0.1}', "does not apply"),
        ("phantom = {volume_ml = 3}", "needs a kind"),
        ('phantom = {kind = "even"}\nscanner = {views = 3}', "its own scanner"),
    ],
)
def test_settings_that_do_not_suit_a_patient_are_refused(tmp_path, toml, message):
    (tmp_path / "sweep.toml").write_text(toml)
    with pytest.raises(mp.InputError, match=message):
        mp.read_sweep(tmp_path / "sweep.toml")


@pytest.mark.parametrize("given", [{"kind": "lumpy"}, {"modality": "CT"}, {"counts": 0}, {"volume_ml": 5000}])
def test_impossible_studies_are_refused(given):
    with pytest.raises(mp.InputError):
        mp.draw_study(0, **given)


def test_the_ranges_are_those_that_were_measured():
    with (Path(__file__).parents[2] / "results/real_regions.csv").open() as file:
        low, median, high, *_ = csv.DictReader(file)
    for name in ("log_sd", "correlation_over_radius"):
        assert getattr(measured, name.upper()) == pytest.approx(
            (float(low[name]), float(high[name])), rel=0.02
        )
    assert float(median["surroundings_log_sd"]) == pytest.approx(measured.SURROUNDINGS_LOG_SD, rel=0.02)
