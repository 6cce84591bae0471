import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import margpl as mp
from margpl.geometry.placement import transformed
from margpl.geometry.registration import register

MOVE = np.eye(4)
MOVE[:3] = np.c_[Rotation.from_rotvec([8, -9, 7], degrees=True).as_matrix(), [300, -150, 420]]


def tissues(seed, levels):
    """Four tissues in blobs, with noise."""
    random = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(random.normal(size=(56, 56, 56)), 3)
    values = ndimage.gaussian_filter(np.take(levels, np.digitize(field / field.std(), [-0.7, 0, 0.7])), 0.6)
    return mp.Image(
        values + 0.02 * np.ptp(levels) * random.normal(size=field.shape), mp.Grid.centred(field.shape, 3.0)
    )


def cropped(image):
    return mp.Image(
        image.values[26:54, 3:33, 20:50:2],
        mp.Grid.from_affine(
            (28, 30, 15), image.grid.window((26, 3, 20), (1, 1, 1)).affine @ np.diag([1, 1, 2, 1])
        ),
    )


def errors(anatomy, found):
    return np.linalg.norm(transformed(anatomy, found @ MOVE).grid.corners() - anatomy.grid.corners(), axis=1)


def test_a_distant_turned_crop_of_another_contrast_is_found():
    ct, mri = tissues(0, [-1000.0, -100, 50, 700]), cropped(tissues(0, [0.0, 900, 400, 150]))
    found = register(transformed(mri, MOVE), ct)
    assert errors(mri, found).max() < 1
    # The same sums whichever is called the anatomy, so this also shows that runs repeat.
    np.testing.assert_allclose(register(ct, transformed(mri, MOVE)) @ found, np.eye(4), atol=1e-9)


def test_images_with_nothing_in_common_are_refused():
    ct = tissues(0, [-1000.0, -100, 50, 700])
    with pytest.raises(mp.InputError, match="Registration failed"):
        register(cropped(tissues(1, [0.0, 900, 400, 150])), ct)
    with pytest.raises(mp.InputError, match="uniform"):
        register(mp.Image(0 * ct.values, ct.grid), ct)


def test_the_lesion_studys_misregistration_is_found_from_its_attenuation_map(data):
    mri = mp.read_image(data / "lesion-study/mri.hv")
    found = register(transformed(mri, MOVE), mp.read_image(data / "lesion-study/mu.hv")) @ MOVE
    # The MRI is off by (2.5, -2, 1) mm along the scanner's axes, which are opposite to RAS.
    np.testing.assert_allclose((found - np.eye(4)) @ [-27, 19, -5, 1], [2.5, -2, 1, 0], atol=0.5)
