"""`margpl boundary`"""

from pathlib import Path
from typing import Annotated

import typer

from margpl.boundary.regions import region_probability, region_sizes
from margpl.cli import options
from margpl.cli.placement import require_one_frame, require_one_origin
from margpl.cli.provenance import files_read
from margpl.cli.regions import NONE_MARKED, Regions
from margpl.cli.runtime import say
from margpl.errors import InputError
from margpl.io.images import frame_of_reference, read_image, write_image
from margpl.io.results.boundaries import write_boundary
from margpl.io.results.folders import results_folder
from margpl.plots.images import planes_figure, region_centres
from margpl.plots.style import save_figure

RESULT_FILES = ("probability.nii.gz", "boundary.png", "boundary.json")


@options.with_groups
def boundary(
    anatomy: Annotated[Path, typer.Argument(help="The MRI, as DICOM, NIfTI, NRRD or Interfile.")],
    out: options.Out,
    regions: Regions,
    registration_sd: options.RegistrationSd = 0.0,
    assume_registered: options.AssumeRegistered = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Find regions' boundaries in an MRI, and how uncertain they are."""
    if not regions:
        raise InputError(NONE_MARKED)
    with results_folder(out, RESULT_FILES, overwrite, reads=files_read(anatomy, regions.mask)) as results:
        folder = results.scratch
        if not assume_registered:
            require_one_origin(anatomy, *regions.mask or ())
            frames = [frame_of_reference(path) for path in (anatomy, *(regions.mask or ()))]
            require_one_frame("The anatomy and the masks", frames, "Give the image that they were drawn on")
        image = read_image(anatomy)
        found, names, public_names = regions.find(image, registration_sd)
        probability = region_probability(found, image.grid)
        if not probability.values.max() > 0.01:
            raise InputError("The regions lie outside the anatomy. Give the image that they were drawn on.")
        write_image(folder / "probability.nii.gz", probability)
        write_boundary(folder / "boundary.json", found, image.grid, public_names)
        figure = planes_figure(
            image, found, region_centres(found, public_names), "The anatomy", "grey level", "gray"
        )
        save_figure(figure, folder / "boundary", vector=False)
    for name, volume, sd, radial in zip(names, *region_sizes(found, image.grid), strict=True):
        say(f"region {name}: {volume:.4g} ± {sd:.2g} mL, radius ± {radial:.2g} mm (standard deviations)")
    say(f"Wrote {out}")
