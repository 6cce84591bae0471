"""The PETRIC challenge's test of convergence, for margpl and its peers alike."""

import numpy as np


def petric_error(
    image: np.ndarray, reference: np.ndarray, in_object: np.ndarray, region: np.ndarray
) -> float:
    """At most 1 if the RMSE is within 1%, and the region's mean within 0.5%, of the background's mean."""
    background = in_object & ~region
    errors = (np.asarray(image, float) - reference) / reference[background].mean()
    rmse = max(np.sqrt(np.mean(errors[where] ** 2)) for where in (in_object, background))
    return float(max(rmse / 0.01, abs(errors[region].mean()) / 0.005))
