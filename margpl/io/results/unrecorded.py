"""Knowing margpl's results where a folder has no record: release 0.1.0 kept none, and copies may lose it."""

import gzip
import json
import zlib
from collections.abc import Sequence
from pathlib import Path

# For each command's last file: the JSON file that vouches for its results, and a key of that file.
_VOUCHERS = {
    "run.json": ("run.json", "versions"),
    "boundary.json": ("boundary.json", "factor"),
    "results.csv": ("checkpoint/sweep.json", "versions"),
}
# What margpl's files hold near their start, by name or else by ending.
_MARKS = {
    "uptake.csv": b"region,volume_ml,mean,total,mean_low,",
    "ratios.csv": b"region,reference,ratio,ratio_low,",
    "results.csv": b"method,beta,mri_noise,counts,",
    "runs.csv": b"method,beta,mri_noise,counts,",
    "paired.csv": b"method,against,beta,",
    "images.npz": b"affine.npy",
    "weights.nii.gz": b"margpl weights",
    ".html": b"<title>margpl report",
    ".json": b'"format_version"',
    ".tfm": b"Transform: AffineTransform_double_3_3",
    ".dcm": b"margpl",
    ".png": b"Matplotlib",
    ".pdf": b"%PDF",
    ".gz": b"n+1\0",
}
_START_BYTES = 2**14
# A run's files are written, or copied, within this time of its last one. Only the weights come later.
_SAME_RUN_SECONDS = 300


def _is_marked(path: Path) -> bool:
    if path.is_dir():
        files = sorted(path.iterdir())
        numbered = [f"{number + 1:04d}.dcm" for number in range(len(files))]
        return [file.name for file in files] == numbered and all(map(_is_marked, files))
    mark = _MARKS.get(path.name) or _MARKS.get(path.suffix)
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return mark is not None and mark in file.read(_START_BYTES)
    except OSError, EOFError, zlib.error:
        return False


def unrecorded_results(folder: Path, names: Sequence[str]) -> list[str]:
    """Those of a command's files that its own JSON vouches for, and that look as margpl left them."""
    try:
        voucher, key = _VOUCHERS[names[-1]]
        run, finished = json.loads((folder / voucher).read_bytes()), (folder / names[-1]).stat().st_mtime
        if "format_version" not in run or key not in run:
            return []
        is_placed = bool({"transform", "register"} & set(run.get("inputs", ())))
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return []
    return [
        name
        for name in names
        if not (path := folder / name).is_symlink()
        and _is_marked(path)
        and (name != "anatomy.tfm" or is_placed)
        and (name != "regions.nii.gz" or "doubts" in run)
        and (name == "weights.nii.gz" or path.stat().st_mtime < finished + _SAME_RUN_SECONDS)
    ]
