"""Radionuclides: their half-lives, the photons that are imaged, and the ways in which files name them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

HOUR, DAY = 3600.0, 86400.0


class Nuclide(NamedTuple):
    """`codes` are SNOMED's, old and new, as in DICOM PS3.16, CID 18 and CID 4020."""

    name: str
    element: str
    half_life: float
    lines_kev: tuple[float, ...]
    codes: tuple[str, ...]


NUCLIDES = (
    Nuclide("Tc-99m", "technetium", 6.007 * HOUR, (140.5,), ("C-163A8", "72454006")),
    Nuclide("I-123", "iodine", 13.22 * HOUR, (159.0,), ("C-114A4", "21572004")),
    Nuclide("I-131", "iodine", 8.023 * DAY, (364.5,), ("C-114B1", "1368003")),
    Nuclide("In-111", "indium", 2.805 * DAY, (171.3, 245.4), ("C-145A4", "56609000")),
    Nuclide("Lu-177", "lutetium", 6.644 * DAY, (112.9, 208.4), ("C-101ED", "447553000")),
    Nuclide("Ga-67", "gallium", 3.261 * DAY, (93.3, 184.6, 300.2), ("C-131A2", "2008008")),
    Nuclide("Tl-201", "thallium", 3.042 * DAY, (70.8, 167.4), ("C-138A9", "60057003")),
    Nuclide("Sm-153", "samarium", 46.28 * HOUR, (103.2,), ("C-B1134", "419804008")),
    Nuclide("Ho-166", "holmium", 26.81 * HOUR, (80.6,), ("C1943",)),
    Nuclide("Re-188", "rhenium", 17.00 * HOUR, (155.0,), ("C-1018D", "423578007")),
    Nuclide("Co-57", "cobalt", 271.8 * DAY, (122.1,), ("C-144A3", "27054007")),
    Nuclide("Y-90", "yttrium", 64.04 * HOUR, (), ("C-162A7", "14691008")),
    Nuclide("F-18", "fluorine", 1.829 * HOUR, (511.0,), ("C-111A1", "77004003")),
    Nuclide("Ga-68", "gallium", 1.130 * HOUR, (511.0,), ("C-131A3", "35337001")),
    Nuclide("C-11", "carbon", 0.3394 * HOUR, (511.0,), ("C-105A1", "40565003")),
)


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
