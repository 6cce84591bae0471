"""How far a sound study's counts may be from its model, which is never exact."""

import dataclasses
import math

PRIOR_REACH = 2.5  # Standard deviations of the stated errors that are forgiven: 0.6% of studies have more.
# What a unit of relative error adds to a statistic. Errors common to all the views go into the image.
DETAIL_BY_PSF, GAIN_BY_ADDITIVE, GAIN_BY_MU = 0.1, 0.25, 0.25


@dataclasses.dataclass(frozen=True)
class Limits:
    """A departure raises an alarm only if it is both significant and beyond its limit here.

    The defaults are for inputs with no stated error, and `allowing` widens them. docs/checks.md gives what
    sound and faulty studies score.

    Attributes:
        score: Standard deviations of counting noise.
        additive_ratio: The additive term over the counts beside the body, less what smoothing carries there.
        forgiven_additive: The share of the additive term by which any bin may be wrong.
        shift_mm: The views' RMS shift. A move of 6 mm halfway through the scan gives 2 to 3.
        view_gain: The views' RMS gain. A map 3 mm out of place gives 0.02, as does half an hour's decay.
        detail: The RMS share of the counts in detail that is too fine for the PSF.
        element_gain: Of one view, column or row against its neighbours.
        misfit: The RMS relative residual over blocks of bins.
        spilling_share: Of the map's outline, beyond which the activity goes on, as at a lesion in the skin.
        rim_share: Of the counts, from the grid's outermost voxels. A body that fills the grid gives 0.02.
    """

    score: float = 6.0
    additive_ratio: float = 1.0
    forgiven_additive: float = 0.0
    shift_mm: float = 1.2
    view_gain: float = 0.05
    detail: float = 0.035
    element_gain: float = 0.2
    misfit: float = 0.08
    spilling_share: float = 0.15
    rim_share: float = 0.05

    def allowing(self, psf_sd: float, additive_sd: float, mu_sd: float, additive_share: float) -> Limits:
        """With these relative errors, in a scan whose additive term is this share of the rest."""
        psf, additive, mu = (PRIOR_REACH * sd for sd in (psf_sd, additive_sd, mu_sd))
        return dataclasses.replace(
            self,
            additive_ratio=self.additive_ratio * (1 + additive),
            forgiven_additive=self.forgiven_additive + additive,
            view_gain=math.hypot(
                self.view_gain, GAIN_BY_ADDITIVE * additive * additive_share, GAIN_BY_MU * mu
            ),
            detail=self.detail + DETAIL_BY_PSF * psf,
        )
