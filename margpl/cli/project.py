"""`margpl project`"""

from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer

from margpl.cli import options
from margpl.cli.notes import on_position, on_writer
from margpl.cli.physics import Physics
from margpl.cli.placement import require_one_frame, require_one_origin
from margpl.cli.provenance import files_read
from margpl.cli.runtime import console, say, stage
from margpl.errors import InputError
from margpl.geometry.image import Image, resample
from margpl.io.images import frame_of_reference, read_image
from margpl.io.projections import write_projections
from margpl.io.results.folders import results_folder
from margpl.io.scans.model import pet_blur
from margpl.io.scans.model_size import require_model_fits, require_resamplable
from margpl.io.scans.scan import Scan
from margpl.projectors.collimator import Collimator
from margpl.projectors.pet import pet_projector
from margpl.projectors.pet_geometry import PetGeometry
from margpl.projectors.spect import spect_projector, width_to_hold
from margpl.projectors.spect_geometry import SpectGeometry


@options.with_groups
def project(
    image: Annotated[Path, typer.Argument(help="The activity, as DICOM, NIfTI, NRRD or Interfile.")],
    like: Annotated[
        Path, typer.Option(metavar="PROJECTIONS", help="Projections or a sinogram, for the layout.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.hs", help="The header to write. Its data go beside it.")],
    physics: Physics,
    assume_registered: options.AssumeRegistered = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Project an image, without noise.

    In SPECT, a voxel of 1 in air gives one count in every view. In PET, it gives one for each voxel's width
    along a line.
    """
    if out.suffix.lower() != ".hs":
        raise InputError(f"--out must end in .hs, not '{out.name}'.")
    names, reads = (out.with_suffix(".s").name, out.name), files_read(image, like, *vars(physics).values())
    with results_folder(out.parent, names, overwrite, reads=reads, is_shared=True) as results:
        activity, scan = read_image(image), physics.read(like, scatter="none")
        mu, blur = physics.attenuation(scan), physics.blur(scan)
        extra, norm = physics.extra_counts(scan), physics.efficiencies(scan)
        if np.min(np.asarray(activity.values)) < 0:
            raise InputError(f"{image}: activity cannot be negative. Set its negative voxels to zero.")
        if mu is not None and not mu.grid.overlaps(activity.grid):
            raise InputError(f"The attenuation map and the image {image} do not overlap.")
        if not assume_registered:
            require_one_origin(image, physics.map_file)
            frames = [frame_of_reference(path) for path in filter(None, (image, physics.map_file))]
            require_one_frame("The files", [scan.frame_of_reference, *frames], "Give files of one study")
        for note in on_writer(scan):
            console.print(note)
        if scan.geometry.centre is None:
            console.print(on_position("image"))
        if mu is not None and (apart := np.linalg.norm(mu.grid.centre - activity.grid.centre)) > 0.1:
            console.print(
                f"The attenuation map's middle is {apart:.1f} mm from the image's. `reconstruct` centres the "
                "result on the map, so first crop or pad the map to the image's box."
            )
        geometry = scan.geometry.placed_on(activity.grid)
        with stage("Projecting"):
            if isinstance(geometry, PetGeometry):
                require_model_fits(geometry, activity.grid, mu)
                projector = pet_projector(geometry, mu=mu, blur=pet_blur(blur), grid=activity.grid)
                console.print(
                    f"The values are taken per {activity.grid.spacing[0]:.4g} mm of line, a voxel's width."
                )
                counts = projector.forward(jax.numpy.asarray(activity.values))
            else:
                counts = _spect_counts(activity, geometry, mu, blur)
        write_projections(
            results.scratch / out.name, Scan((counts if norm is None else counts * norm) + extra, geometry)
        )
    say(f"Wrote {out}")


def _spect_counts(activity: Image, geometry: SpectGeometry, mu: Image | None, blur: Collimator) -> jax.Array:
    width = width_to_hold(geometry, activity)
    require_model_fits(geometry, geometry.grid(width), mu)
    require_resamplable("image", activity.grid, geometry.grid(width))
    projector = spect_projector(geometry, mu=mu, collimator=blur, width=width)
    per_voxel = (projector.grid.voxel_size / activity.grid.voxel_size) ** activity.grid.ndim
    in_field = per_voxel * resample(activity, projector.grid)
    if in_field.sum() < 0.99 * (total := activity.values.sum()):
        console.print(f"{1 - in_field.sum() / total:.0%} of the activity is beyond the detector's rows.")
    if not np.isclose(per_voxel, 1, rtol=1e-3):
        console.print(f"The image has {per_voxel:.4g} voxels to a detector-sized one. Each counts in full.")
    return projector.forward(in_field)
