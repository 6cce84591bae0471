"""Reading and writing images in any format. The slow libraries are imported only for their own formats."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import ndimage

from margpl.errors import InputError, about
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.formats import format_of
from margpl.io.interfile.images import read_interfile_image, write_interfile_image
from margpl.io.volumes.nifti import read_nifti, write_nifti

_VOXEL_RANGE_MM = (0.01, 100.0)


def read_volumes(path: Path) -> tuple[Float[np.ndarray, "volume *grid"], Grid]:
    """Every volume in a file, unchecked, and their grid. A single slice gives a 2D grid."""
    match format_of(path):
        case "nifti":
            values, affine = read_nifti(path)
        case "interfile":
            values, affine = read_interfile_image(path)
        case "nrrd":
            from margpl.io.volumes.itk import read_nrrd

            values, affine = read_nrrd(path)
        case "metaimage":
            from margpl.io.volumes.itk import read_metaimage

            values, affine = read_metaimage(path)
        case "dicom":
            from margpl.io.dicom.images import read_dicom_image

            values, affine = read_dicom_image(path)
    shape = values.shape[: 2 if values.shape[2] == 1 else 3]
    with about(path):
        grid = Grid.from_affine(shape, affine)
    if grid.spacing.max() < _VOXEL_RANGE_MM[0] or grid.spacing.min() > _VOXEL_RANGE_MM[1]:
        raise InputError(
            f"{path}: its voxels are {grid.voxel_size:.3g} mm across, so metres and millimetres are probably "
            "confused. Save it with its sizes and its unit in mm."
        )
    return np.moveaxis(values.reshape(*shape, -1), -1, 0), grid


def _outside_filled(values: Float[np.ndarray, "*grid"]) -> Float[np.ndarray, "*grid"]:
    """Reslicing leaves NaN round an image. It becomes zero or, as for a CT's air, the least value."""
    missing = np.isnan(values)
    if not missing.any() or missing.all():
        return values
    outside = ~ndimage.binary_fill_holes(~missing, np.ones((3,) * values.ndim))
    return np.where(outside, min(0, np.nanmin(values)), values)


def read_image(path: str | Path) -> Image:
    """Read NIfTI, MGH, NRRD, MetaImage, Interfile or DICOM (a series' folder, or any file of it)."""
    volumes, grid = read_volumes(Path(path))
    if len(volumes) > 1:
        raise InputError(f"{path}: this is not one 2D or 3D image: it holds {len(volumes)}. Save only one.")
    values = _outside_filled(volumes[0])
    if not np.isfinite(values).all():
        raise InputError(
            f"{path}: {np.sum(~np.isfinite(values))} of the voxels inside the image are NaN or infinite. "
            "Fill them in."
        )
    return Image(jnp.asarray(values, float), grid)


def frame_of_reference(path: str | Path) -> str | None:
    """The FrameOfReferenceUID of a DICOM image, SEG or RTSTRUCT. None if it has none, as in other formats."""
    if format_of(Path(path)) != "dicom":
        return None
    from margpl.io.dicom.files import read_frame_of_reference

    return read_frame_of_reference(Path(path))


def write_image(path: str | Path, image: Image) -> None:
    """Write NIfTI (`.nii`, `.nii.gz`), NRRD (`.nrrd`) or Interfile (`.hv`)."""
    path = Path(path)
    if path.name.lower().endswith((".nii", ".nii.gz")):
        write_nifti(path, image)
    elif path.suffix == ".nrrd":
        from margpl.io.volumes.itk import write_nrrd

        write_nrrd(path, image)
    elif path.suffix.lower() == ".hv":
        write_interfile_image(path, image)
    else:
        raise InputError(f"{path}: the name of an image must end in .nii, .nii.gz, .nrrd or .hv.")
