"""Stated physics that no scanner has. The counts cannot show these: another image fits them as well."""

from margpl.projectors.materials import attenuation_of
from margpl.projectors.pet import PetProjector
from margpl.projectors.spect import SpectProjector

PET_KEV = 511.0
# Soft tissue per cm is at most 0.101 at 511 keV, and water is 0.110 at 364 keV, the highest line in SPECT.
LEAST_IN_SPECT = 0.104
# As shares of water's attenuation. Broad-beam maps go down to 0.78, and acrylic is at 1.17.
LEAST_OF_WATER, MOST_OF_WATER = 0.74, 1.25
# Holes 1 mm wide blur by a σ of 0.42 mm at their face, as the positron's range and flight do in a PET ring.
LEAST_SIGMA_MM = 0.4
CLINICAL_PIXEL_MM = 1.5  # Finer pixels are those of scanners for small animals, which may be sharper.


def wrong_energy(
    scanner: SpectProjector | PetProjector, tissue: float, energy_kev: float | None
) -> list[str]:
    """Whether soft tissue of `tissue` per cm suits the photons."""
    remedy = "Give a map for this scan's energy, or the CT itself as --ct."
    if isinstance(scanner, PetProjector):
        energy_kev = PET_KEV
    if not tissue:
        return []
    if energy_kev is not None:
        water = attenuation_of("water", min(max(energy_kev, 50.0), 600.0))
        is_wrong = not LEAST_OF_WATER < tissue / water < MOST_OF_WATER
        return is_wrong * [
            f"The attenuation map is for another energy: its soft tissue is {tissue:.3f} per cm, "
            f"and water is {water:.3f} at {energy_kev:.0f} keV. {remedy}"
        ]
    return (tissue < LEAST_IN_SPECT) * [
        f"The attenuation map is for another energy: its soft tissue is {tissue:.3f} per cm, "
        f"which is too little for SPECT (PET's 511 keV gives 0.096). {remedy}"
    ]


def too_sharp(scanner: SpectProjector | PetProjector) -> list[str]:
    """No blur at all is the user's own claim, as no attenuation is. A little is a slip of units."""
    if isinstance(scanner, SpectProjector):
        least, typical = float(scanner.sigma_at_face), float(scanner.sigma_at_axis)
    else:
        least = typical = float(scanner.sigma)
    is_wrong = typical > 0 and least < LEAST_SIGMA_MM and scanner.grid.voxel_size > CLINICAL_PIXEL_MM
    return is_wrong * [
        f"The PSF is narrower than any clinical scanner's: σ₀ is {least:.2g} mm. "
        "Give it in mm, not cm, and with the detector's own blur."
    ]
