"""Checks that files which are used together count their positions from the same place."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from margpl.errors import InputError
from margpl.io.formats import format_of
from margpl.io.images import read_volumes
from margpl.io.interfile.images import doubt_about_place


def require_one_frame(what: str, frames: Sequence[str | None], remedy: str) -> None:
    if len(set(frames) - {None}) > 1:
        raise InputError(
            f"{what} have differing frames of reference. {remedy} or, if their positions do agree, "
            "add --assume-registered."
        )


def require_one_origin(*sources: object) -> None:
    """Refuse an Interfile image with no offsets where another image suggests the other way to place it."""
    formats = {path: format_of(path) for path in sources if isinstance(path, Path)}
    doubts = {path: doubt_about_place(path) for path, kind in formats.items() if kind == "interfile"}
    unplaced = {path: shift for path, shift in doubts.items() if shift is not None}
    others = [path for path, kind in formats.items() if kind != "dicom"] if unplaced else []
    grids = {path: read_volumes(path)[1] for path in others}
    for (path, shift), other in itertools.product(unplaced.items(), others):
        gap, voxel = grids[other].centre - grids[path].centre, grids[path].spacing.min()
        now, otherwise = np.linalg.norm(gap), np.linalg.norm(gap - shift)
        if otherwise < now - voxel / 2 and (other in doubts or otherwise < voxel):
            raise InputError(
                f"{path} has no 'first pixel offset (mm)', and beside {other} it may be "
                f"{np.linalg.norm(shift):.0f} mm out of place: STIR puts the first slice at the origin, and "
                "others the middle. Add the offsets or, if the positions do agree, add --assume-registered."
            )
