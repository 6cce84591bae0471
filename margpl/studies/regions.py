"""From seeds, masks and a saved boundary to one boundary, with a name for each region."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.from_masks import mask_boundary
from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import require_apart
from margpl.errors import InputError, printable
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.io.masks import masks_in_image, read_masks
from margpl.mri.choice import fit_boundary
from margpl.mri.snapping import snap_to_edges
from margpl.studies.keys import REGISTRATION_SD_MM, Marks, Regions
from margpl.studies.placement import Motion
from margpl.studies.saved import held_registration_sd, read_saved, without_registration_error
from margpl.studies.sources import Sources

NONE_MARKED = "Mark a region with --seed X,Y,Z, --seed-voxel I,J,K or --mask FILE."


class Name(NamedTuple):
    """A region's name, and the same without any file's name, which may be a patient's."""

    own: str
    public: str


class Marked(NamedTuple):
    """`sources` names the function that found each region, where that is known."""

    boundary: Boundary
    names: list[str]
    public_names: list[str]
    sources: list[str | None]
    registration_sd: float
    notes: list[str]


def has_marks(keys: Marks) -> bool:
    return bool(keys.seed or keys.seed_voxel or keys.mask)


def has_regions(keys: Regions) -> bool:
    return has_marks(keys) or keys.boundary is not None


def require_consistent(keys: Marks) -> None:
    if keys.label and len(keys.mask) != 1:
        raise InputError("--label picks regions from one --mask.")
    if not keys.mask and (keys.refine_mask or keys.mask_sd is not None):
        raise InputError("--mask-sd and --refine-mask need --mask.")
    if keys.mask_values and not keys.mask:
        raise InputError("--mask-values needs --mask.")


def mark_regions(keys: Regions, anatomy: Image | None, motion: Motion, sources: Sources) -> Marked:
    """The regions of `seed`, then `seed_voxel`, then `mask`, then `boundary`."""
    if anatomy is None and (keys.seed or keys.seed_voxel or keys.refine_mask):
        raise InputError(f"{'--refine-mask' if keys.refine_mask else 'A seed'} needs --anatomy FILE.")
    placed, parts = anatomy and transformed(anatomy, motion.matrix), []
    voxels = _seed_voxels(keys, anatomy.grid) if anatomy else []
    masks, mask_names = _placed_masks(keys, anatomy, motion, sources)
    names = [*_numbered(0, len(voxels)), *mask_names]
    saved, saved_names = read_saved(keys.boundary, motion.matrix) if keys.boundary else (None, [])
    with sources.progress.stage("Finding the boundary"):
        if placed and voxels:
            seeds = [placed.grid.to_world(voxel) for voxel in voxels]
            parts.append(
                fit_boundary(
                    placed,
                    seeds,
                    knots=keys.knots,
                    estimator=keys.estimator,
                    largest_radius=keys.largest_radius,
                )
            )
        if masks:
            drawn = mask_boundary(masks, keys.mask_sd)
            parts.append(snap_to_edges(drawn, placed) if placed and keys.refine_mask else drawn)
        if saved:
            parts.append(saved)
            names += [Name(name, name) for name in saved_names] or _numbered(len(names), len(saved.shapes))
        if len({part.ndim for part in parts}) > 1:
            raise InputError("The anatomy and the regions must all be 3D, or all be one slice.")
        boundary = parts[0] if len(parts) == 1 else Boundary.joined(parts)
        own_names, public_names = (_distinct(each) for each in zip(*names, strict=True))
        require_apart(boundary, own_names)
    boundary, registration_sd, notes = _with_registration_error(boundary, keys.registration_sd)
    found_by = [source for part in parts for source in part.sources or [None] * len(part.shapes)]
    return Marked(boundary, own_names, public_names, found_by, registration_sd, notes)


def _with_registration_error(boundary: Boundary, stated: float | None) -> tuple[Boundary, float, list[str]]:
    """A saved boundary may hold one already. It is the same error, so the two are never added."""
    held = held_registration_sd(boundary)
    if held is None:
        sd = REGISTRATION_SD_MM if stated is None else stated
        return boundary.with_registration_error(sd), sd, []
    holds = f"The boundary holds a registration error of {held:.2g} mm"
    if stated is None:
        return boundary, held, [f"{holds}, so none is added. --registration-sd replaces it."]
    replaced = without_registration_error(boundary).with_registration_error(stated)
    return replaced, stated, [f"{holds}, which is replaced by {stated:g} mm."]


def _numbered(before: int, count: int) -> list[Name]:
    return [Name(str(number), str(number)) for number in range(before + 1, before + count + 1)]


def _distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:at] else f"{name} (region {at + 1})" for at, name in enumerate(names)]


def _placed_masks(
    keys: Marks, anatomy: Image | None, motion: Motion, sources: Sources
) -> tuple[list[Image], list[Name]]:
    masks, names = [], []
    for source in keys.mask:
        if isinstance(source, Path):
            grid = anatomy.grid if anatomy else None
            regions = read_masks(source, grid, keys.label, values=keys.mask_values, background=False)
            stem = re.sub(r"(\.seg)?\.\w+(\.gz)?$", "", printable(source.name), flags=re.I)
        else:
            regions, stem = masks_in_image(sources.image(source), keys.label, keys.mask_values), None
        is_in_place = isinstance(source, Path) and source in motion.in_place
        for name, mask in regions.items():
            masks.append(mask if is_in_place else transformed(mask, motion.matrix))
            is_nameless, public = (
                len(regions) == 1 and name.isdigit() and not keys.label,
                f"mask {len(masks)}",
            )
            names.append(Name(stem or public, public) if is_nameless else Name(name, name))
    return masks, names


def _seed_voxels(keys: Marks, grid: Grid) -> list[Float[np.ndarray, " dim"]]:
    for option, points in [("--seed", keys.seed), ("--seed-voxel", keys.seed_voxel)]:
        if any(len(point) < grid.ndim for point in points):
            raise InputError(f"{option} needs {grid.ndim} numbers, since the anatomy is {grid.ndim}D.")
    for voxel in keys.seed_voxel:
        if not all(-0.5 <= index <= size - 0.5 for index, size in zip(voxel, (*grid.shape, 1), strict=False)):
            shown = ",".join(f"{index:g}" for index in voxel)
            raise InputError(f"The seed voxel {shown} is outside the image, whose shape is {grid.shape}.")
    in_world = [grid.to_indices(point[: grid.ndim]) for point in keys.seed]
    return [*in_world, *(np.array(voxel[: grid.ndim]) for voxel in keys.seed_voxel)]
