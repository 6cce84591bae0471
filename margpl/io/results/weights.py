"""Gibbs weights for other software."""

from pathlib import Path

import nibabel
import numpy as np
from scipy import sparse

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.penalties.quadratic import Weights


def write_weights(path: str | Path, weights: Weights, grid: Grid) -> None:
    """Write w, of the penalty β Σ w_ij (λ_i − λ_j)² with each pair once.

    As NIfTI, volume k holds at each voxel the weight of its pair with the voxel `offsets[k]` away, and a
    comment in the header lists the offsets. As `.npz`, it is a symmetric SciPy matrix over voxels in C order.
    """
    name, values = Path(path).name.lower(), np.asarray(weights.values, np.float32)
    if name.endswith(".npz"):
        kind, *first = np.nonzero(values)
        second = first + np.array(weights.offsets)[kind].T
        pairs = [np.ravel_multi_index(tuple(voxels), grid.shape) for voxels in (first, second)]
        upper = sparse.coo_array((values[kind, *first], pairs), shape=(values[0].size,) * 2)
        sparse.save_npz(path, (upper + upper.T).tocsr())
    elif name.endswith((".nii", ".nii.gz")):
        file = nibabel.Nifti1Image(np.stack([np.atleast_3d(each) for each in values], axis=-1), grid.affine)
        file.header.set_xyzt_units("mm")
        offsets = f"margpl weights, version 1. Offsets: {[list(offset) for offset in weights.offsets]}"
        file.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", offsets.encode()))
        nibabel.save(file, path)
    else:
        raise InputError(f"{path}: the name for weights must end in .nii, .nii.gz or .npz.")
