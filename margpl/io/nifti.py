"""Images in NIfTI, whose world frame is RAS already."""

import zlib
from pathlib import Path

import nibabel
import numpy as np
from jaxtyping import Float
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.limits import require_sane_size

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns.


def read_nifti(path: Path) -> tuple[Float[np.ndarray, "x y z volume"], Float[np.ndarray, "4 4"]]:
    """The values, in the file's voxel order, and the affine in mm."""
    try:
        with np.errstate(invalid="ignore"):  # NaN in the affine is refused later.
            file = nibabel.load(path)
        assert isinstance(file, nibabel.Nifti1Image)
        require_sane_size(path, file.shape)
        if file.get_data_dtype().kind not in "fiu":
            raise InputError(f"{path}: the voxels are colours or complex numbers, not grey levels.")
        values = file.get_fdata(dtype=np.float32)
    except (ImageFileError, HeaderDataError, EOFError, OSError, OverflowError, zlib.error) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: the file is truncated, damaged or not NIfTI ({cause}).") from error
    if values.ndim < 2 or not values.size:
        raise InputError(f"{path}: this is not a 2D or 3D image: its shape is {values.shape}.")
    if not (file.header["qform_code"] or file.header["sform_code"]):
        raise InputError(
            f"{path}: it has no qform or sform, so left cannot be told from right. Save it with one."
        )
    scale = _MM_PER_UNIT.get(int(file.header["xyzt_units"]) % 8, 1.0)
    return values.reshape(*(*values.shape, 1)[:3], -1), np.diag([scale, scale, scale, 1.0]) @ file.affine


def write_nifti(path: Path, image: Image) -> None:
    file = nibabel.Nifti1Image(np.atleast_3d(np.asarray(image.values, np.float32)), image.grid.affine)
    file.set_qform(image.grid.affine, code="scanner")
    file.set_sform(image.grid.affine, code="scanner")
    file.header.set_xyzt_units("mm")
    nibabel.save(file, path)
