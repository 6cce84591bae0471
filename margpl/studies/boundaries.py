"""Regions in an anatomy alone, with no scan: what `margpl boundary` does."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from margpl.boundary.level_set import Boundary
from margpl.boundary.regions import RegionSizes, region_probability, region_sizes
from margpl.compile_cache import keeping_compiled_code
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.images import write_image
from margpl.io.results.boundaries import write_boundary
from margpl.io.results.folders import results_folder
from margpl.studies.frames import require_one_frame, require_one_origin
from margpl.studies.keys import BoundaryKeys, Marks, Regions, part
from margpl.studies.placement import NO_MOTION
from margpl.studies.progress import SILENT, Progress
from margpl.studies.provenance import files_read
from margpl.studies.regions import NONE_MARKED, has_marks, mark_regions, require_consistent
from margpl.studies.sources import Sources
from margpl.studies.wording import naming_keys

RESULT_FILES = ("probability.nii.gz", "boundary.png", "boundary.json")


@dataclasses.dataclass(frozen=True, eq=False)
class FoundRegions:
    """What `find_regions` returns.

    Attributes:
        probability: That each of the anatomy's voxels lies in a region.
    """

    boundary: Boundary
    names: list[str]
    sizes: RegionSizes
    probability: Image
    anatomy: Image
    _public_names: list[str]
    _reads: list[Path]

    def write(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write what `margpl boundary` writes."""
        with results_folder(Path(folder), RESULT_FILES, overwrite, reads=self._reads) as held:
            _write(held.scratch, self)


def find_regions(
    anatomy: str | Path | Image,
    out: str | Path | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = SILENT,
    **keys: Any,
) -> FoundRegions:
    """Find regions' boundaries in an MRI, and how uncertain they are, as `margpl boundary` does.

    `keys` are that command's options, as in `Study`. The other arguments are those of `run_study`.
    """
    given = BoundaryKeys(anatomy=anatomy, **keys)
    reads = [path.absolute() for path in files_read(given)]
    with naming_keys(), keeping_compiled_code(), contextlib.ExitStack() as stack:
        require_consistent(given)
        if not has_marks(given):
            raise InputError(NONE_MARKED)
        if out is not None:
            held = stack.enter_context(results_folder(Path(out), RESULT_FILES, overwrite, reads=reads))
        found = _find(given, Sources(progress), reads)
        if out is not None:
            _write(held.scratch, found)
    return found


def _find(keys: BoundaryKeys, sources: Sources, reads: list[Path]) -> FoundRegions:
    if keys.anatomy is None:
        raise InputError("There is no --anatomy.")
    if not keys.assume_registered:
        require_one_origin(keys.anatomy, *keys.mask)
        frames = [sources.frame(source) for source in (keys.anatomy, *keys.mask)]
        require_one_frame("The anatomy and the masks", frames, "Give the image that they were drawn on")
    anatomy = sources.image(keys.anatomy)
    regions = Regions(**dict(part(keys, Marks)), registration_sd=keys.registration_sd or 0.0)
    marked = mark_regions(regions, anatomy, NO_MOTION, sources)
    probability = region_probability(marked.boundary, anatomy.grid)
    if not np.asarray(probability.values).max() > 0.01:
        raise InputError("The regions lie outside the anatomy. Give the image that they were drawn on.")
    sizes = jax.device_get(region_sizes(marked.boundary, anatomy.grid))
    return FoundRegions(
        marked.boundary, marked.names, sizes, probability, anatomy, marked.public_names, reads
    )


def _write(folder: Path, found: FoundRegions) -> None:
    from margpl.plots.images import planes_figure, region_centres  # matplotlib is slow to import.
    from margpl.plots.style import png_of

    write_image(folder / "probability.nii.gz", found.probability)
    write_boundary(folder / "boundary.json", found.boundary, found.anatomy.grid, found._public_names)
    centres = region_centres(found.boundary, found._public_names)
    figure = planes_figure(found.anatomy, found.boundary, centres, "The anatomy", "grey level", "gray")
    (folder / "boundary.png").write_bytes(png_of(figure))
