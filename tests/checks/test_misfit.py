import json

import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from margpl.checks.misfit import misfits
from margpl.checks.refit import refit
from margpl.projectors.scaled import scaled_projector
from tests.checks.scenes import ACTIVITY, GRID, SPECT, TISSUE, model, scan

BOTH = pytest.mark.parametrize("modality", ["SPECT", "PET"])
ROWS = np.arange(24)


def checked(counts, projector, additive, **options):
    """From an image that is smooth and far from converged: the check's own refit of a flat one."""
    image = ndimage.gaussian_filter(
        refit(counts, projector, additive, np.ones(projector.grid.shape)).image, 0.5
    )
    return misfits(counts, projector, additive, image, **options)


def narrower(share):
    scales, middle = np.array([1 / share, 1 / share, 1]), (np.array(GRID.shape) - 1) / 2
    return ndimage.affine_transform(TISSUE, np.diag(scales), middle * (1 - scales), order=1)


def shifted(values, voxels):
    return ndimage.shift(values, voxels, order=1)


@BOTH
@pytest.mark.parametrize("scale", [0.01, 1, 500])
def test_a_sound_study_passes_with_the_errors_of_a_clinic(modality, scale):
    counts, _, additive = scan(modality, scale * ACTIVITY)
    for blur, density, scatter in [(1.15, 1.04, 1.3), (0.85, 0.96, 0.0)]:
        projector = model(modality, density * shifted(TISSUE, (0.5, 0, 0)), blur)
        found = checked(counts, projector, scatter * additive)
        assert not found.reasons and not found.notes
    json.dumps(found.statistics, allow_nan=False)


def marker():
    activity = ACTIVITY.copy()
    activity[4:6, 6:8, 10:12] = 2000
    return activity


@BOTH
@pytest.mark.parametrize(
    "activity", [marker(), 40 * np.asarray(TISSUE * (ACTIVITY > 30))], ids=["marker", "lone"]
)
def test_a_marker_outside_the_map_or_a_lesion_alone_is_sound(modality, activity):
    counts, projector, _ = scan(modality, activity)
    assert not checked(counts, projector, np.zeros(counts.shape)).reasons


@BOTH
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tissue": 0 * TISSUE}, "map is empty"),
        ({"tissue": TISSUE * (ROWS > 9)}, "map is too short"),
        ({"tissue": narrower(0.8)}, "does not match the patient"),
        ({"tissue": shifted(TISSUE, (0, 3, 0))}, "does not match the patient"),
        ({"blur": 2.355}, "PSF is too wide"),
        ({"blur": 0.1}, "PSF is narrower"),
    ],
)
def test_a_wrong_model_is_named(modality, change, cause):
    counts, _, additive = scan(modality)
    (reason,) = checked(counts, model(modality, **change), additive).reasons
    assert cause in reason


@pytest.mark.parametrize(
    ("modality", "density", "energy"),
    [("SPECT", 0.096 / 0.15, None), ("SPECT", 0.7, 140), ("PET", 1.55, None)],
)
def test_a_map_for_another_energy(modality, density, energy):
    counts, _, additive = scan(modality)
    (reason,) = checked(counts, model(modality, density * TISSUE), additive, energy_kev=energy).reasons
    assert "another energy" in reason


@BOTH
def test_scatter_that_is_counted_twice(modality):
    counts, projector, additive = scan(modality)
    for given in [(counts, projector, 2 * additive), (np.maximum(counts - additive, 0), projector, additive)]:
        (reason,) = checked(*given).reasons
        assert "additive term is too large" in reason


@pytest.mark.parametrize("voxels", [(3, 0, 0), (0, 3, 0), (0, 0, 3)])
def test_a_patient_who_moves_halfway(voxels):
    counts, projector, additive = scan("SPECT", scatter=0)
    later = model("SPECT", shifted(TISSUE, voxels)).forward(shifted(ACTIVITY, voxels))
    counts[16:] = np.random.default_rng(1).poisson(later[16:])
    assert any("patient moved" in reason for reason in checked(counts, projector, additive).reasons)


def test_heads_of_unequal_sensitivity():
    counts, projector, additive = scan("SPECT", scatter=0)
    counts[16:] = np.round(0.7 * counts[16:])
    (reason,) = checked(counts, projector, additive).reasons
    assert "heads' sensitivity" in reason


def test_bins_that_are_left_out_are_not_judged():
    counts, projector, additive = scan("SPECT")
    live = np.ones(counts.shape)
    live[:, 19:21] = live[:, :, 12] = live[5:9] = 0
    assert not checked(live * counts, scaled_projector(projector, live), live * additive).reasons


def test_a_short_map_matters_only_to_the_regions_near_its_end():
    counts, _, additive = scan("SPECT")
    regions = [GRID.to_world([(16, 16, row), (18, 16, row + 3)]) for row in (2, 7, 14)]
    found = checked(counts, model("SPECT", TISSUE * (ROWS > 5)), additive, region_points=regions)
    assert not found.reasons and "slices 0–5" in found.notes[0]
    assert [len(each) for each in found.region_reasons] == [1, 1, 0]


def test_a_source_beyond_the_grid_is_a_note():
    counts, projector, additive = scan("SPECT", scatter=0)
    columns = np.round(15.5 - 19 * np.cos(SPECT.angles)).astype(int)
    seen = (columns >= 0) & (columns < 32)
    counts[seen, columns[seen]] += 1000
    found = checked(counts, projector, additive)
    assert not found.reasons and "--width" in found.notes[0]


@pytest.mark.parametrize("shape", [(240,), (12, 20), (12, 5, 2, 2)])
def test_a_custom_model_is_judged_by_its_residual(shape):
    rng, grid = np.random.default_rng(0), mp.Grid.centred((3, 3), 1.0)
    matrix, image = rng.random((240, 9)), np.full((3, 3), 100.0)
    projector, counts = mp.matrix_projector(matrix, grid, shape), rng.poisson(matrix @ image.ravel())
    assert not misfits(counts.reshape(shape), projector, 0.0, image).reasons
    assert misfits(counts[::-1].reshape(shape), projector, 0.0, image).reasons
