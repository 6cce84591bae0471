import json

import numpy as np
import pytest
from scipy import ndimage

import margpl as mp
from margpl.checks.misfit import misfits
from tests.checks.scenes import ACTIVITY, GRID, SPECT, TISSUE, model, scan
from tests.support import ellipsoid, sphere

BOTH = pytest.mark.parametrize("modality", ["SPECT", "PET"])
ROWS = np.arange(24)
USUAL_ERRORS = {"psf_sd": 0.05, "additive_sd": 0.15, "mu_sd": 0.02}


def balls_at(*rows):
    return mp.Boundary.exact(*(sphere(np.asarray(GRID.to_world((16, 16, row))), 6.0) for row in rows))


def checked(counts, projector, additive=0.0, boundary=None, **errors):
    return misfits(mp.Problem.of(counts, projector, additive), boundary, **USUAL_ERRORS | errors)


def reason_for(counts, projector, additive=0.0, **errors):
    """Why a region in the middle has no interval."""
    return checked(counts, projector, additive, balls_at(11), **errors).reasons[0]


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
        found = checked(counts, projector, scatter * additive, balls_at(11))
        assert found.reasons == [None] and not found.notes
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
    assert not checked(counts, projector).notes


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
    found = checked(counts, model(modality, **change), additive, balls_at(11))
    assert found.reasons == found.notes and cause in found.reasons[0]


@pytest.mark.parametrize(("modality", "density"), [("SPECT", 0.096 / 0.15), ("PET", 0.135 / 0.096)])
def test_a_map_for_another_energy(modality, density):
    counts, _, additive = scan(modality)
    assert "another energy" in reason_for(counts, model(modality, density * TISSUE), additive)


def test_sigma0_in_cm():
    counts, _, additive = scan("SPECT")
    assert "in mm, not cm" in reason_for(counts, model("SPECT", sigma0=0.1466), additive)


@BOTH
def test_scatter_that_is_counted_twice(modality):
    counts, projector, additive = scan(modality)
    for given in [(counts, projector, 2 * additive), (np.maximum(counts - additive, 0), projector, additive)]:
        assert "additive term is too large" in reason_for(*given)


def test_an_error_that_is_stated_is_forgiven():
    counts, projector, additive = scan("SPECT")
    assert reason_for(counts, projector, 2 * additive, additive_sd=0.5) is None


@pytest.mark.parametrize("voxels", [(3, 0, 0), (0, 3, 0), (0, 0, 3)])
def test_a_patient_who_moves_halfway(voxels):
    counts, projector, _ = scan("SPECT", scatter=0)
    later = model("SPECT", shifted(TISSUE, voxels)).forward(shifted(ACTIVITY, voxels))
    counts[16:] = np.random.default_rng(1).poisson(later[16:])
    assert "seems to have moved" in reason_for(counts, projector)


def test_heads_of_unequal_sensitivity():
    counts, projector, _ = scan("SPECT", scatter=0)
    counts[16:] = np.round(0.7 * counts[16:])
    assert "heads' sensitivity" in reason_for(counts, projector)


def test_bins_that_are_left_out_are_not_judged():
    counts, projector, additive = scan("SPECT")
    counts[:, 19:21] = counts[:, :, 12] = counts[5:9] = 0
    assert not checked(counts, projector, additive).notes


def test_a_short_map_matters_only_to_the_regions_near_its_end():
    counts, _, additive = scan("SPECT")
    found = checked(counts, model("SPECT", TISSUE * (ROWS > 5)), additive, balls_at(3, 9, 15))
    (note,) = found.notes
    assert "slices 0–5" in note and found.reasons == [note, note, None]


def test_slices_of_lung_are_not_missing_from_the_map():
    projector = model("SPECT", TISSUE * np.where(ROWS > 9, 1, 0.25))
    assert not checked(np.random.default_rng(0).poisson(projector.forward(ACTIVITY)), projector).notes


def test_a_source_beyond_the_grid():
    counts, projector, _ = scan("SPECT", scatter=0)
    columns = np.round(15.5 - 19 * np.cos(SPECT.angles)).astype(int)
    source = np.exp(-((np.arange(32) - columns[:, None]) ** 2) / 2)
    assert "--width" in reason_for(counts + np.round(400 * source)[..., None], projector)


def test_a_slice_is_checked_as_a_volume_is():
    geometry = mp.SpectGeometry.circular(24, 24, 1, 5.0, 80.0)
    grid = geometry.grid()

    def with_body(radius):
        mu = mp.Image(0.15 * ellipsoid(grid, 0, radius), grid)
        return mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0.02, 1.5))

    counts = np.random.default_rng(0).poisson(with_body(50.0).forward(50 * ellipsoid(grid, 0, 50.0)))
    assert not checked(counts, with_body(50.0)).notes
    assert "does not match the patient" in checked(counts, with_body(38.0)).notes[0]


@pytest.mark.parametrize("shape", [(240,), (12, 5, 2, 2)])
def test_a_custom_model_is_judged_by_its_residual(shape):
    rng, grid = np.random.default_rng(0), mp.Grid.centred((3, 3), 1.0)
    matrix = rng.random((240, 9))
    projector, counts = mp.matrix_projector(matrix, grid, shape), rng.poisson(matrix @ np.full(9, 100.0))
    assert not checked(counts.reshape(shape), projector).notes
    assert checked(counts[::-1].reshape(shape), projector).notes


def test_a_scatter_estimate_that_smoothing_has_carried_past_the_skin_is_sound():
    projector = model("SPECT", narrower(0.7))
    trues = np.asarray(projector.forward(10 * narrower(0.7)), float)
    counts, scatter = np.random.default_rng(0).poisson(1.3 * trues), 0.3 * trues
    assert not checked(counts, projector, ndimage.gaussian_filter(scatter, (0, 1.5, 1.5))).notes
