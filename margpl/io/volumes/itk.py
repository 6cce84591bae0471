"""Images in NRRD and MetaImage, by way of ITK."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from jaxtyping import Float

from margpl.errors import InputError, printable
from margpl.geometry.image import Image
from margpl.geometry.itk import to_itk
from margpl.io.frames import SWAP_LPS_RAS
from margpl.io.limits import require_sane_size

_MM_PER_UNIT = {"": 1.0, "mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "µm": 0.001, "microns": 0.001}


def _fields(path: Path) -> dict[str, str]:
    """The header's text by key, for what ITK passes over."""
    with path.open(encoding="utf-8", errors="replace") as file:
        header = file.read(2**20).partition("\n\n")[0]
    return {key.lower(): value for key, value in re.findall(r"^([^#:\n]+):[ =](.*)$", header, re.MULTILINE)}


@contextlib.contextmanager
def _plainly_named(path: Path) -> Iterator[str]:
    """SimpleITK aborts the process on a name that is not UTF-8, so it gets links to the file and its like."""
    if printable(str(path)) == str(path):
        yield str(path)
        return
    with tempfile.TemporaryDirectory() as folder:
        for other in path.parent.iterdir():
            Path(folder, other.name).symlink_to(other.absolute())
        link = Path(folder, f"{Path(folder).name}{path.suffix}")
        link.symlink_to(path.absolute())
        yield str(link)


def _read(
    path: Path, name: str, io: str
) -> tuple[Float[np.ndarray, "x y z volume"], Float[np.ndarray, "4 4"]]:
    """The values, in the file's voxel order, and the affine to RAS in the file's unit."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO(io)
    try:
        with _plainly_named(path) as plain_name:
            reader.SetFileName(plain_name)
            reader.ReadImageInformation()
            require_sane_size(path, (*reader.GetSize(), reader.GetNumberOfComponents()))
            values = sitk.GetArrayFromImage(reader.Execute())
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].rpartition(": ")[2]
        detail = f" ({cause})" * (name == "NRRD")  # For MetaImage, ITK gives only the last system error.
        raise InputError(f"{path}: the file is truncated, damaged or not {name}{detail}.") from error
    if values.dtype.kind == "c" or "color" in _fields(path).get("kinds", ""):
        raise InputError(f"{path}: the voxels are colours or complex numbers, not grey levels.")
    ndim, affine = reader.GetDimension(), np.eye(4)
    steps = np.reshape(reader.GetDirection(), (ndim, ndim)) * reader.GetSpacing()
    affine[: min(ndim, 3), : min(ndim, 3)] = steps[:3, :3]
    affine[: min(ndim, 3), 3] = reader.GetOrigin()[:3]
    # ITK gives [z, y, x], with a fourth axis before them or the components after.
    values = values.transpose(*range(ndim)[::-1], *range(ndim, values.ndim))
    return values.reshape(*(*reader.GetSize(), 1)[:3], -1).astype(np.float32), SWAP_LPS_RAS @ affine


def read_metaimage(path: Path) -> tuple[Float[np.ndarray, "x y z volume"], Float[np.ndarray, "4 4"]]:
    return _read(path, "MetaImage", "MetaImageIO")


def read_nrrd(path: Path) -> tuple[Float[np.ndarray, "x y z volume"], Float[np.ndarray, "4 4"]]:
    (values, affine), fields = _read(path, "NRRD", "NrrdImageIO"), _fields(path)
    if "space directions" not in fields or re.search("time|left-handed|ST$|PST", fields.get("space", "")):
        raise InputError(
            f"{path}: it has no 'space directions' in a space such as LPS or RAS, so left cannot be told "
            "from right. Save it with them."
        )
    units = set(re.findall(r'"(.*?)"', fields.get("space units", ""))[:3]) or {"mm"}
    if len(units) > 1 or not units <= _MM_PER_UNIT.keys():
        raise InputError(f"{path}: its 'space units' are {fields['space units']}. Save it in mm.")
    affine[:3] *= _MM_PER_UNIT[units.pop()]
    return values, affine


def segment_names(path: Path) -> dict[tuple[int, int], str]:
    """The names that 3D Slicer gives in a `.seg.nrrd`, by volume and label."""
    fields = _fields(path)
    segments = [key.removesuffix("name") for key in fields if re.fullmatch(r"segment\d+_name", key)]
    places = [(fields.get(f"{key}layer", ""), fields.get(f"{key}labelvalue", "")) for key in segments]
    return {
        (int(layer), int(label)): fields[f"{key}name"]
        for key, (layer, label) in zip(segments, places, strict=True)
        if layer.isdecimal() and label.isdecimal()
    }


def write_nrrd(path: Path, image: Image) -> None:
    volume = to_itk(np.atleast_3d(np.asarray(image.values)), SWAP_LPS_RAS @ image.grid.affine)
    with tempfile.TemporaryDirectory() as folder:  # For a name that SimpleITK can take.
        sitk.WriteImage(volume, f"{folder}/image.nrrd", useCompression=True, imageIO="NrrdImageIO")
        shutil.copyfile(f"{folder}/image.nrrd", path)
