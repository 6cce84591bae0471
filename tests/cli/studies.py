"""A small study, as files."""

import numpy as np

import margpl as mp
from tests.support import ellipsoid

CENTRE, LESION, RADIUS = np.array([30.0, -40, 100]), np.array([42.0, -32, 106]), 15.0
PSF = ("--psf", "0.02,1.5")


def write_study(folder, ndim):
    """Interfile projections of a lesion of 40 in a body of 10, and a NIfTI anatomy in another orientation."""
    geometry = mp.SpectGeometry.circular(24, 24, 16 if ndim == 3 else 1, 5.0, 80.0)
    grid = mp.Grid.centred(geometry.grid().shape, 5.0, CENTRE, geometry.axes)
    body = ellipsoid(grid, CENTRE[:ndim], np.array([52.0, 46, 60])[:ndim])
    mp.write_image(folder / "mu.hv", mp.Image(0.15 * body, grid))
    mp.write_image(
        folder / "true.nii", mp.Image(10 * body + 30 * ellipsoid(grid, LESION[:ndim], RADIUS), grid)
    )
    projector = mp.spect_projector(
        geometry, mu=mp.Image(0.15 * body, grid), collimator=mp.Collimator(0.02, 1.5)
    )
    rng = np.random.default_rng(0)
    counts = rng.poisson(projector.forward(mp.read_image(folder / "true.nii").values))
    mp.write_projections(folder / "scan.hs", mp.Scan(counts, geometry))
    fine = mp.Grid.centred(
        (36, 32, 30)[:ndim],
        (2, 2, 2 if ndim == 3 else 5),
        LESION + np.array([3, 3, 3 if ndim == 3 else -6]),
        np.eye(3)[:, [1, 0, 2]],
    )
    anatomy = ellipsoid(fine, LESION[:ndim], RADIUS, blur=1.5) + 0.1 * rng.normal(size=fine.shape)
    mp.write_image(folder / "mri.nii.gz", mp.Image(anatomy, fine))
    return folder
