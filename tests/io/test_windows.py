from datetime import datetime

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import margpl as mp
from tests.dicom_files import TC_PEAK, nm_dataset, save

LOWER, UPPER = (112.0, 126.0), (154.0, 161.0)
LUTETIUM = [(187.2, 228.8), (166.4, 187.2), (228.8, 249.6), (101.7, 124.3), (90.4, 101.7), (124.3, 135.6)]


def read(folder, levels, nuclide=None, attributes=None, **choices):
    """`levels` are each window's counts, by its limits."""
    frames = np.stack([np.broadcast_to(level, (1, 6, 2, 4)) for level in levels.values()])
    dataset = nm_dataset(frames, windows=levels, nuclide=nuclide)
    for window in dataset.EnergyWindowInformationSequence:
        window.EnergyWindowName = "Same name"
    dataset.update(attributes or {})
    return mp.read_projections(save(folder / "scan", dataset), **choices)


@pytest.mark.parametrize("nuclide", ["99m Technetium", None])
@pytest.mark.parametrize(
    ("levels", "choices", "scatter"),
    [
        # The lower window has 3 counts per keV, the upper 1, and the photopeak is 28 keV wide.
        ({UPPER: 7, TC_PEAK: 200, LOWER: 42}, {}, 56),
        ({LOWER: 42, UPPER: 7, TC_PEAK: 200}, {"scatter": "dew"}, 42),
        ({LOWER: 42, TC_PEAK: 200}, {}, 42),
        ({TC_PEAK: 200, (92, 125): 99}, {}, 42),
        ({TC_PEAK: 200, (92, 125): 99}, {"dew_weight": 0.5}, 49.5),
        ({LOWER: 42, TC_PEAK: 200}, {"scatter": "none"}, None),
        ({TC_PEAK: 200, UPPER: 7}, {}, None),
        ({TC_PEAK: 200}, {}, None),
    ],
)
def test_the_photopeak_and_its_scatter(tmp_path, nuclide, levels, choices, scatter):
    scan = read(tmp_path, levels, nuclide, **choices)
    assert np.all(np.asarray(scan.counts) == 200) and scan.energy_kev == (140.5 if nuclide else 140)
    assert scan.scatter is None if scatter is None else np.allclose(np.asarray(scan.scatter), scatter)


def test_either_of_two_photopeaks_has_its_own_scatter(tmp_path):
    levels = dict(zip(LUTETIUM, [500, 30, 10, 400, 100, 60], strict=True))
    for window, counts, scatter, energy in [(1, 500, 40, 208.4), (4, 400, 160, 112.9)]:
        scan = read(tmp_path, levels, "^177^Lutetium", window=window)
        np.testing.assert_allclose(
            [scan.counts[0, 0, 0], scan.scatter[0, 0, 0]], [counts, scatter], rtol=1e-6
        )
        assert scan.energy_kev == energy and scan.half_life == pytest.approx(6.644 * 86400)
    for nuclide in ("Lu-177", None):
        with pytest.raises(mp.InputError, match=r"window 4 \(101.7–124.3 keV, Same name\).*--window"):
            read(tmp_path, levels, nuclide)


def test_counts_corrected_for_scatter_are_not_corrected_again(tmp_path):
    assert read(tmp_path, {LOWER: 42, TC_PEAK: 200}, attributes={"CorrectedImage": "SCAT"}).scatter is None


@pytest.mark.parametrize(
    ("levels", "choices", "message"),
    [
        ({TC_PEAK: 9}, {"window": 0}, "no energy window 0"),
        ({TC_PEAK: 9}, {"scatter": "dew"}, "just below"),
        ({TC_PEAK: 9, LOWER: 1}, {"scatter": "tew"}, "just above"),
        ({TC_PEAK: 9}, {"scatter": "best"}, "one of auto"),
        ({TC_PEAK: 9, LOWER: 1}, {"dew_weight": -1}, "positive"),
        ({TC_PEAK: 9, (120, 126): 8}, {}, "--window"),
    ],
)
def test_choices_that_the_windows_do_not_allow(tmp_path, levels, choices, message):
    with pytest.raises(mp.InputError, match=message):
        read(tmp_path, levels, **choices)


@pytest.mark.parametrize(("level", "most_error"), [(2, 0.3), (5000, 1.01)])
def test_smoothing_removes_noise_but_no_counts_and_no_real_detail(tmp_path, level, most_error):
    shape = np.zeros((1, 6, 32, 32))
    shape[..., 8:20, 10:24] = level
    expected = gaussian_filter(shape, (0, 0, 2, 2))
    lower = np.random.default_rng(0).poisson(expected)
    dataset = nm_dataset(np.stack([5 * lower, lower]), windows=[TC_PEAK, LOWER])
    scatter = np.asarray(mp.read_projections(save(tmp_path / "scan", dataset)).scatter).swapaxes(1, 2)
    assert np.linalg.norm(scatter - expected) < most_error * np.linalg.norm(lower - expected)
    np.testing.assert_allclose(scatter.sum(axis=(1, 2)), lower[0].sum(axis=(1, 2)), rtol=1e-5)


def test_interfile_with_windows_heads_and_times(tmp_path):
    head = "number of projections := 3\nextent of rotation := 180\ndirection of rotation := CW\n"
    header = f"""name of data file := scan.s
        number format := unsigned integer
        number of bytes per pixel := 1
        matrix size [1] := 4
        matrix size [2] := 2
        scaling factor (mm/pixel) [1] := 4
        scaling factor (mm/pixel) [2] := 4
        isotope name := I-123
        study date := 2020:01:02
        study time := 12:30:00
        number of energy windows := 2
        energy window lower level [1] := 127
        energy window upper level [1] := 143
        energy window lower level [2] := 143
        energy window upper level [2] := 175
        number of detector heads := 2
        time per projection (sec) := 30
        {head}start angle := 0\nradius := 140
        {head}start angle := 180\nradius := 150
        """
    (tmp_path / "scan.hs").write_text(header)
    np.repeat(np.uint8([10, 20, 100, 200]), 24).tofile(tmp_path / "scan.s")
    scan = mp.read_projections(tmp_path / "scan.hs")
    np.testing.assert_allclose(
        [scan.counts[:, 0, 0], 10 * scan.scatter[:, 0, 0]], [[100] * 3 + [200] * 3] * 2, rtol=1e-6
    )
    assert scan.geometry.radii == (140,) * 3 + (150,) * 3 and scan.stops.tolist() == [0, 1, 2] * 2
    assert (scan.energy_kev, scan.start, scan.seconds[0]) == (159, datetime(2020, 1, 2, 12, 30), 30)
    assert scan.half_life == pytest.approx(13.22 * 3600)
