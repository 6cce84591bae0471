"""Attenuation maps: per cm where users hold them, per mm inside projectors."""

import jax.numpy as jnp
import numpy as np

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.pytrees import is_concrete

# Soft tissue is between 0.09 and 0.4 per cm at the energies in use, so other units fall outside.
_LEAST, _MOST = 0.04, 1.0


def attenuation_per_mm(mu: Image) -> Image:
    """Convert a map from per cm, and refuse one that is plainly in other units."""
    if is_concrete(mu):
        _check_units(np.asarray(mu.values))
    return Image(jnp.maximum(mu.values, 0) / 10, mu.grid)


def _check_units(values: np.ndarray) -> None:
    if not values.min() > -_LEAST:
        raise InputError(
            f"Attenuation cannot be negative, but the map goes down to {values.min():g}. "
            "If these are Hounsfield units, convert them to attenuation per cm."
        )
    matter = np.sort(values[values > 0])
    if matter.size:
        # The median by mass is soft tissue, however much air or lung there is.
        mass = np.cumsum(matter, dtype=float)
        typical = matter[np.searchsorted(mass, mass[-1] / 2)]
        if not _LEAST <= typical <= _MOST:
            raise InputError(
                "Attenuation must be per cm (water is 0.15 at 140 keV), "
                f"but the map's typical value is {typical:.3g}."
            )
