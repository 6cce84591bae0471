"""Print what PyTomography reads from the scan in a folder, whose second window is the photopeak."""

import json
import sys

import numpy as np
from pytomography.algorithms import OSEM
from pytomography.io.SPECT import dicom
from pytomography.likelihoods import PoissonLogLikelihood
from pytomography.projectors.SPECT import SPECTSystemMatrix

path = f"{sys.argv[1]}/scan.dcm"
(grid, orbit), counts = dicom.get_metadata(path, 1), dicom.get_projections(path, 1)
image = OSEM(PoissonLogLikelihood(SPECTSystemMatrix([], [], grid, orbit), counts))(10, 2).numpy()
voxel = [np.average(index, weights=image) for index in np.indices(image.shape)]
found = {
    "degrees": orbit.angles,
    "radii_mm": 10 * np.array(orbit.radii),
    "counts": counts.flip(2),  # Its rows run towards the head.
    "scatter": dicom.get_energy_window_scatter_estimate(path, 1, 2, 0).flip(2),
    "source_lps": (grid.affine_matrix @ [*voxel, 1])[:3],
}
print(json.dumps({name: values.tolist() for name, values in found.items()}))
