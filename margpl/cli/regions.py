"""The options that mark regions, by seeds or masks."""

import dataclasses
import enum
import math
import re
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from margpl.boundary.from_masks import mask_boundary
from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import require_apart
from margpl.cli.options import numbers, option
from margpl.cli.placement import NO_MOTION, Motion
from margpl.cli.runtime import stage
from margpl.errors import InputError, printable
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.geometry.placement import transformed
from margpl.io.masks import read_masks
from margpl.io.volumes.mask_values import KINDS
from margpl.mri.choice import fit_boundary
from margpl.mri.inputs import ESTIMATORS, LARGEST_RADIUS
from margpl.mri.snapping import snap_to_edges

Estimator = enum.StrEnum("Estimator", {name: name for name in ESTIMATORS})  # type: ignore[misc]
MaskValues = enum.StrEnum("MaskValues", {name: name for name in KINDS})  # type: ignore[misc]
DEFAULT_ESTIMATOR = Estimator("spline")
NONE_MARKED = "Mark a region with --seed X,Y,Z, --seed-voxel I,J,K or --mask FILE."


class Marked(NamedTuple):
    """The regions' boundary and names. `public_names` leave out files' names, which may be a patient's."""

    boundary: Boundary
    names: list[str]
    public_names: list[str]


@dataclasses.dataclass(frozen=True)
class Regions:
    seed: Annotated[
        list[str] | None, option("X,Y,Z", "A point in a region, in the anatomy's mm (RAS). May repeat.")
    ] = None
    seed_voxel: Annotated[
        list[str] | None,
        option("I,J,K", "A voxel of the anatomy in a region, from 0, in the file's order. May repeat."),
    ] = None
    mask: Annotated[
        list[Path] | None,
        option("FILE", "A binary mask, label map, probability map, DICOM SEG or RTSTRUCT. May repeat."),
    ] = None
    label: Annotated[
        list[str] | None, option("NAME", "A label or ROI of the mask to use. May repeat. Default: all.")
    ] = None
    mask_values: Annotated[
        MaskValues | None, option(None, "What the masks hold. Default: whichever they plainly do.")
    ] = None
    mask_sd: Annotated[
        float | None, option("MM", "The masks' RMS error. Default: a tenth of the thickness, from 0.5 to 2.")
    ] = None
    refine_mask: Annotated[
        bool,
        typer.Option("--refine-mask", help="Move the masks, within their error, to the anatomy's edges."),
    ] = False
    knots: Annotated[
        int | None,
        option("N", "A seed's spline coefficients. Default: chosen from the anatomy.", min=1, max=400),
    ] = None
    estimator: Annotated[Estimator, typer.Option(help="How to find a seed's boundary.")] = DEFAULT_ESTIMATOR
    largest_radius: Annotated[
        float, typer.Option(metavar="MM", help="The largest mean radius that a seed's region may have.")
    ] = LARGEST_RADIUS

    def __post_init__(self) -> None:
        if self.label and len(self.mask or ()) != 1:
            raise InputError("--label picks regions from one --mask.")
        if not self.mask and (self.refine_mask or self.mask_sd is not None):
            raise InputError("--mask-sd and --refine-mask need --mask.")
        if self.mask_values and not self.mask:
            raise InputError("--mask-values needs --mask.")
        if not self.largest_radius > 0:
            raise InputError(f"--largest-radius must be positive, not {self.largest_radius}.")

    def __bool__(self) -> bool:
        return bool(self.seed or self.seed_voxel or self.mask)

    def find(self, anatomy: Image | None, registration_sd: float, motion: Motion = NO_MOTION) -> Marked:
        """The regions of --seed, then --seed-voxel, then --mask."""
        if not 0 <= registration_sd < math.inf:
            raise InputError(f"--registration-sd must be finite and not negative, not {registration_sd}.")
        if anatomy is None and (self.seed or self.seed_voxel or self.refine_mask):
            raise InputError(f"{'--refine-mask' if self.refine_mask else 'A seed'} needs --anatomy FILE.")
        placed = anatomy and transformed(anatomy, motion.matrix)
        seeds = (
            [placed.grid.to_world(voxel) for voxel in self._seed_voxels(anatomy.grid)]
            if placed and anatomy
            else []
        )
        names = [str(number + 1) for number in range(len(seeds))]
        public_names, masks, parts = names.copy(), [], []
        for path in self.mask or ():
            regions = read_masks(
                path,
                anatomy.grid if anatomy else None,
                self.label or (),
                values=self.mask_values,
                background=False,
            )
            for name, mask in regions.items():
                masks.append(mask if path in motion.in_place else transformed(mask, motion.matrix))
                is_nameless = len(regions) == 1 and name.isdigit() and not self.label
                own = (
                    re.sub(r"(\.seg)?\.\w+(\.gz)?$", "", printable(path.name), flags=re.I)
                    if is_nameless
                    else name
                )
                names.append(own if own not in names else f"{own} (region {len(names) + 1})")
                public_names.append(f"mask {len(masks)}" if is_nameless else names[-1])
        with stage("Finding the boundary"):
            if placed and seeds:
                fitted = fit_boundary(
                    placed,
                    seeds,
                    knots=self.knots,
                    estimator=self.estimator,
                    largest_radius=self.largest_radius,
                )
                parts.append(fitted)
            if masks:
                drawn = mask_boundary(masks, self.mask_sd)
                parts.append(snap_to_edges(drawn, placed) if placed and self.refine_mask else drawn)
            if len({part.ndim for part in parts}) > 1:
                raise InputError("The anatomy and the masks must both be 3D, or both be one slice.")
            boundary = Boundary.joined(parts)
            require_apart(boundary, names)
        return Marked(boundary.with_registration_error(registration_sd), names, public_names)

    def _seed_voxels(self, grid: Grid) -> list[np.ndarray]:
        voxels = [
            grid.to_indices(numbers("--seed", text, grid.ndim, 3)[: grid.ndim]) for text in self.seed or []
        ]
        for text in self.seed_voxel or []:
            voxel = numbers("--seed-voxel", text, grid.ndim, 3)
            if not all(
                -0.5 <= index <= size - 0.5 for index, size in zip(voxel, (*grid.shape, 1), strict=False)
            ):
                raise InputError(f"The seed voxel {text} is outside the image, whose shape is {grid.shape}.")
            voxels.append(np.array(voxel[: grid.ndim]))
        return voxels
