"""Transforms that place an anatomy in the scan's world: ITK's files, or a matrix as text."""

import re
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from margpl.errors import InputError
from margpl.io.frames import SWAP_LPS_RAS

DIRECTIONS = ("anatomy-to-scan", "scan-to-anatomy")
_LONGEST_TEXT = 2**20


def read_transform(path: str | Path, direction: str | None = None) -> Float[np.ndarray, "4 4"]:
    """The matrix that takes a point of the anatomy to the scan's world, both in RAS mm.

    `direction` says which way the file takes points. By default, a matrix in text (RAS) is "anatomy-to-scan",
    and an ITK file (LPS) is "scan-to-anatomy", as saved by a registration with the CT fixed. NiftyReg's and
    greedy's matrices are then "scan-to-anatomy" too.
    """
    if direction not in (None, *DIRECTIONS):
        raise InputError(
            f"A transform's direction must be one of {', '.join(DIRECTIONS)}, not '{direction}'."
        )
    matrix, usual = stored_transform(Path(path))
    return directed(matrix, direction or usual)


def directed(matrix: Float[np.ndarray, "4 4"], direction: str) -> Float[np.ndarray, "4 4"]:
    """From anatomy to scan, for a matrix that takes points in `direction`."""
    return matrix if direction == "anatomy-to-scan" else np.linalg.inv(matrix)


def stored_transform(path: Path) -> tuple[Float[np.ndarray, "4 4"], str]:
    """The file's own matrix in RAS mm, and the direction that its format usually has."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file.")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_LONGEST_TEXT)
    suffix = path.suffix.lower()
    if "\0" in text and suffix in (".mat", ".h5", ".hdf5"):
        return _from_itk(path, path.read_bytes(), suffix), "scan-to-anatomy"
    if re.search(r"^\s*Transform\s*:", text, re.MULTILINE):
        return _from_itk(path, _itk_text(path, text).encode(), ".tfm"), "scan-to-anatomy"
    if suffix == ".mat":
        raise InputError(
            f"{path}: a text .mat is FSL's, which works in scaled voxels and not in the world. Convert it to "
            "ITK (c3d_affine_tool -fsl2ras -oitk) or, if it really is in RAS mm, rename it to .txt."
        )
    return checked_transform(path, _matrix_in(path, text)), "anatomy-to-scan"


def _matrix_in(path: Path, text: str) -> Float[np.ndarray, "4 4"]:
    words = re.findall(r'[^\s,;\[\]"]+', re.sub(r"(#|%|//).*", "", text).replace("−", "-"))
    try:
        matrix = np.array(words, float).reshape(4, 4)
    except ValueError as error:
        raise InputError(
            f"{path}: this is neither an ITK transform nor a 4 × 4 matrix. A matrix is 16 numbers with "
            "decimal points, in UTF-8 or ASCII, and any other text must follow a #."
        ) from error
    if not np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-6):
        raise InputError(f"{path}: the last row must be 0 0 0 1, with the translation in the last column.")
    return np.vstack([matrix[:3], [0, 0, 0, 1]])


def _itk_text(path: Path, text: str) -> str:
    """The lines as ITK wants them. It stops quietly at a bad number, and takes a missing line as zeros."""
    lines = [" ".join(line.partition("#")[0].split()) for line in text.splitlines()]
    entries = [(key.strip(), value) for key, _, value in (line.partition(":") for line in lines if line)]
    parts = "".join(key[0] for key, value in entries if key and "CompositeTransform" not in value)
    numbers = [word for key, value in entries if key != "Transform" for word in value.split()]
    are_numbers = all(re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", word) for word in numbers)
    if not (are_numbers and re.fullmatch("(TPF|TFP)+", parts)):
        raise InputError(
            f"{path}: this ITK transform is truncated or damaged. Each 'Transform:' needs one line of "
            "'Parameters:' and one of 'FixedParameters:', with decimal points."
        )
    return "".join(f"{key}:{value}\n" for key, value in entries)


def _from_itk(path: Path, content: bytes, suffix: str) -> Float[np.ndarray, "4 4"]:
    import SimpleITK as sitk

    from margpl.geometry.itk import matrix_of

    # ITK goes by the ending, in lower case.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, f"transform{suffix}")
        copy.write_bytes(content)
        try:
            transform = sitk.ReadTransform(str(copy))
        except (RuntimeError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: the file is truncated, damaged or not an ITK transform.") from error
    if not transform.IsLinear():
        raise InputError(
            f"{path}: this transform is not linear. Give a rigid or affine one, or warp the anatomy and "
            "masks with it first."
        )
    return SWAP_LPS_RAS @ checked_transform(path, matrix_of(transform)) @ SWAP_LPS_RAS


def checked_transform(path: Path | str, matrix: Float[np.ndarray, "4 4"]) -> Float[np.ndarray, "4 4"]:
    if not np.isfinite(matrix).all():
        raise InputError(f"{path}: the transform holds NaN or infinity.")
    stretches = np.linalg.svd(matrix[:3, :3], compute_uv=False)
    if stretches.min() < 0.1 or stretches.max() > 10:
        raise InputError(
            f"{path}: the transform is singular, or not from mm to mm: it scales lengths by "
            f"{stretches.min():.3g} to {stretches.max():.3g}."
        )
    if np.linalg.det(matrix) < 0:
        raise InputError(
            f"{path}: the transform mirrors the anatomy. It must act on world positions, not on indices."
        )
    return matrix


def write_transform(path: str | Path, matrix: ArrayLike) -> None:
    """Write an ITK file (`.tfm`, `.txt`, `.mat` or `.h5`) that `read_transform` gives back as `matrix`."""
    import SimpleITK as sitk

    path = Path(path)
    if path.suffix not in (".tfm", ".txt", ".mat", ".h5"):
        raise InputError(f"{path}: the name of a transform must end in .tfm, .txt, .mat or .h5.")
    itk = SWAP_LPS_RAS @ np.linalg.inv(checked_transform(path, np.asarray(matrix, float))) @ SWAP_LPS_RAS
    transform = sitk.AffineTransform(itk[:3, :3].ravel().tolist(), itk[:3, 3].tolist())
    with tempfile.TemporaryDirectory() as folder:  # SimpleITK aborts the process on a name that is not UTF-8.
        sitk.WriteTransform(transform, str(copy := Path(folder, f"transform{path.suffix}")))
        path.write_bytes(copy.read_bytes())
