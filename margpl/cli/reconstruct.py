"""`margpl reconstruct`"""

import enum
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from margpl.cli import options
from margpl.cli.results import RESULT_FILES, anatomy_check, region_centres, status, summary, write_results
from margpl.cli.runtime import console, stage
from margpl.errors import InputError
from margpl.geometry.grid import Grid
from margpl.geometry.image import Image
from margpl.io.images import read_image
from margpl.io.outputs import staged
from margpl.io.projections import read_projections
from margpl.methods.problem import Options, Problem
from margpl.methods.table import METHODS, default_method, estimate, method_named
from margpl.mri.posterior import LARGEST_RADIUS
from margpl.penalties.schemes import SCHEMES
from margpl.plots.images import planes_figure
from margpl.plots.style import save_figure
from margpl.projectors.spect import spect_projector, width_to_hold
from margpl.projectors.spect_geometry import SpectGeometry
from margpl.solvers.result import Reconstruction

SchemeName = enum.StrEnum("SchemeName", {name: name for name in SCHEMES})  # type: ignore[misc]
TISSUE_PER_CM = 0.05


def reconstruct(
    context: typer.Context,
    projections: Annotated[Path, typer.Argument(help="SPECT projections, as an Interfile header.")],
    psf: options.Psf,
    out: options.Out,
    mu: options.Mu = None,
    no_attenuation: options.NoAttenuation = False,
    additive: options.Additive = None,
    anatomy: Annotated[Path | None, typer.Option(metavar="FILE", help="The MRI, registered to --mu.")] = None,
    seed: options.Seeds = None,
    seed_voxel: options.SeedVoxels = None,
    registration_sd: options.RegistrationSd = 2.0,
    knots: options.Knots = None,
    estimator: options.EstimatorName = options.Estimator("spline"),
    largest_radius: options.LargestRadius = LARGEST_RADIUS,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"One of {', '.join(METHODS)}. "
            f"Default: {default_method(True)} with a region, else {default_method(False)}.",
        ),
    ] = None,
    beta: Annotated[float | None, typer.Option(help="The relative β. Default: chosen from the data.")] = None,
    resolution: Annotated[
        float | None, typer.Option(metavar="MM", help="Choose β for this full width at half maximum.")
    ] = None,
    weights: Annotated[
        SchemeName | None, typer.Option(help="The weight scheme. Default: binary; for taylor, smooth.")
    ] = None,
    diagonals: Annotated[
        bool, typer.Option("--diagonals", help="Use 8 or 26 neighbours, not 4 or 6.")
    ] = False,
    iterations: Annotated[
        int | None,
        typer.Option(min=1, help="For osem and kernel, how many (default 4). Otherwise, the most."),
    ] = None,
    subsets: Annotated[
        int | None, typer.Option(min=1, help="Default: 10 for osem and kernel, else views / 4.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Reconstruct the activity and, given an anatomy and a seed, measure a region's uptake."""
    method = method or default_method(anatomy is not None)
    chosen = method_named(method)
    if anatomy is None and (seed or seed_voxel or chosen.needs):
        needy = "A seed" if seed or seed_voxel else f"The method '{method}'"
        raise InputError(f"{needy} needs --anatomy FILE.")
    if not chosen.has_beta and (beta, resolution) != (None, None):
        raise InputError(f"The method '{method}' has no β. Set its --iterations and --subsets instead.")

    with staged(out, RESULT_FILES, overwrite) as folder:
        collimator, attenuation = options.parse_collimator(psf), options.read_mu(mu, no_attenuation)
        scan = read_projections(projections)
        extra = options.read_additive(additive, scan)
        mri = None if anatomy is None else read_image(anatomy)
        geometry, width, notes = _place(scan.geometry, attenuation, mri)
        for note in notes:
            console.print(note)
        boundary = None
        if mri is not None:
            has_region = seed or seed_voxel or chosen.needs != "anatomy"
            seeds = options.seed_points(mri, seed, seed_voxel) if has_region else []
            _require_overlap(mri.grid, seeds, geometry.grid(width))
        if mri is not None and seeds:
            boundary = options.fitted_boundary(mri, seeds, registration_sd, knots, estimator, largest_radius)

        with stage("Building the system model"):
            projector = spect_projector(geometry, mu=attenuation, collimator=collimator, width=width)
            problem, grid = Problem.of(scan.counts, projector, extra), projector.grid
        with stage(f"Reconstructing by {method}") as report:

            def progress(result: Reconstruction) -> None:
                error = f", estimated error {result.error:.2%}" if np.isfinite(result.error) else ""
                report(f"{result.passes:g} passes{error}")

            scheme = None if weights is None else SCHEMES[weights]
            settings = Options(scheme, diagonals, iterations, subsets, resolution, progress)
            found = estimate(problem, boundary, method, beta, settings, anatomy=mri)

        boundary, notes = found.boundary or boundary, notes + anatomy_check(found)
        write_results(folder, method, found, grid, {"inputs": context.params, "notes": notes})
        image = Image(found.reconstruction.image, grid)
        centres = (
            {"centre of activity": _centre_of_activity(image)}
            if boundary is None
            else region_centres(boundary)
        )
        figure = planes_figure(
            image, boundary, centres, status(method, found), "activity (counts per view)", "magma"
        )
        save_figure(figure, folder / "activity", vector=False)

    print(summary(method, found))
    print(f"Wrote {out}")


def _place(
    geometry: SpectGeometry, mu: Image | None, mri: Image | None
) -> tuple[SpectGeometry, int, list[str]]:
    """Where the field of view lies, how many voxels across hold the body, and what the user should know."""
    for name, image in [("attenuation map", mu), ("anatomy", mri)]:
        if image is not None and image.grid.ndim != geometry.grid().ndim:
            raise InputError(
                f"The {name} is {image.grid.ndim}D, but the projections have {geometry.rows} row(s)."
            )
    note = "The projections have no position, so their field of view is centred on the {}."
    if mu is None:
        placed = geometry if mri is None else geometry.centred_on(mri.grid)
        return placed, geometry.bins, [note.format("origin" if mri is None else "anatomy")]
    geometry, notes = geometry.centred_on(mu.grid), [note.format("attenuation map")]
    covered, needed = np.ptp(mu.grid.corners()[:, -1]), geometry.rows * geometry.row_size
    if mu.grid.ndim == 3 and covered < needed - geometry.row_size:
        notes.append(
            f"The attenuation map covers {covered:g} of the scan's {needed:g} mm. The rest is taken for air."
        )
    return geometry, width_to_hold(geometry, Image(mu.values > TISSUE_PER_CM, mu.grid)), notes


def _require_overlap(anatomy: Grid, seeds: list[np.ndarray], field: Grid) -> None:
    if not anatomy.overlaps(field) or any(
        anatomy.contains(seed) and not field.contains(seed) for seed in seeds
    ):
        raise InputError(
            "The anatomy and the scan's field of view do not overlap, or not at the seed. "
            "The anatomy must be registered to the attenuation map."
        )


def _centre_of_activity(image: Image) -> np.ndarray:
    weights = np.asarray(image.values, float) ** 4  # So that the planes pass through what is hot.
    return image.grid.to_world(
        np.round([np.average(index, weights=weights) for index in np.indices(weights.shape)])
    )
