import dataclasses
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.integrate import quad

import margpl as mp
from margpl.io.scans.calibration import Calibration, view_factors

GEOMETRY = mp.SpectGeometry.circular(views=4, bins=4, rows=2, bin_size=5.0, radius=100.0)
NOON = datetime(2020, 1, 2, 12)
SCAN = mp.Scan(np.zeros((4, 4, 2)), GEOMETRY, seconds=20.0, start=NOON, half_life=3600.0)


def test_without_decay():
    # 1 MBq gives 100 counts/s for 20 s, and its voxel holds an eighth of a millilitre.
    calibration = Calibration.of(dataclasses.replace(SCAN, half_life=None), sensitivity=100)
    assert 2000 * calibration.bq_per_ml(GEOMETRY.grid()) == pytest.approx(8e6)
    assert view_factors(mp.Scan(SCAN.counts, GEOMETRY)).tolist() == [1] * 4


@pytest.mark.parametrize(("hours", "mbq"), [(None, 3), (-2, 12), (1, 1.5)])
def test_a_source_that_decays_under_two_heads(hours, mbq):
    scan = dataclasses.replace(SCAN, seconds=np.array([900, 600, 900, 600]), stops=np.array([1, 0, 1, 0]))
    counts = [quad(lambda t: 3 * 80 * 0.5 ** (t / 3600), *span)[0] for span in [(600, 1500), (0, 600)] * 2]
    reference = None if hours is None else NOON + timedelta(hours=hours)
    calibration = Calibration.of(scan, 80, reference=reference)
    voxel = counts / view_factors(scan)
    np.testing.assert_allclose(voxel * calibration.bq_per_ml(GEOMETRY.grid()) * 0.125, mbq * 1e6)
    assert calibration.reference == (reference or NOON)


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, (0,), "sensitivity must be positive"),
        ({}, (100, 5), "0.05 for 5%"),
        ({"seconds": None}, (100,), "how long a view took"),
        ({"seconds": -1}, (100,), "must be positive"),
        ({"half_life": 0.1}, (100,), "Check both"),
        ({"half_life": None}, (100, 0, NOON), "needs the half-life"),
        ({"start": None}, (100, 0, NOON), "when the scan started"),
        ({}, (100, 0, NOON.replace(year=2021)), "Check its date"),
        ({}, (100, 0, NOON.replace(tzinfo=UTC)), "time zone"),
    ],
)
def test_what_cannot_be_calibrated(changes, arguments, message):
    with pytest.raises(mp.InputError, match=message):
        Calibration.of(dataclasses.replace(SCAN, **changes), *arguments)
