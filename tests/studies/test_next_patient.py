"""Only sizes are compiled in, and the air around the body is not worked on."""

import dataclasses

import jax
import numpy as np
import pytest

import margpl as mp
from tests.support import ellipsoid, sphere

BLUR = mp.Collimator(0.0163, 1.466)
# The small programs that read a map of another shape, and tabulate the paths through it.
FOR_A_MAP = {"_mean_of_samples", "_cropped_or_padded", "stored"}


def patient(middle, semi_axes, lesion, radius, map_width):
    """With an orbit that follows the body, and a map and a mask on grids of their own."""
    middle, semi_axes, lesion = map(np.array, (middle, semi_axes, lesion))
    own = mp.Grid.centred((map_width, map_width), 3.0, (*(middle - 9), middle[0]))
    circle = mp.SpectGeometry.circular(40, 64, 1, 4.0, 1.0).centred_on(own)
    radii = 50 + np.hypot(*(np.abs([np.sin(circle.angles), np.cos(circle.angles)]).T * semi_axes).T)
    geometry = dataclasses.replace(circle, radii=radii)
    fine = geometry.grid().refined(2)
    mask, mu = (
        ellipsoid(fine, middle + lesion, radius),
        mp.Image(0.15 * ellipsoid(own, middle, semi_axes), own),
    )
    activity = mp.resample(
        mp.Image(10 * ellipsoid(fine, middle, semi_axes) + 40 * mask, fine), geometry.grid()
    )
    expected = mp.spect_projector(geometry, mu=mu, collimator=BLUR).forward(activity)
    scan = mp.Scan(np.random.default_rng(0).poisson(expected + 5), geometry, np.full(expected.shape, 5.0))
    return {"projections": scan, "mu": mu, "psf": BLUR, "mask": mp.Image(mask, fine)}


FIRST = {"middle": (0, 0), "semi_axes": (72, 55), "lesion": (25, 10), "radius": 15.0, "map_width": 70}
NEXT = {"middle": (-140, 310), "semi_axes": (66, 44), "lesion": (-18, -8), "radius": 21.0, "map_width": 81}


def test_the_next_patient_compiles_only_what_reads_its_map(compilations):
    first, following = patient(**FIRST), patient(**NEXT)
    mp.run_study(mp.Study(**first))
    compilations.clear()
    (row,) = mp.run_study(mp.Study(**following)).uptake
    assert set(compilations) <= FOR_A_MAP and row["mean_low"] < 50 < row["mean_high"]


def test_leaving_out_the_air_changes_neither_the_grid_nor_the_numbers():
    keys = patient(**FIRST) | {"method": "plugin", "beta": 0.05}
    assert mp.body_grid(keys["projections"], keys["mu"], BLUR).shape == (48, 48)
    body, whole = (mp.run_study(mp.Study(**keys, width=width)) for width in (None, 64))
    assert body.image.grid == whole.image.grid and not np.asarray(body.image.values)[:, :5].any()
    assert body.uptake[0]["mean"] == pytest.approx(whole.uptake[0]["mean"], rel=0.005)


def test_a_program_does_not_grow_with_the_regions():
    grid = mp.Grid.centred((16, 16), 4.0)

    def products(regions):
        boundary = mp.Boundary.exact(*(sphere([5.0 * k, 0], 2) for k in range(regions)))
        lowered = jax.jit(lambda b: (b.on(grid), mp.regional_uptake(mp.Image(np.ones(grid.shape), grid), b)))
        return lowered.lower(boundary).as_text().count("dot_general")

    assert products(12) == products(2) > 0
