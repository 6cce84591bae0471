"""`refined` on a scan that margpl's projector did not make: an uneven phantom, simulated with GATE."""

import hashlib
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import distance_transform_edt, gaussian_filter
from scipy.optimize import curve_fit

import margpl as mp
from experiments.common import Run, select
from experiments.timing import run_peer
from margpl.geometry.image import coarsen
from margpl.io.windows import Selection, Window, photopeak_scan
from margpl.plots.style import METHOD_COLOURS, OUTLINE_COLOUR, new_figure
from margpl.projectors.materials import attenuation_of
from margpl.reports.tables import uptake_rows
from margpl.sweeps.table import Row

GEOMETRY = mp.SpectGeometry.circular(views=60, bins=48, rows=32, bin_size=4.8, radius=130.0)
FINE = GEOMETRY.refined(3)
POINTS = FINE.grid().to_world(np.moveaxis(np.indices(FINE.grid().shape), 0, -1)) @ np.array(GEOMETRY.axes)
SEMI_AXES_MM, HALF_LENGTH_MM = (105.0, 80.0, 200.0), 60.0  # The body is an ellipsoid with flat ends.
WINDOW_EDGES_KEV = (119, 126, 154, 161)
POINT_SOURCE_VOXEL = (118, 90, 55)
PRIMARIES, SCATTERED, REPEATS, CALIBRATION = 36_000_000, 30_000_000, 8, 2_000_000
# Primary photons are sent only within half a view's step of the transaxial plane.
SHARE_SENT = np.sin(np.pi / len(GEOMETRY.angles))
SECONDS, PHOTONS_PER_DECAY, LINE_KEV, INTRINSIC_SIGMA_MM = 15.0, 0.885, 140.5, 3.6 / 2.355
METHODS, DRAWS, REGISTRATION_SD_MM = ("osem", "refined"), 8, 2.0


class Camera(NamedTuple):
    """The PSF, and a view's photopeak counts per kBq, before and after the scatter estimate is taken off."""

    collimator: mp.Collimator
    gross_sensitivity: float
    sensitivity: float


def radius_in(centre: tuple[float, ...], semi_axes: Any) -> np.ndarray:
    """0 at an ellipsoid's centre, and 1 on its surface."""
    return np.linalg.norm((POINTS - centre) / semi_axes, axis=-1)


def in_body(margin_mm: float = 0.0) -> np.ndarray:
    within_ends = np.abs(POINTS[..., 2]) < HALF_LENGTH_MM - margin_mm
    return within_ends & (radius_in((0, 0, 0), np.array(SEMI_AXES_MM) - margin_mm) < 1)


