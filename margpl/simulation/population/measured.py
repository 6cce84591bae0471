"""Ranges taken from results/real_regions.csv, which `python -m experiments real_regions` writes.

The sarcomas are 22 of Vallières et al. (2015), as the IBSI publishes them (CC BY 3.0): FDG PET with contours
drawn on MRI. Their ranges run from the lower tenth to the upper. The abdominal tumours and the kidneys are
those of The Christie NHS Foundation Trust's Lu-177 DOTATATE phantom, as Auer publishes it (MIT licence).
"""

from typing import NamedTuple

import numpy as np


class Range(NamedTuple):
    low: float
    high: float

    def uniform(self, rng: np.random.Generator) -> float:
        return float(rng.uniform(self.low, self.high))

    def log_uniform(self, rng: np.random.Generator) -> float:
        return float(np.exp(rng.uniform(np.log(self.low), np.log(self.high))))


# Shapes, from the sarcomas' lower tenth to the roundest and roughest of the abdominal tumours.
MIDDLE_OVER_LONG = Range(0.54, 0.86)
SHORT_OVER_LONG = Range(0.40, 0.74)
ROUGHNESS = Range(0.057, 0.23)
KIDNEY_MIDDLE_OVER_LONG = Range(0.57, 0.66)
KIDNEY_SHORT_OVER_LONG = Range(0.41, 0.54)

# Uptake in the sarcomas. The images carry their scanner's blur and noise.
LOG_SD = Range(0.23, 0.64)
CORRELATION_OVER_RADIUS = Range(0.086, 0.30)
EDGE_OVER_CORE = Range(0.46, 0.75)  # The outer third over the inner, in the half that falls most.
SURROUNDINGS_LOG_SD = 0.46  # The median. Since it includes noise, it is the most that a background is given.
