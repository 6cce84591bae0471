"""Attenuation maps: per cm where users hold them, per mm inside projectors."""

import numpy as np

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.projectors.materials import attenuation_of
from margpl.pytrees import is_concrete

# Soft tissue is between 0.09 and 0.4 per cm at the energies in use, so other units fall outside.
_LEAST, _MOST = 0.04, 1.0
TISSUE_PER_CM = 0.05  # Anything above this is taken for the body.
AIR_PER_CM = 0.015  # Below any lung's.
_CT_KEV = 70.0  # The effective energy of a CT's beam at 120 kV.
_FAT_HU = -50.0


def attenuation_from_ct(ct: Image, energy_kev: float) -> Image:
    """Attenuation per cm from Hounsfield units: a mix of air and water below 0, of water and bone above."""
    hounsfield = np.asarray(ct.values, np.float32)
    if not hounsfield.min() < _FAT_HU:
        raise InputError(
            f"The CT is not in Hounsfield units: its values run from {hounsfield.min():g} to "
            f"{hounsfield.max():g}, and air is −1000. If it is attenuation per cm, give it as --mu."
        )
    water, bone = attenuation_of("water", energy_kev), attenuation_of("bone", energy_kev)
    bone_hu = 1000 * (attenuation_of("bone", _CT_KEV) / attenuation_of("water", _CT_KEV) - 1)
    # Scanners pad the corners with values below air's.
    mu = water * (1 + hounsfield.clip(-1000, 0) / 1000) + (bone - water) * hounsfield.clip(0) / bone_hu
    return Image(mu, ct.grid)


def attenuation_per_mm(mu: Image) -> Image:
    """Convert a map from per cm, and refuse one that is plainly in other units."""
    if is_concrete(mu):
        _check_units(np.asarray(mu.values))
    return Image(mu.values.clip(0) / 10, mu.grid)


def _check_units(values: np.ndarray) -> None:
    if not values.min() > -_LEAST:
        raise InputError(
            f"Attenuation cannot be negative, but the map goes down to {values.min():g}. "
            "If these are Hounsfield units, give the file as --ct (in Python, use attenuation_from_ct)."
        )
    matter = np.sort(values[values > 0])
    if matter.size:
        # The upper quartile by mass is soft tissue, even in a field of view that is mostly lung.
        mass = np.cumsum(matter, dtype=float)
        typical = matter[np.searchsorted(mass, 0.75 * mass[-1])]
        if not _LEAST <= typical <= _MOST:
            raise InputError(
                "Attenuation must be per cm (water is 0.15 in SPECT, 0.096 in PET), "
                f"but the map's typical value is {typical:.3g}."
            )
