import jax
import numpy as np
import pytest

import margpl as mp
from margpl.checks.elements.search import faulty_elements
from margpl.projectors.scaled import scaled_projector
from tests.checks.scenes import ACTIVITY, GRID, TISSUE, model, scan, true_model


def with_gain(counts, bins, gain):
    """A dead element gets stray counts, and a hot one the most that 16 bits hold."""
    counts, faulty = counts.copy(), np.zeros(counts.shape, bool)
    faulty[bins] = True
    counts[bins] = 65535 if gain == np.inf else np.round(gain * counts[bins])
    counts.flat[np.flatnonzero(faulty)[::300]] += 1
    return counts, faulty


@pytest.mark.parametrize(
    ("modality", "bins", "gain", "said"),
    [
        ("SPECT", np.s_[:, 19:21], 0, "dead or weak in columns 19–20."),
        ("SPECT", np.s_[10:26, 10:12], 0, "dead or weak in columns 10–11 of views 10–25."),
        ("SPECT", np.s_[:, :8], 0, "dead or weak in columns 0–7."),
        ("SPECT", np.s_[:, 20], 0.5, "dead or weak in column 20."),
        ("SPECT", np.s_[:, :, 12], 0, "dead or weak in row 12."),
        ("SPECT", np.s_[:, :, 18:], 0, "dead or weak in rows 18–23."),
        ("SPECT", np.s_[:, 16:20, 8:11], 0, "dead or weak in columns 16–19 of rows 8–10."),
        ("SPECT", np.s_[5:9], 0, "dead in views 5–8."),
        ("SPECT", np.s_[::2], 0, "dead in views 0, 2, 4, 6, …."),
        ("SPECT", np.s_[7, 16, 12], np.inf, "hot in column 16 of row 12 of view 7."),
        ("SPECT", np.s_[:, 20, 12], np.inf, "hot in column 20 of row 12."),
        ("SPECT", np.s_[:, 20], 3, "hot in column 20."),
        ("SPECT", np.s_[3], 10, "hot in view 3."),
        ("PET", np.s_[:, 19:21], 0, "dead or weak in columns 19–20."),
        ("PET", np.s_[:, :, 12], 0, "dead in row 12."),
        ("PET", np.s_[5:9], 0, "dead in views 5–8."),
        ("PET", np.s_[7, 16, 12], np.inf, "hot in column 16 of row 12 of view 7."),
    ],
)
def test_the_faulty_elements_and_no_others_are_left_out(modality, bins, gain, said):
    counts, projector, additive = scan(modality)
    counts, faulty = with_gain(counts, bins, gain)
    live, (note,) = faulty_elements(counts, projector, additive)
    assert np.array_equal(live, ~faulty) and said in note


@pytest.mark.parametrize(
    ("bins", "gain"),
    [(np.s_[:, 19:21], 0), (np.s_[:, :, 12], 0), (np.s_[5:9], 0), (np.s_[7, 16, 12], np.inf)],
)
def test_a_problem_with_faulty_elements_gives_the_lesion_of_a_sound_one(bins, gain):
    counts, projector, additive = scan("SPECT")

    def lesion_of(problem):
        image = mp.osem(problem.counts, problem.projector, 10, 4, additive=problem.additive).image
        return np.asarray(image)[ACTIVITY > 30].mean()

    sound = mp.Problem.of(counts, projector, additive)
    faulty = mp.Problem.of(with_gain(counts, bins, gain)[0], projector, additive)
    assert not sound.left_out and len(faulty.left_out) == 1
    # The lesion gives over 10⁵ counts, so losing some of them adds well under 1% of noise.
    assert lesion_of(faulty) == pytest.approx(lesion_of(sound), rel=0.02)
    assert jax.jit(lambda problem: problem.scaled(2))(faulty).left_out == faulty.left_out


def test_a_hot_bin_does_not_make_the_rest_of_a_faint_scan_look_dead():
    counts, projector, additive = scan("SPECT", ACTIVITY / 100)
    counts, faulty = with_gain(counts, np.s_[7, 16, 12], np.inf)
    assert np.array_equal(faulty_elements(counts, projector, additive).live, ~faulty)


def points(*places):
    activity = np.zeros(GRID.shape)
    activity[tuple(np.transpose(places))] = 1e5
    return activity


SOURCES = {
    "patient": ACTIVITY,
    "few counts": ACTIVITY / 200,
    "very many counts": ACTIVITY * 1e4,
    "point in a patient": ACTIVITY + points((22, 12, 9)),
    "points": points((16, 16, 4), (29, 16, 12), (10, 20, 12)),
    "line on the axis": points(*[(16, 16, row) for row in range(24)]),
    "short source": 100 * ACTIVITY * (np.abs(np.arange(24) - 10) < 3),
    "two legs": 100 * ACTIVITY * (np.abs(np.arange(32) - 15.5) > 3)[:, None, None],
}


@pytest.mark.parametrize("modality", ["SPECT", "PET"])
@pytest.mark.parametrize("source", SOURCES)
def test_sources_are_not_faults(modality, source):
    live, notes = faulty_elements(*scan(modality, SOURCES[source], scatter=0))
    assert live.all() and not notes


def test_what_the_model_already_knows_is_no_fault():
    counts = scan("PET", scatter=0).counts
    efficiencies = np.ones(counts.shape)
    efficiencies[:, 10:12] = efficiencies[4] = efficiencies[9, 20] = 0
    assert not faulty_elements(counts * efficiencies, scaled_projector(true_model("PET"), efficiencies)).notes


def test_a_step_in_a_wrong_map_is_no_fault_of_the_detector():
    assert not faulty_elements(scan("SPECT").counts, model("SPECT", TISSUE * (np.arange(24) > 9))).notes


def test_planes_beyond_a_short_pet_source_are_measured_zeros():
    assert faulty_elements(np.full((32, 37, 24), 50) * (np.arange(24) % 2), true_model("PET")).live.all()


@pytest.mark.parametrize("shape", [(48,), (12, 4), (6, 2, 2, 2)])
def test_a_custom_model_is_checked_by_view(shape):
    projector = mp.matrix_projector(np.ones((48, 4)), mp.Grid.centred((2, 2), 1.0), shape)
    counts = np.full(shape, 100.0)
    counts[2] = 0
    assert np.array_equal(faulty_elements(counts, projector).live, (counts > 0) | (len(shape) == 1))
