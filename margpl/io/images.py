"""Reading and writing images in any format. The slow libraries are imported only for their own formats."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from margpl.errors import InputError, about
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.formats import format_by_name, format_of
from margpl.io.interfile.projections import read_interfile_image, write_interfile_image
from margpl.io.nifti import read_nifti, write_nifti


def read_volumes(path: Path) -> tuple[Float[np.ndarray, "volume *grid"], Grid]:
    """Every volume in a file, unchecked, and their grid. A single slice gives a 2D grid."""
    match format_of(path):
        case "nifti":
            values, affine = read_nifti(path)
        case "interfile":
            values, affine = read_interfile_image(path)
        case "nrrd":
            from margpl.io.nrrd import read_nrrd

            values, affine = read_nrrd(path)
        case "dicom":
            from margpl.io.dicom.images import read_dicom_image

            values, affine = read_dicom_image(path)
    shape = values.shape[: 2 if values.shape[2] == 1 else 3]
    with about(path):
        return np.moveaxis(values.reshape(*shape, -1), -1, 0), Grid.from_affine(shape, affine)


def read_image(path: str | Path) -> Image:
    """Read NIfTI, NRRD, Interfile or DICOM (a series' folder, or any file of it), in the file's units."""
    volumes, grid = read_volumes(Path(path))
    if len(volumes) > 1:
        raise InputError(f"{path}: this is not one 2D or 3D image: it holds {len(volumes)}. Save only one.")
    if not np.isfinite(volumes).all():
        raise InputError(f"{path}: {np.sum(~np.isfinite(volumes))} of the voxels are NaN or infinite.")
    return Image(jnp.asarray(volumes[0], float), grid)


def frame_of_reference(path: str | Path) -> str | None:
    """The FrameOfReferenceUID of a DICOM image or RTSTRUCT. None if it has none, as in other formats."""
    if format_of(Path(path)) != "dicom":
        return None
    from margpl.io.dicom.files import read_frame_of_reference

    return read_frame_of_reference(Path(path))


def write_image(path: str | Path, image: Image) -> None:
    """Write NIfTI (`.nii`, `.nii.gz`), NRRD (`.nrrd`) or Interfile (`.hv`)."""
    path = Path(path)
    if format_by_name(path) == "nifti":
        write_nifti(path, image)
    elif path.suffix == ".nrrd":
        from margpl.io.nrrd import write_nrrd

        write_nrrd(path, image)
    elif path.suffix.lower() == ".hv":
        write_interfile_image(path, image)
    else:
        raise InputError(f"{path}: the name of an image must end in .nii, .nii.gz, .nrrd or .hv.")
