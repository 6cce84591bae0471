"""Linear attenuation of water, bone and lead, from NIST's tables (Hubbell and Seltzer)."""

import numpy as np

from margpl.errors import InputError

_KEV = (50, 60, 80, 100, 150, 200, 300, 400, 500, 600)
# Density in g/cm³, energies in keV, and mass attenuation in cm²/g with coherent scattering.
_MATERIALS = {
    "water": (1.0, _KEV, (0.2269, 0.2059, 0.1837, 0.1707, 0.1505, 0.1370, 0.1186, 0.1061, 0.09687, 0.08956)),
    "bone": (1.92, _KEV, (0.4242, 0.3148, 0.2229, 0.1855, 0.1480, 0.1309, 0.1113, 0.09908, 0.09022, 0.08332)),
    "lead": (
        11.35,
        (*_KEV[:3], 88.004, 88.005, *_KEV[3:]),  # The K edge.
        (8.041, 5.021, 2.419, 1.910, 7.683, 5.549, 2.014, 0.9985, 0.4031, 0.2323, 0.1614, 0.1248),
    ),
}


def attenuation_of(material: str, energy_kev: float) -> float:
    """Per cm, for "water", cortical "bone" or "lead".

    >>> round(attenuation_of("water", 140.5), 3)
    0.154
    """
    density, energies, per_gram = _MATERIALS[material]
    if not energies[0] <= energy_kev <= energies[-1]:
        raise InputError(
            f"The photon energy must be from {energies[0]} to {energies[-1]} keV, not {energy_kev:g}."
        )
    return density * float(np.exp(np.interp(np.log(energy_kev), np.log(energies), np.log(per_gram))))
