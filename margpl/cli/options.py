"""Options that several commands share, and their meaning."""

import enum
import math
from pathlib import Path
from typing import Annotated

import jax
import numpy as np
import typer

from margpl.boundary.level_set import Boundary
from margpl.cli.runtime import stage
from margpl.errors import InputError
from margpl.geometry.image import Image
from margpl.io.images import read_image
from margpl.io.projections import read_projections
from margpl.io.scan import Scan
from margpl.mri.posterior import ESTIMATORS, fit_boundary
from margpl.projectors.collimator import Collimator

Estimator = enum.StrEnum("Estimator", {name: name for name in ESTIMATORS})  # type: ignore[misc]

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Seeds = Annotated[
    list[str] | None,
    typer.Option(metavar="X,Y,Z", help="A point in a region, in world mm (RAS). May repeat."),
]
SeedVoxels = Annotated[
    list[str] | None,
    typer.Option(
        metavar="I,J,K", help="A voxel of the anatomy in a region, from 0, in the file's order. May repeat."
    ),
]
RegistrationSd = Annotated[
    float,
    typer.Option(
        metavar="MM", help="The registration's error along each axis, with half a degree for each mm."
    ),
]
Knots = Annotated[
    int | None, typer.Option(min=1, help="The spline's coefficients. Default: 12 in 2D, 42 in 3D.")
]
EstimatorName = Annotated[Estimator, typer.Option(help="How to find the boundary.")]
LargestRadius = Annotated[
    float, typer.Option(metavar="MM", help="The largest mean radius that a region may have.")
]
Mu = Annotated[Path | None, typer.Option(metavar="FILE", help="The attenuation map, per cm.")]
NoAttenuation = Annotated[bool, typer.Option("--no-attenuation", help="Model no attenuation.")]
Psf = Annotated[
    str,
    typer.Option(
        metavar="SLOPE,SIGMA0_MM", help="The collimator's blur: σ = slope × distance + σ₀. 0,0 for none."
    ),
]
Additive = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Projections of expected scatter and background.")
]


def _numbers(option: str, text: str, counts: tuple[int, ...]) -> list[float]:
    try:
        values = [float(word) for word in text.split(",")]
    except ValueError:
        values = []
    if len(values) not in counts or not all(map(math.isfinite, values)):
        raise InputError(f"{option} needs {counts[0]} numbers with commas between them, not '{text}'.")
    return values


def parse_collimator(psf: str) -> Collimator:
    return Collimator(*_numbers("--psf", psf, (2,)))


def read_mu(mu: Path | None, no_attenuation: bool) -> Image | None:
    if (mu is not None) == no_attenuation:
        raise InputError("Give either --mu FILE or --no-attenuation.")
    return None if mu is None else read_image(mu)


def read_additive(path: Path | None, scan: Scan) -> jax.Array | float:
    if path is None:
        return 0.0
    additive = read_projections(path, scatter="none")
    counts, geometry = additive.counts, additive.geometry
    if counts.shape != scan.counts.shape:
        raise InputError(
            f"{path}: the additive term has shape {counts.shape}, and the projections {scan.counts.shape}."
        )
    if not np.allclose(
        np.exp(1j * np.array(geometry.angles)), np.exp(1j * np.array(scan.geometry.angles)), atol=0.01
    ):
        raise InputError(f"{path}: the additive term's views are at other angles than the projections'.")
    return counts


def seed_points(anatomy: Image, seeds: list[str] | None, seed_voxels: list[str] | None) -> list[np.ndarray]:
    """World points: first those of --seed, then those of --seed-voxel."""
    grid = anatomy.grid
    points = [np.array(_numbers("--seed", text, (grid.ndim, 3))[: grid.ndim]) for text in seeds or []]
    for text in seed_voxels or []:
        voxel = _numbers("--seed-voxel", text, (grid.ndim, 3))
        if not all(-0.5 <= index <= size - 0.5 for index, size in zip(voxel, (*grid.shape, 1), strict=False)):
            raise InputError(f"The seed voxel {text} is outside the image, whose shape is {grid.shape}.")
        points.append(grid.to_world(voxel[: grid.ndim]))
    if not points:
        raise InputError("Mark a region in the anatomy with --seed X,Y,Z or --seed-voxel I,J,K.")
    return points


def fitted_boundary(
    anatomy: Image,
    seeds: list[np.ndarray],
    registration_sd: float,
    knots: int | None,
    estimator: str,
    largest_radius: float,
) -> Boundary:
    if not 0 <= registration_sd < math.inf:
        raise InputError(f"--registration-sd must be finite and not negative, not {registration_sd}.")
    if not largest_radius > 0:
        raise InputError(f"--largest-radius must be positive, not {largest_radius}.")
    with stage("Fitting the boundary"):
        boundary = fit_boundary(
            anatomy, seeds, knots=knots, estimator=estimator, largest_radius=largest_radius
        )
    return boundary.with_registration_error(registration_sd)
