"""Stated physics that no scanner has. The counts cannot show these, since another image fits them as well."""

from margpl.projectors.pet import PetProjector
from margpl.projectors.spect import SpectProjector

Scanner = SpectProjector | PetProjector

# Per cm. Muscle is 0.100 at 511 keV. Water is 0.110 at 364 keV, SPECT's highest line, and 0.13 at 245 keV.
LEAST_IN_SPECT, MOST_IN_PET = 0.104, 0.12
# Holes 1 mm wide blur by a σ of 0.42 mm at their face, as the positron's range and flight do in a PET ring.
LEAST_SIGMA_MM = 0.4
CLINICAL_PIXEL_MM = 1.5  # Finer pixels are those of scanners for small animals, which may be sharper.


def wrong_energy(scanner: Scanner, soft_tissue: float) -> str | None:
    """A reason, if soft tissue that attenuates this much per cm does not suit the scanner's photons."""
    if isinstance(scanner, PetProjector) and soft_tissue > MOST_IN_PET:
        comparison = "too much for PET"
    elif isinstance(scanner, SpectProjector) and 0 < soft_tissue < LEAST_IN_SPECT:
        comparison = "too little for SPECT"
    else:
        return None
    return (
        f"The attenuation map is for another energy: its soft tissue is {soft_tissue:.3f} per cm, which is "
        f"{comparison} (water is 0.096 at 511 keV). Give a map for this scan's energy, or the CT as --ct."
    )


def too_sharp(scanner: Scanner) -> str | None:
    """No blur at all is the user's own claim, as no attenuation is. A little is a slip of units."""
    sigma = float(scanner.sigma_at_face if isinstance(scanner, SpectProjector) else scanner.sigma)
    if 0 < sigma < LEAST_SIGMA_MM and scanner.grid.voxel_size > CLINICAL_PIXEL_MM:
        return (
            f"The PSF is narrower than any clinical scanner's: σ₀ is {sigma:.2g} mm. Give it in mm, not cm."
        )
    return None
