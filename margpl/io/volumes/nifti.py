"""Images in NIfTI and in FreeSurfer's MGH, whose world frame is RAS already."""

import itertools
import math
import zlib
from pathlib import Path

import nibabel
import numpy as np
from jaxtyping import Float
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.spatialimages import HeaderDataError

from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.limits import dimensions, require_sane_size

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns.
_BEST_COMPRESSION = 1032  # That of deflate, on a run of one value.
_DAMAGE = (ImageFileError, HeaderDataError, MGHError, EOFError, OSError, OverflowError, zlib.error)


def read_nifti(path: Path) -> tuple[Float[np.ndarray, "x y z volume"], Float[np.ndarray, "4 4"]]:
    """The values, in the file's voxel order, and the affine in mm."""
    try:
        with np.errstate(invalid="ignore"):  # NaN in the affine is refused later.
            file = nibabel.load(path)
        if isinstance(file, nibabel.Cifti2Image):
            raise InputError(
                f"{path}: this is CIFTI, which holds values on a surface. Give a volume, as from "
                "wb_command -cifti-separate or -label-to-volume-mapping."
            )
        if not isinstance(file, nibabel.Nifti1Pair | nibabel.MGHImage):
            raise InputError(
                f"{path}: this is Analyze, which does not tell left from right. Save it as NIfTI."
            )
        _require_room(path, file)
        if file.get_data_dtype().kind not in "fiu":
            raise InputError(f"{path}: the voxels are colours or complex numbers, not grey levels.")
        values = file.get_fdata(dtype=np.float32)
    except _DAMAGE as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path}: the file is truncated, damaged or not NIfTI ({cause}).") from error
    if values.ndim < 2 or not values.size:
        raise InputError(f"{path}: this is not a 2D or 3D image: its shape is {values.shape}.")
    values = values.reshape(*(*values.shape, 1)[:3], -1)
    return values, file.affine if isinstance(file, nibabel.MGHImage) else _affine(
        path, file, values.shape[:3]
    )


def _require_room(path: Path, file: nibabel.Nifti1Pair | nibabel.MGHImage) -> None:
    """nibabel takes all the memory that a header claims before it finds the file too short."""
    data, shape = Path(str(file.file_map["image"].filename)), list(map(int, file.shape))
    most = data.stat().st_size * (_BEST_COMPRESSION if data.suffix.lower() in (".gz", ".mgz") else 1)
    if math.prod(shape) * file.get_data_dtype().itemsize > most:
        raise InputError(f"{path}: the file is truncated: it is too short for {dimensions(shape)} values.")
    require_sane_size(path, shape)


def _affine(path: Path, file: nibabel.Nifti1Pair, shape: tuple[int, ...]) -> Float[np.ndarray, "4 4"]:
    header, scale = file.header, _MM_PER_UNIT.get(int(file.header["xyzt_units"]) % 8, 1.0)
    if not (header["qform_code"] or header["sform_code"]):
        raise InputError(
            f"{path}: it has no qform or sform, so left cannot be told from right. Save it with one."
        )
    if header["qform_code"] and header["sform_code"] and abs(np.linalg.det(file.affine)) > 0:
        # A qform cannot hold a shear, so it is compared with the nearest that it could be.
        nearest = nibabel.Nifti2Header()
        nearest.set_qform(file.affine)
        corners = np.array(list(itertools.product(*[(0, size - 1) for size in shape], [1])))
        apart = np.linalg.norm(corners @ (header.get_qform() - nearest.get_qform()).T, axis=1).max()
        if apart > nibabel.affines.voxel_sizes(file.affine).min() / 2:
            raise InputError(
                f"{path}: its qform and sform are {scale * apart:.3g} mm apart, and programs differ in which "
                "they take. Copy the right one over the other, as fslorient -copysform2qform or "
                "-copyqform2sform does."
            )
    return np.diag([scale, scale, scale, 1.0]) @ file.affine


def write_nifti(path: Path, image: Image) -> None:
    values = np.atleast_3d(np.asarray(image.values))
    file = nibabel.Nifti1Image(
        values if values.dtype == np.uint8 else values.astype(np.float32), image.grid.affine
    )
    file.set_qform(image.grid.affine, code="scanner")
    file.set_sform(image.grid.affine, code="scanner")
    file.header.set_xyzt_units("mm")
    nibabel.save(file, path)
