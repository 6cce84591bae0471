import numpy as np
import pytest

import margpl as mp
from margpl.simulation.scene import make_scene


@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_model_explains_the_finer_data_at_the_true_scale(dimensions):
    config = mp.Sweep(scanner={"modality": "PET", "dimensions": dimensions, "size": 20, "views": 8})
    phantom, geometry = config.phantom.load(config.scanner)
    scene = make_scene(phantom, geometry, config.scanner.blur, additive_share=0.3, tabulate=False)
    assert scene.activity.shape == (20, 20, 21)[:dimensions]
    assert np.max(phantom.mu.values) == pytest.approx(0.096)
    modelled = np.asarray(scene.projector.forward(scene.activity) + scene.additive)
    assert scene.additive * modelled.size == pytest.approx(0.3)
    assert modelled.sum() == pytest.approx(1, abs=0.01)
    assert 1e-3 < np.linalg.norm(modelled - scene.projections) / np.linalg.norm(modelled) < 0.04
    with pytest.raises(mp.InputError, match="σ in mm for PET"):
        make_scene(phantom, geometry, mp.Collimator(0.01, 1.0))


@pytest.mark.parametrize("table", ['modality = "pet"\npsf = [0, 2]', "span = 1"])
def test_a_setting_of_the_other_modality_is_refused(tmp_path, table):
    (tmp_path / "sweep.toml").write_text(f"[scanner]\n{table}")
    with pytest.raises(mp.InputError, match="does not apply"):
        mp.read_sweep(tmp_path / "sweep.toml")
