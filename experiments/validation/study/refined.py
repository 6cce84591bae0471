"""The default method on one study."""

import numpy as np

import margpl as mp
from experiments.validation.study.cases import scored
from margpl.sweeps.table import Row

WITH_INTERVALS = ("mean", "total", "volume")


def refined(study: mp.SimulatedStudy) -> list[Row]:
    """A refusal counts as an estimate of 0 whose interval is withheld. Withheld limits are still recorded."""
    problem, boundary = study.problem(), study.boundary()
    try:
        found = mp.estimate(problem, boundary)
    except mp.InputError as error:
        nothing = np.zeros(study.true_image.grid.shape)
        return [scored(study, 0, 0, nothing, method="refined") | {"withheld": f"Refused: {error}"}]
    image, converged = found.reconstruction.image, bool(found.reconstruction.converged)
    row = scored(study, found.uptake.mean[0], found.uptake.volume_ml[0], image, method="refined")
    for quantity in WITH_INTERVALS:
        value, low, high = map(float, getattr(found.uncertainty._replace(withheld=None), quantity)(0)[:3])
        row |= {quantity: value, f"{quantity}_low": low, f"{quantity}_high": high}
    (doubt,) = found.diagnostics["doubts"]
    return [row | {"converged": converged, "withheld": doubt}]
