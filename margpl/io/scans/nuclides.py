"""Radionuclides: their half-lives, the photons that are imaged, and the ways in which files name them."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from margpl.projectors.materials import attenuation_of

HOUR, DAY = 3600.0, 86400.0
# The share of photons that interact in the usual crystal, 9.5 mm of sodium iodide, by energy in keV.
_STOPPED = {80: 1.0, 100: 0.997, 150: 0.88, 200: 0.68, 300: 0.44, 400: 0.34, 511: 0.28}
_TYPICAL_DEPTH_CM = 10.0


class Nuclide(NamedTuple):
    """A nuclide with no lines is imaged by its bremsstrahlung.

    Attributes:
        codes: SNOMED's, old and new, as in DICOM PS3.16, CID 18 and CID 4020.
        yields: Each line's photons per decay, where there are several lines.
    """

    name: str
    element: str
    half_life: float
    lines_kev: tuple[float, ...]
    codes: tuple[str, ...]
    yields: tuple[float, ...] = (1.0,)


NUCLIDES = (
    Nuclide("Tc-99m", "technetium", 6.007 * HOUR, (140.5,), ("C-163A8", "72454006")),
    Nuclide("I-123", "iodine", 13.22 * HOUR, (159.0,), ("C-114A4", "21572004")),
    Nuclide("I-131", "iodine", 8.023 * DAY, (364.5,), ("C-114B1", "1368003")),
    Nuclide("In-111", "indium", 2.805 * DAY, (171.3, 245.4), ("C-145A4", "56609000"), (0.906, 0.941)),
    Nuclide("Lu-177", "lutetium", 6.644 * DAY, (112.9, 208.4), ("C-101ED", "447553000"), (0.062, 0.104)),
    Nuclide(
        "Ga-67", "gallium", 3.261 * DAY, (93.3, 184.6, 300.2), ("C-131A2", "2008008"), (0.381, 0.210, 0.166)
    ),
    # Its first line stands for all of mercury's K X-rays, from 69 to 83 keV.
    Nuclide("Tl-201", "thallium", 3.042 * DAY, (70.8, 167.4), ("C-138A9", "60057003"), (0.94, 0.100)),
    Nuclide("Sm-153", "samarium", 46.28 * HOUR, (103.2,), ("C-B1134", "419804008")),
    Nuclide("Ho-166", "holmium", 26.81 * HOUR, (80.6,), ("C1943",)),
    Nuclide("Re-188", "rhenium", 17.00 * HOUR, (155.0,), ("C-1018D", "423578007")),
    Nuclide("Co-57", "cobalt", 271.8 * DAY, (122.1,), ("C-144A3", "27054007")),
    Nuclide("Y-90", "yttrium", 64.04 * HOUR, (), ("C-162A7", "14691008")),
    Nuclide("Sr-89", "strontium", 50.57 * DAY, (), ()),
    Nuclide("P-32", "phosphorus", 14.27 * DAY, (), ()),
    Nuclide("F-18", "fluorine", 1.829 * HOUR, (511.0,), ("C-111A1", "77004003")),
    Nuclide("Ga-68", "gallium", 1.130 * HOUR, (511.0,), ("C-131A3", "35337001")),
    Nuclide("C-11", "carbon", 0.3394 * HOUR, (511.0,), ("C-105A1", "40565003")),
)


def effective_energy(lines_kev: Sequence[float], yields: Sequence[float]) -> float:
    """The one energy that loses as many counts, from a typical depth in water, as these lines together."""
    if len(set(lines_kev)) == 1:
        return lines_kev[0]

    def transmission(energy: float) -> float:
        return float(np.exp(-_TYPICAL_DEPTH_CM * attenuation_of("water", energy)))

    counts = np.multiply(yields, np.interp(lines_kev, list(_STOPPED), list(_STOPPED.values())))
    together = np.average(list(map(transmission, lines_kev)), weights=counts)
    return float(brentq(lambda energy: transmission(energy) - together, min(lines_kev), max(lines_kev)))


def nuclides_named(texts: Iterable[str]) -> list[Nuclide]:
    """The nuclides of which any of these texts is the code, or holds the name.

    >>> [found.name for found in nuclides_named(["^99m^Technetium", "Lu177_SC", "C-114A4", "window 111"])]
    ['Tc-99m', 'I-123', 'Lu-177']
    """
    texts = list(texts)

    def is_named(nuclide: Nuclide) -> bool:
        symbol, mass = nuclide.name.rstrip("m").split("-")
        element, gap = f"({symbol}|{nuclide.element})", r"[\W_]*"
        name = rf"(?<![a-z]){element}{gap}{mass}(?!\d)|(?<!\d){mass}m?{gap}{element}(?![a-z])"
        return any(text in nuclide.codes or re.search(name, text, re.IGNORECASE) for text in texts)

    return list(filter(is_named, NUCLIDES))
