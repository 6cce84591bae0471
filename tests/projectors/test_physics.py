import numpy as np
import pytest

import margpl as mp
from margpl.projectors.attenuation import attenuation_from_ct


def from_ct(values, energy):
    image = mp.Image(np.array([values], float), mp.Grid.centred((1, len(values)), 1.0))
    return np.asarray(attenuation_from_ct(image, energy).values)[0]


@pytest.mark.parametrize(
    ("energy", "water", "bone"), [(60, 0.206, 0.604), (140, 0.154, 0.295), (511, 0.096, 0.172)]
)
def test_padding_air_lung_water_and_bone(energy, water, bone):
    found = from_ct([-3024, -2000, -1000, -700, 0, 1575], energy)
    np.testing.assert_allclose(found, [0, 0, 0, 0.3 * water, water, bone], rtol=0.015)


@pytest.mark.parametrize(
    ("values", "energy", "message"),
    [([0, 0.15], 140, "--mu"), ([24, 1024], 140, "not in Hounsfield"), ([-1000, 0], 0.14, "50 to 600 keV")],
)
def test_a_ct_in_other_units_is_refused(values, energy, message):
    with pytest.raises(mp.InputError, match=message):
        from_ct(values, energy)


def test_the_blur_of_holes_and_crystal_adds_in_quadrature():
    # At 150 keV the mean free path in lead is 0.437 mm, which leaves 25 mm of these holes.
    collimator = mp.Collimator.from_holes(1.5, 25.875, intrinsic_fwhm_mm=4.0, energy_kev=150)
    fwhm = 2.3548 * collimator.sigma(np.array([0, 25, 100]))
    np.testing.assert_allclose(fwhm, [np.hypot(1.5, 4), 5, 8.5], rtol=1e-4)
    with pytest.raises(mp.InputError, match="width and then the length"):
        mp.Collimator.from_holes(25, 1.5, 4.0, 140)


@pytest.mark.parametrize("modality", ["spect", "pet"])
def test_optical_depths_give_the_change_in_counts_with_attenuation(modality):
    grid = mp.Grid.centred((12, 12), 8.0)
    image = np.random.default_rng(0).uniform(1, 2, grid.shape)

    def model(scale):
        mu = mp.Image(np.full(grid.shape, 0.12 * scale), grid)
        if modality == "pet":
            return mp.pet_projector(mp.PetGeometry.cylindrical(1, 32, 100.0, 4.0, bins=8), mu=mu, grid=grid)
        geometry = mp.SpectGeometry.circular(6, 12, 1, 8.0, 90.0)
        return mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0.02, 2.0))

    expected = np.log(model(0.99).forward(image) / model(1.01).forward(image)) / 0.02
    np.testing.assert_allclose(model(1).optical_depths(image), expected, rtol=2e-3)


def test_a_map_that_is_mostly_lung_is_per_cm():
    geometry = mp.SpectGeometry.circular(4, 10, 1, 5.0, 80.0)
    mu = mp.Image(np.where(np.arange(10) < 9, 0.025, 0.15) * np.ones((10, 1)), geometry.grid())
    projector = mp.spect_projector(geometry, mu=mu, collimator=mp.Collimator(0, 0))
    np.testing.assert_allclose(projector.mu, mu.values, atol=1e-6)
