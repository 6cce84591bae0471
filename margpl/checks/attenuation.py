"""The attenuation map against the fitted activity, and what is wrong with it in words."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from margpl.checks import outline
from margpl.checks.limits import Limits
from margpl.checks.refit import Fit
from margpl.checks.settings import Scanner, wrong_energy
from margpl.checks.slices import Slices, Slicing
from margpl.checks.wording import listed


class MapFindings(NamedTuple):
    """The defaults stand for a model with no map.

    Attributes:
        wrong_values: A reason, if the map is empty or for another energy.
        spilling_share: Of its outline, beyond which the activity goes on.
        uncovered: The slices in which it has no tissue, though the patient goes on.
        unsound: The slices in which a region cannot be measured for want of a map.
    """

    wrong_values: str | None = None
    spilling_share: float = 0.0
    uncovered: Slices = np.zeros(0, bool)
    unsound: Slices = np.zeros(0, bool)

    def wrong_outline(self, limits: Limits) -> str | None:
        if self.spilling_share <= limits.spilling_share:
            return None
        return (
            f"The attenuation map does not match the patient: the activity goes on beyond "
            f"{self.spilling_share:.0%} of its outline. Check that it is this patient's, in place, and not "
            "cut off at the sides."
        )

    def too_short(self) -> str:
        slices = listed("slice", self.uncovered if self.uncovered.any() else self.unsound)
        return f"The attenuation map is too short: it has no tissue in {slices}. Give a CT that covers them."


def map_findings(scanner: Scanner, slicing: Slicing, fit: Fit) -> MapFindings:
    if scanner.mu is None:
        return MapFindings()
    mu, image, sensitivity = (
        slicing.volume(scanner.mu),
        slicing.volume(fit.image),
        slicing.volume(fit.sensitivity),
    )
    if not outline.body_of(mu).any():
        return MapFindings(
            "The attenuation map is empty: it has no tissue in view. Give this scan's own map."
        )
    reach = int(np.ceil(outline.BLUR_REACH_MM / slicing.spacing[2]))
    bare = outline.bare_slices(mu)
    uncovered = outline.uncovered_slices(bare, image * sensitivity, reach)
    # Blur ties a region to the slices beside it. Where the body truly ends, a region may touch that end.
    near_uncovered = ndimage.maximum_filter1d(uncovered, 2 * reach + 1)
    far_from_tissue = ndimage.minimum_filter1d(bare, 2 * reach + 1)
    return MapFindings(
        wrong_values=wrong_energy(scanner, outline.soft_tissue(mu)),
        spilling_share=outline.spilling_share(image, sensitivity, mu, slicing.spacing),
        uncovered=uncovered,
        unsound=near_uncovered | far_from_tissue,
    )
