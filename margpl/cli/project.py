"""`margpl project`"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from margpl.cli import options
from margpl.cli.runtime import console, stage
from margpl.errors import InputError
from margpl.geometry.image import resample
from margpl.io.images import read_image
from margpl.io.interfile import write_projections
from margpl.io.outputs import staged
from margpl.io.projections import read_projections
from margpl.io.scan import Scan
from margpl.projectors.spect import spect_projector, width_to_hold


def project(
    image: Annotated[Path, typer.Argument(help="The activity, as NIfTI or Interfile.")],
    like: Annotated[
        Path, typer.Option(metavar="PROJECTIONS", help="Interfile projections whose layout to use.")
    ],
    psf: options.Psf,
    out: Annotated[Path, typer.Option(metavar="FILE.hs", help="The header to write. Its data go beside it.")],
    mu: options.Mu = None,
    no_attenuation: options.NoAttenuation = False,
    additive: options.Additive = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Project an image, without noise. A voxel of value 1 in air gives one count in every view."""
    if out.suffix.lower() != ".hs":
        raise InputError(f"--out must end in .hs, not '{out.name}'.")
    with staged(out.parent, (out.with_suffix(".s").name, out.name), overwrite) as folder:
        collimator, attenuation = options.parse_collimator(psf), options.read_mu(mu, no_attenuation)
        activity, scan = read_image(image), read_projections(like)
        extra = options.read_additive(additive, scan)
        if np.min(np.asarray(activity.values)) < 0:
            raise InputError(f"{image}: activity cannot be negative. Set its negative voxels to zero.")
        if attenuation is not None and not attenuation.grid.overlaps(activity.grid):
            raise InputError(f"The attenuation map {mu} and the image {image} do not overlap.")
        geometry = scan.geometry.centred_on(activity.grid)
        console.print("The projections have no position, so their field of view is centred on the image.")
        with stage("Projecting"):
            width = width_to_hold(geometry, activity)
            projector = spect_projector(geometry, mu=attenuation, collimator=collimator, width=width)
            per_voxel = (projector.grid.voxel_size / activity.grid.voxel_size) ** activity.grid.ndim
            in_field = per_voxel * resample(activity, projector.grid)
            counts = projector.forward(in_field) + extra
        if in_field.sum() < 0.99 * (total := activity.values.sum()):
            console.print(f"{1 - in_field.sum() / total:.0%} of the activity is beyond the detector's rows.")
        if not np.isclose(per_voxel, 1, rtol=1e-3):
            console.print(
                f"The image has {per_voxel:.4g} voxels to a detector-sized one. Each counts in full."
            )
        write_projections(folder / out.name, Scan(counts, geometry))
    print(f"Wrote {out}")
