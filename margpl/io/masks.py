"""Regions that people already have: binary masks, label maps, probability maps, SEGs and RTSTRUCTs."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from margpl.boundary.cut import is_cut_by_edge
from margpl.errors import InputError, about
from margpl.geometry.contours import fill_outlines, plane_spacing
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.formats import format_of
from margpl.io.images import read_volumes
from margpl.io.volumes.mask_values import KINDS, are_shares, interpret, not_zero

MARGIN_VOXELS = 4


class _Region(NamedTuple):
    """A region that is filled in only if it is chosen, since an atlas has hundreds."""

    name: str
    label: str
    fill: Callable[[], Image]
    is_background: bool = False


def _drawn_regions(path: Path, anatomy_grid: Grid | None) -> list[_Region] | None:
    from margpl.io.dicom.files import find_drawing, reading
    from margpl.io.dicom.structure_sets import read_structures

    with reading(path):
        if (dataset := find_drawing(path)) is None:
            return None
    if dataset.Modality == "SEG":
        from margpl.io.dicom.segmentations import read_segments

        return [_Region(*segment) for segment in read_segments(Path(str(dataset.filename)))]
    structures = read_structures(path, dataset)
    if not structures:
        raise InputError(f"{path}: this RTSTRUCT has no closed contours, only points, lines or empty ROIs.")
    with about(path):
        thickness = plane_spacing(max((each.outlines for each in structures), key=len))
    return [
        _Region(name, str(number), functools.partial(fill_outlines, outlines, anatomy_grid, thickness))
        for name, number, outlines in structures
    ]


def _voxel_regions(path: Path, kind: str | None) -> list[_Region]:
    volumes, grid = read_volumes(path)
    names = {}
    if format_of(path) == "nrrd":
        from margpl.io.volumes.itk import segment_names

        names = segment_names(path)
    return _regions_in(volumes, grid, kind, names, path)


def _regions_in(
    volumes: Float[np.ndarray, "volume *grid"],
    grid: Grid,
    kind: str | None,
    names: Mapping[tuple[int, int], str],
    path: Path | str,
) -> list[_Region]:
    def fill(values: np.ndarray, label: int) -> Image:
        return Image(values == label if values.dtype.kind == "i" else values, grid)

    regions, is_whole = [], are_shares(volumes)
    for index, volume in enumerate(volumes):
        with about(path if len(volumes) == 1 else f"{path}, volume {index + 1}"):
            values = interpret(volume, kind or ("probabilities" if is_whole else None))
        is_background = is_whole and values[np.ix_(*[[0, -1]] * grid.ndim)].mean() > 0.5
        labels = np.unique(not_zero(values)).tolist() if values.dtype.kind == "i" else [1] * int(values.any())
        for label in labels:
            parts = [label] if len(volumes) == 1 else [index + 1, label][: 1 + (len(labels) > 1)]
            number = ".".join(map(str, parts))
            name = names.get((index, label), number)
            regions.append(_Region(name, number, functools.partial(fill, values, label), is_background))
    if not regions:
        raise InputError(f"{path}: the mask is empty: every voxel is zero.")
    return regions


def _by_name(regions: Sequence[_Region]) -> dict[str, _Region]:
    """Under names that are distinct, not empty, and one printable line."""
    lines = [" ".join("".join(c if c.isprintable() else " " for c in each.name).split()) for each in regions]
    counts, named = Counter(lines), {}
    for line, region in zip(lines, regions, strict=True):
        name = line or region.label
        while name in named or (counts[name] > 1 and name == line):
            name = f"{name} ({region.label})"
        named[name] = region
    return named


def _choose(regions: dict[str, _Region], wanted: str) -> str:
    for matches in (
        [name for name in regions if name == wanted],
        [name for name in regions if name.casefold() == " ".join(wanted.casefold().split())],
        [name for name, region in regions.items() if region.label == wanted.strip()],
    ):
        if len(matches) == 1:
            return matches[0]
    listed = [name if name == each.label else f"{name!r} ({each.label})" for name, each in regions.items()]
    raise InputError(f"no one region is called {wanted!r}. There are: {', '.join(listed)}.")


def _cropped(image: Image) -> Image:
    values = np.asarray(image.values)
    is_inside, axes = values > 0, range(values.ndim)
    spans = [np.flatnonzero(is_inside.any(tuple(set(axes) - {axis}))) for axis in axes]
    if not spans[0].size:
        raise InputError("it is empty: its contours enclose nothing, or miss the anatomy's one slice.")
    box = tuple(slice(span[0], span[-1] + 1) for span in spans)
    margins = np.full((values.ndim, 2), MARGIN_VOXELS)
    if is_cut_by_edge(image):  # Zeros beyond the file's edge would hide that.
        margins = margins.clip(max=[(s.start, n - s.stop) for s, n in zip(box, values.shape, strict=True)])
    values = np.pad(values[box].astype(np.float32), margins)
    return Image(values, image.grid.window(([s.start for s in box] - margins[:, 0]).tolist(), values.shape))


def read_masks(
    path: str | Path,
    anatomy_grid: Grid | None = None,
    names: Sequence[str | int] = (),
    *,
    values: str | None = None,
    background: bool = True,
) -> dict[str, Image]:
    """Each region's membership, from 0 to 1, on its bounding box and, unless it is cut, a margin of zeros.

    A mask keeps its own voxel lattice. An RTSTRUCT takes that of `anatomy_grid`, as read and before any
    transform, if it was drawn on those slices. `names` picks regions by name, label or ROI number.
    `values` says whether the file holds "labels" or "probabilities", which is needed only where that is in
    doubt. Without `background`, the map that fills what the others of a stack leave is taken only by name.
    """
    if values not in (None, *KINDS):
        raise InputError(f"A mask's values must be one of {', '.join(KINDS)}, not '{values}'.")
    path = Path(path)
    drawn = _drawn_regions(path, anatomy_grid) if format_of(path) == "dicom" else None
    return _filled(drawn or _voxel_regions(path, values), names, background, path)


def masks_in_image(image: Image, names: Sequence[str | int], values: str | None) -> dict[str, Image]:
    """`read_masks` for an image that is in memory."""
    regions = _regions_in(np.asarray(image.values, np.float32)[None], image.grid, values, {}, "A mask")
    return _filled(regions, names, True, "A mask")


def _filled(
    listed: Sequence[_Region], names: Sequence[str | int], background: bool, path: Path | str
) -> dict[str, Image]:
    regions = _by_name(listed)
    with about(path):
        chosen = [_choose(regions, str(name)) for name in names]
    chosen = chosen or [name for name, region in regions.items() if background or not region.is_background]
    masks = {}
    for name in chosen:
        with about(f"{path}, region {name!r}"):
            masks[name] = _cropped(regions[name].fill())
    return masks
