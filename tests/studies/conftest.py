import numpy as np
import pytest

import margpl as mp
from tests.studies.support import COUNTS, DISC, GEOMETRY


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mp.write_projections("scan.hs", mp.Scan(COUNTS, GEOMETRY))
    mp.write_projections("late.hs", mp.Scan(COUNTS / 2, GEOMETRY))
    mp.write_image("lesion.nii", DISC)
    np.savetxt("same.txt", np.eye(4))
