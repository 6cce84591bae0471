import os
import subprocess
import sys

SCRIPT = """
import numpy as np
import margpl as mp

geometry = mp.SpectGeometry.circular(10, 12, 1, 4.0, 40.0)
alone = mp.spect_projector(geometry, mu=None, collimator=mp.Collimator(0.02, 1.0))
spread = mp.spread_over_devices(alone)
counts = np.random.default_rng(0).poisson(alone.forward(np.full((12, 12), 5.0)))
one, several = (mp.osem(counts, projector, 2, 2).image for projector in (alone, spread))
assert len(several.devices()) == 3
np.testing.assert_allclose(several, one, rtol=1e-4, atol=1e-4)
"""


def test_three_devices_give_the_image_of_one():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    finished = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