def phantom(seed: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The relative activity and the regions' masks, on the fine grid."""
    rng = np.random.default_rng(seed)

    def texture(sigma_mm: float, log_sd: float) -> np.ndarray:
        field = gaussian_filter(rng.normal(size=POINTS.shape[:3]), sigma_mm / FINE.bin_size, mode="wrap")
        return np.exp(log_sd * field / field.std())

    textured = radius_in((48, -24, 14), (23, 18, 20)) * texture(9, 0.1) < 1
    graded = radius_in((14, 36, -16), (17, 19, 16))
    kidney = (radius_in((-52, -4, 0), (27, 22, 44)) < 1) & (radius_in((-24, -4, 0), (13, 11, 16)) > 1)
    cortex = distance_transform_edt(kidney, FINE.bin_size) <= 8
    activity = np.select(
        [textured, graded < 1, kidney],
        [6 * texture(5, 0.4), 10 * (1 - 0.7 * graded**2), np.where(cortex, 6.0, 2.0)],
        texture(12, 0.25) * in_body(margin_mm=1.5),  # No voxel of the source may reach out of the water.
    )
    return activity, {"textured": textured, "graded": graded < 1, "kidney": kidney}


def simulated(run: Run, activity: np.ndarray, geometry: mp.SpectGeometry, **settings: Any) -> Any:
    """GATE's primary and scattered counts [window, view, bin, row]. Each job is simulated only once."""
    job = settings | {
        "activity": activity.astype("f4"),
        "voxel": FINE.bin_size,
        "semi_axes": SEMI_AXES_MM,
        "half_length": HALF_LENGTH_MM,
        "views": len(geometry.angles),
        "radius": geometry.radii[0],
        "bins": geometry.bins,
        "rows": geometry.rows,
        "pixel": geometry.bin_size,
        "window_edges": WINDOW_EDGES_KEV,
        "repeats": REPEATS,
        "seed": run.seed,
    }
    code = hashlib.sha256(b"".join(np.asarray(job[name]).tobytes() for name in sorted(job))).hexdigest()[:12]
    folder = run.out.resolve() / "unfinished" / f"gate-{code}"
    if not (folder / "projections.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "job.npz", **job)
        os.environ["GLIBC_TUNABLES"] = "glibc.rtld.optional_static_tls=2000000"  # Or Geant4 cannot be loaded.
        run_peer(run.gate_python, "--gate-python", "gate_spect.py", str(folder))
    return np.load(folder / "projections.npz")


def kbq_of(primaries: int) -> float:
    return primaries / SHARE_SENT / PHOTONS_PER_DECAY / SECONDS / 1000


def as_scan(counts: np.ndarray, geometry: mp.SpectGeometry) -> mp.Scan:
    """The photopeak, with the scatter that margpl estimates from the windows on either side."""
    ranges = itertools.pairwise(WINDOW_EDGES_KEV)
    windows = [Window(k + 1, "", (kev,), counts[k].astype(float)) for k, kev in enumerate(ranges)]
    return photopeak_scan(Path("GATE"), windows, geometry, ["Tc-99m"], Selection(None, "tew", None))


def fitted_sigma(profile: np.ndarray) -> float:
    def bell(mm: np.ndarray, height: float, centre: float, sigma: float) -> np.ndarray:
        return height * np.exp(-0.5 * ((mm - centre) / sigma) ** 2)

    mm = np.arange(len(profile)) * FINE.bin_size
    return curve_fit(bell, mm, profile, (profile.max(), mm[profile.argmax()], 4.0))[0][2]


def calibrated(run: Run) -> Camera:
    """From a scan of a point source in air. It is off the axis, so the views see it from 50 to 210 mm."""
    source, primaries = np.zeros(POINTS.shape[:3]), run.size(CALIBRATION, 200_000)
    source[POINT_SOURCE_VOXEL] = 1
    counts = simulated(run, source, FINE, material="G4_AIR", primary=primaries, scatter=0)["primary"]
    x, y, _ = POINTS[POINT_SOURCE_VOXEL]
    distances = FINE.radii + x * np.sin(FINE.angles) + y * np.cos(FINE.angles)
    sigmas = np.array([[fitted_sigma(view.sum(axis)) for axis in (0, 1)] for view in counts[1]])
    variances = np.mean(sigmas**2, axis=1) - 2 * FINE.bin_size**2 / 12  # Less the source's and the pixel's.
    slope, sigma0 = np.polyfit(distances, np.sqrt(variances - INTRINSIC_SIGMA_MM**2), 1).tolist()
    scan, exposure = as_scan(counts, FINE), len(FINE.angles) * kbq_of(primaries)
    gross, net = (float(each.sum()) / exposure for each in (scan.counts, scan.counts - scan.scatter))
    return Camera(mp.Collimator(slope, sigma0, INTRINSIC_SIGMA_MM), gross, net)


def acquired(run: Run, activity: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The phantom's primary and scattered counts, and its kBq. Scatter is smoothed, scaled and redrawn."""
    primaries, scattered = run.size((PRIMARIES, SCATTERED), (500_000, 500_000))
    parts = simulated(run, activity, GEOMETRY, material="G4_WATER", primary=primaries, scatter=scattered)
    expected = (
        gaussian_filter(parts["scatter"] / (scattered * REPEATS), (0, 0, 1, 1)) * primaries / SHARE_SENT
    )
    return parts["primary"], np.random.default_rng([run.seed, 1]).poisson(expected), kbq_of(primaries)


def agreement(camera: Camera, projected: np.ndarray, primary: np.ndarray, scan: mp.Scan) -> Row:
    """GATE's photopeak against margpl's projections of the true kBq, without scatter and with it."""
    counts, estimated = np.asarray(scan.counts), np.asarray(scan.scatter)
    row = {
        "cps_per_mbq": 1000 * camera.sensitivity / SECONDS,
        "fwhm_at_100_mm": 2.355 * camera.collimator.sigma(100.0),
        "counts": int(counts.sum()),
        "scatter_share": 1 - primary.sum() / counts.sum(),
        "estimated_scatter_share": estimated.sum() / counts.sum(),
    }
    for name, found, expected in [
        ("primary", primary, camera.gross_sensitivity * projected),
        ("all", counts, camera.sensitivity * projected + estimated),
    ]:
        row[f"{name}_over_model"] = found.sum() / expected.sum()
        row[f"{name}_chi2_per_bin"] = np.mean((found - expected)[expected > 1] ** 2 / expected[expected > 1])
    return row


def judged(estimate: mp.Estimate, truth: np.ndarray, masks: dict[str, np.ndarray]) -> list[Row]:
    """Means in kBq/mL, and totals in kBq. An interval that is withheld does not hold."""
    rows = []
    for found, mask in zip(uptake_rows(estimate, list(masks)), masks.values(), strict=True):
        row = {"region": found["region"]}
        for name, true in [("mean", truth[mask].mean()), ("total", truth[mask].sum() * FINE.grid().voxel_ml)]:
            low, high = (found[f"{name}_{side}"] for side in ("low", "high"))
            row |= {f"true_{name}": true, name: float(found[name])}
            row |= {f"{name}_low": low and float(low), f"{name}_high": high and float(high)}
            row[f"{name}_holds"] = low is not None and bool(low <= true <= high)
        rows.append(row | {"note": found.get("note")})
    return rows


def draw(images: dict[str, np.ndarray], masks: dict[str, np.ndarray], rows: list[Row]) -> Figure:
    figure = new_figure(3, 3, (3.8, 3.0))
    panels = np.reshape(figure.axes, (3, 3))
    inside = coarsen(sum(masks.values()), 3, 3)
    for line, region in zip(panels[:2], masks, strict=False):
        plane = masks[region].sum(axis=(0, 1)).argmax() // 3
        for axes, (name, image) in zip(line, images.items(), strict=True):
            axes.imshow(image[..., plane].T, cmap="gray_r", vmin=0, vmax=images["truth"][..., plane].max())
            axes.contour(inside[..., plane].T, [0.5], colors=OUTLINE_COLOUR, linewidths=0.6)
            axes.set(title=f"{name}, through the {region} lesion", ylim=(5, 42))
            axes.set_axis_off()
    for axes, region in zip(panels[2], masks, strict=True):
        axes.axhline(0, color="0.8")
        for method, (name, marker, offset) in itertools.product(
            METHODS, [("mean", "o", -0.15), ("total", "s", 0.15)]
        ):
            own = select(rows, region=region, method=method)
            values = [[row[name + side] for row in own] for side in ("", "_low", "_high")]
            error, low, high = 100 * (np.array(values, float) / own[0][f"true_{name}"] - 1)
            places, colour = np.arange(len(own)) + offset, METHOD_COLOURS[method]
            axes.vlines(places, low, high, colour)
            axes.plot(places, error, marker, color=colour, markersize=4, label=f"{method}, {name}")
        axes.set(title=region, xlabel="draw of the masks' errors (0: none)", ylabel="error (%)")
    figure.legend(
        *panels[2, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    return figure


def main(run: Run) -> None:
    camera, (activity, masks), grid = calibrated(run), phantom(run.seed), FINE.grid()
    primary, scatter, kbq = acquired(run, activity)
    truth = activity * kbq / activity.sum() / grid.voxel_ml
    scan = as_scan(primary + scatter, GEOMETRY)
    mu = mp.Image(in_body() * attenuation_of("water", LINE_KEV), grid)
    projector = mp.spect_projector(GEOMETRY, mu=mu, collimator=camera.collimator)
    images, voxel_ml = {"truth": coarsen(truth, 3, 3)}, projector.grid.voxel_ml
    projected = np.asarray(projector.forward(images["truth"] * voxel_ml))
    run.table("transport_model", [agreement(camera, projected, primary[1], scan)])

    problem, rows = mp.Problem.of(scan.counts, projector, scan.scatter), []
    stated = mp.mask_boundary([mp.Image(mask, grid) for mask in masks.values()])
    stated = stated.with_registration_error(REGISTRATION_SD_MM)
    errors = np.random.default_rng([run.seed, 2]).normal(size=(run.size(DRAWS, 1), stated.factor.shape[1]))
    for number, boundary in enumerate([stated, *map(stated.moved, errors)]):
        for method in METHODS:
            estimate = mp.estimate(problem, boundary, method).scaled(1 / (camera.sensitivity * voxel_ml))
            rows += [{"method": method, "draw": number} | row for row in judged(estimate, truth, masks)]
            images.setdefault(method, np.asarray(estimate.reconstruction.image))
    run.table("transport", rows)
    run.figure("transport", draw(images, masks, rows))
