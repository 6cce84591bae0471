"""`margpl boundary`"""

from pathlib import Path
from typing import Annotated

import typer

from margpl.boundary.regions import region_probability, region_sizes
from margpl.cli import options
from margpl.cli.results import region_centres
from margpl.io.boundaries import write_boundary
from margpl.io.images import read_image, write_image
from margpl.io.outputs import staged
from margpl.mri.posterior import LARGEST_RADIUS
from margpl.plots.images import planes_figure
from margpl.plots.style import save_figure


def boundary(
    anatomy: Annotated[Path, typer.Argument(help="The MRI, as NIfTI or Interfile.")],
    out: options.Out,
    seed: options.Seeds = None,
    seed_voxel: options.SeedVoxels = None,
    registration_sd: options.RegistrationSd = 0.0,
    knots: options.Knots = None,
    estimator: options.EstimatorName = options.Estimator("spline"),
    largest_radius: options.LargestRadius = LARGEST_RADIUS,
    overwrite: options.Overwrite = False,
) -> None:
    """Find a region's boundary in an MRI, and how uncertain it is."""
    with staged(out, ("probability.nii.gz", "boundary.png", "boundary.json"), overwrite) as folder:
        image = read_image(anatomy)
        seeds = options.seed_points(image, seed, seed_voxel)
        found = options.fitted_boundary(image, seeds, registration_sd, knots, estimator, largest_radius)
        write_image(folder / "probability.nii.gz", region_probability(found, image.grid))
        write_boundary(folder / "boundary.json", found, image.grid)
        figure = planes_figure(image, found, region_centres(found), "The anatomy", "grey level", "gray")
        save_figure(figure, folder / "boundary", vector=False)
    for number, (volume, sd, radial) in enumerate(zip(*region_sizes(found, image.grid), strict=True), 1):
        print(f"region {number}: {volume:.4g} ± {sd:.2g} mL, radius ± {radial:.2g} mm (standard deviations)")
    print(f"Wrote {out}")
