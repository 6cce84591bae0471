import numpy as np
import pytest

import margpl as mp
from margpl.boundary.cut import is_cut_by_edge

BALL = np.linalg.norm(np.indices((30, 30, 30)) - 14.5, axis=0) < 10


@pytest.mark.parametrize(
    ("values", "is_cut"),
    [
        pytest.param(BALL, False, id="whole"),
        pytest.param(BALL[5:], False, id="touching one side"),
        pytest.param(BALL[5:25, 5:25, 5:25], False, id="cropped to its box"),
        pytest.param(BALL[5:25, 5:25, 6:25:4], False, id="cropped, with thick slices"),
        pytest.param(np.ones((4, 5, 6)), False, id="a box"),
        pytest.param(BALL[..., 14:15], False, id="one slice"),
        pytest.param(BALL[..., 14], False, id="2D"),
        pytest.param(0 * BALL, False, id="empty"),
        pytest.param(BALL[8:], True, id="a cap missing"),
        pytest.param(BALL[:, :, :12], True, id="most missing"),
        pytest.param(BALL[:, :, 10:20], True, id="both ends missing"),
        pytest.param(BALL[5:25, 5:25, 5:17], True, id="cropped too far"),
        pytest.param(0.6 * BALL[10:, :, 14:15], True, id="one slice of probabilities"),
    ],
)
def test_a_mask_is_cut_where_it_ends_bluntly_at_its_border(values, is_cut):
    assert is_cut_by_edge(mp.Image(values, mp.Grid.centred(values.shape, 2.0))) is is_cut
