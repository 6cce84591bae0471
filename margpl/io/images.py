"""Reading and writing images, in the format that the file's name gives."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np

from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.interfile import read_interfile_image, write_interfile_image
from margpl.io.nifti import read_nifti, write_nifti


def _is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def read_image(path: str | Path) -> Image:
    """Read a NIfTI or Interfile image, with its values as stored. A single slice becomes a 2D image."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    values, affine = read_nifti(path) if _is_nifti(path) else read_interfile_image(path)
    if not np.isfinite(values).all():
        raise InputError(f"{path}: {np.sum(~np.isfinite(values))} of the voxels are NaN or infinite.")
    values = values[:, :, 0] if values.shape[2] == 1 else values
    try:
        return Image(jnp.asarray(values, float), Grid.from_affine(values.shape, affine))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def write_image(path: str | Path, image: Image) -> None:
    """Write NIfTI (`.nii`, `.nii.gz`) or Interfile (`.hv`)."""
    path = Path(path)
    if _is_nifti(path):
        write_nifti(path, image)
    elif path.suffix.lower() == ".hv":
        write_interfile_image(path, image)
    else:
        raise InputError(f"{path}: the name of an image must end in .nii, .nii.gz or .hv.")
