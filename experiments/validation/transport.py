"""`refined` on a scan that margpl's projector did not make: an uneven phantom, simulated with GATE."""

import hashlib
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import center_of_mass, distance_transform_edt, gaussian_filter
from scipy.optimize import curve_fit

import margpl as mp
from experiments.benchmarks.timing import run_peer
from experiments.common import Run, select
from margpl.geometry.image import coarsen
from margpl.io.scans.windows import Selection, Window, photopeak_scan
from margpl.plots.style import METHOD_COLOURS, new_figure
from margpl.projectors.materials import attenuation_of
from margpl.sweeps.table import Row

GEOMETRY = mp.SpectGeometry.circular(views=60, bins=48, rows=32, bin_size=4.8, radius=130.0)
FINE = GEOMETRY.refined(3)
POINTS = FINE.grid().to_world(np.moveaxis(np.indices(FINE.grid().shape), 0, -1)) @ np.array(GEOMETRY.axes)
SEMI_AXES_MM, HALF_LENGTH_MM = (105.0, 80.0, 200.0), 60.0  # The body is an ellipsoid with flat ends.
WINDOW_EDGES_KEV = (119, 126, 154, 161)
POINT_SOURCE_VOXEL = (118, 90, 55)
# Photons emitted in each part of the simulation.
FOR_PRIMARIES, FOR_SCATTER, FOR_CALIBRATION = 36_000_000, 30_000_000, 2_000_000
REPEATS = 8  # How often each scattered photon is sent into the head.
SCATTER_SMOOTHING = (0, 1, 1, 1)  # σ in windows, views, bins and rows.
# Primary photons are sent only within half a view's step of the transaxial plane.
SHARE_SENT = np.sin(np.pi / len(GEOMETRY.angles))
SECONDS, PHOTONS_PER_DECAY, LINE_KEV, INTRINSIC_SIGMA_MM = 15.0, 0.885, 140.5, 3.6 / 2.355
METHODS, DRAWS, REGISTRATION_SD_MM = ("physicist", "refined"), 8, 2.0
QUANTITIES = ("mean", "total")
SCATTER_STYLES = {"windows": ("scatter from windows", None), "known": ("scatter known", "white")}


class Camera(NamedTuple):
    """What a scan of a point source in air shows.

    Attributes:
        gross_sensitivity, sensitivity: A view's photopeak counts per kBq, before and after the scatter
            estimate is taken off.
        misplacement_mm: The RMS distance, over the views, from the source's image to margpl's projection.
    """

    collimator: mp.Collimator
    gross_sensitivity: float
    sensitivity: float
    misplacement_mm: float


class Acquisition(NamedTuple):
    """The phantom's scan, its photopeak's primaries and expected scatter, and the true kBq/mL."""

    scan: mp.Scan
    primary: np.ndarray
    scatter: np.ndarray
    truth: np.ndarray


class Correction(NamedTuple):
    """An additive term, and the counts per kBq that go with it."""

    additive: np.ndarray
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
    folder = (run.cache or run.out / "unfinished").resolve() / f"gate-{code}"
    if not (folder / "projections.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "job.npz", **job)
        # Geant4 cannot be loaded without this, and later processes must not inherit it: JAX crashes with it.
        with patch.dict(os.environ, GLIBC_TUNABLES="glibc.rtld.optional_static_tls=2000000"):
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


def centroids(views: np.ndarray, pixel_mm: float) -> np.ndarray:
    middle = (np.array(views.shape[1:]) - 1) / 2
    return pixel_mm * (np.array([center_of_mass(view) for view in views]) - middle)


def misplacement(views: np.ndarray, collimator: mp.Collimator) -> float:
    projector = mp.spect_projector(GEOMETRY, mu=None, collimator=collimator)
    from_source = POINTS[1::3, 1::3, 1::3] - POINTS[POINT_SOURCE_VOXEL]
    source = np.prod(np.maximum(1 - np.abs(from_source) / GEOMETRY.bin_size, 0), axis=-1)
    expected = centroids(np.asarray(projector.forward(source)), GEOMETRY.bin_size)
    return float(np.sqrt(np.mean(np.sum((centroids(views, FINE.bin_size) - expected) ** 2, axis=1))))


def calibrated(run: Run) -> Camera:
    """From a scan of a point source in air. It is off the axis, so the views see it from 50 to 210 mm."""
    source, primaries = np.zeros(POINTS.shape[:3]), run.size(FOR_CALIBRATION, 200_000)
    source[POINT_SOURCE_VOXEL] = 1
    counts = simulated(run, source, FINE, material="G4_AIR", primary=primaries, scatter=0)["primary"]
    x, y, _ = POINTS[POINT_SOURCE_VOXEL]
    distances = FINE.radii + x * np.sin(FINE.angles) + y * np.cos(FINE.angles)
    sigmas = np.array([[fitted_sigma(view.sum(axis)) for axis in (0, 1)] for view in counts[1]])
    variances = np.mean(sigmas**2, axis=1) - 2 * FINE.bin_size**2 / 12  # Less the source's and the pixel's.
    slope, sigma0 = np.polyfit(distances, np.sqrt(variances - INTRINSIC_SIGMA_MM**2), 1).tolist()
    scan, exposure = as_scan(counts, FINE), len(FINE.angles) * kbq_of(primaries)
    gross, net = (float(each.sum()) / exposure for each in (scan.counts, scan.counts - scan.scatter))
    collimator = mp.Collimator(slope, sigma0, INTRINSIC_SIGMA_MM)
    return Camera(collimator, gross, net, misplacement(counts[1], collimator))


def acquired(run: Run, activity: np.ndarray) -> Acquisition:
    """Scatter is dear, so less of it is simulated. That is smoothed, scaled up and drawn again."""
    primaries, scattered = run.size((FOR_PRIMARIES, FOR_SCATTER), (500_000, 500_000))
    parts = simulated(run, activity, GEOMETRY, material="G4_WATER", primary=primaries, scatter=scattered)
    scaled_up = parts["scatter"] / (scattered * REPEATS) * primaries / SHARE_SENT
    expected = gaussian_filter(scaled_up, SCATTER_SMOOTHING, mode=("nearest", "wrap", "reflect", "reflect"))
    scan = as_scan(parts["primary"] + np.random.default_rng([run.seed, 1]).poisson(expected), GEOMETRY)
    truth = activity * kbq_of(primaries) / activity.sum() / FINE.grid().voxel_ml
    return Acquisition(scan, parts["primary"][1], expected[1], truth)


def corrections(camera: Camera, acquisition: Acquisition) -> dict[str, Correction]:
    """The windows are what a user has. The known scatter is a control, which shows what they cost."""
    return {
        "windows": Correction(np.asarray(acquisition.scan.scatter), camera.sensitivity),
        "known": Correction(acquisition.scatter, camera.gross_sensitivity),
    }


def camera_row(camera: Camera, acquisition: Acquisition) -> Row:
    counts = float(acquisition.scan.counts.sum())
    return {
        "point_misplacement_mm": camera.misplacement_mm,
        "cps_per_mbq": 1000 * camera.gross_sensitivity / SECONDS,
        "cps_per_mbq_less_scatter": 1000 * camera.sensitivity / SECONDS,
        "fwhm_at_100_mm": 2.355 * camera.collimator.sigma(100.0),
        "counts": round(counts),
        "scatter_share": 1 - acquisition.primary.sum() / counts,
        "estimated_scatter_share": float(acquisition.scan.scatter.sum()) / counts,
    }


def agreement(counts: np.ndarray, projections: dict[str, np.ndarray], correction: Correction) -> Row:
    """GATE's counts against margpl's projections of the true activity, and each part's best factor."""
    parts = {name: correction.sensitivity * part for name, part in projections.items()}
    expected = sum(parts.values()) + correction.additive
    used = expected > 1
    sd = np.sqrt(expected[used])
    residuals = (counts - expected)[used] / sd
    design = np.stack([part[used] / sd for part in parts.values()], axis=1)
    factors = 1 + np.linalg.lstsq(design, residuals)[0]
    row = {"over_model": counts.sum() / expected.sum(), "chi2_per_bin": np.mean(residuals**2)}
    return row | {f"{name}_factor": factor for name, factor in zip(parts, factors, strict=True)}


def model_rows(
    camera: Camera, projector: Any, acquisition: Acquisition, masks: dict[str, np.ndarray]
) -> list[Row]:
    """The primaries alone, and all the counts with each correction. No reconstruction takes part."""

    def projected(mask: np.ndarray) -> np.ndarray:
        kbq = coarsen(acquisition.truth * mask, 3, 3) * projector.grid.voxel_ml
        return np.asarray(projector.forward(kbq), float)

    parts = {name: projected(mask) for name, mask in (masks | {"rest": sum(masks.values()) == 0}).items()}
    counts, none = np.asarray(acquisition.scan.counts), Correction(np.zeros(()), camera.gross_sensitivity)
    return [{"scatter": "none"} | agreement(acquisition.primary, parts, none)] + [
        {"scatter": name} | agreement(counts, parts, correction)
        for name, correction in corrections(camera, acquisition).items()
    ]


def judged(estimate: mp.Estimate, truth: np.ndarray, masks: dict[str, np.ndarray]) -> list[Row]:
    """Each region's errors and 95% limits, as fractions of the truth. Withheld limits are kept too."""
    uncertainty = estimate.uncertainty and estimate.uncertainty._replace(withheld=None)
    rows, doubts, factor = [], estimate.diagnostics["doubts"], estimate.diagnostics.get("additive_factor")
    for region, (name, mask) in enumerate(masks.items()):
        row = {"region": name}
        true_values = truth[mask].mean(), truth[mask].sum() * FINE.grid().voxel_ml
        for quantity, true in zip(QUANTITIES, true_values, strict=True):
            row[f"{quantity}_error"] = float(getattr(estimate.uptake, quantity)[region]) / true - 1
            interval = uncertainty and getattr(uncertainty, quantity)(region)
            for side in ("low", "high"):
                row[f"{quantity}_{side}"] = interval and float(getattr(interval, side)) / true - 1
        rows.append(
            row | {"additive_factor": factor and float(factor), "doubt": uncertainty and doubts[region]}
        )
    return rows


def summary(rows: list[Row], **case: str) -> Row:
    """Over the draws with wrong masks. An interval that is withheld does not hold."""
    exact, *drawn = select(rows, **case)
    row = case | {"draws": len(drawn)}
    has_intervals = exact["mean_low"] is not None
    withheld = np.array([each["doubt"] is not None for each in drawn])
    for quantity in QUANTITIES:
        errors, low, high = (
            np.array([each[f"{quantity}_{column}"] for each in drawn], float)
            for column in ("error", "low", "high")
        )
        in_limits = (low <= 0) & (high >= 0)
        row |= {
            f"{quantity}_error_true_mask": exact[f"{quantity}_error"],
            f"{quantity}_bias": errors.mean(),
            f"{quantity}_rmse": np.sqrt(np.mean(errors**2)),
            f"{quantity}_half_width": np.median(high - low) / 2 if has_intervals else None,
            f"{quantity}_in_limits": int(in_limits.sum()) if has_intervals else None,
            f"{quantity}_held": int(np.sum(in_limits & ~withheld)) if has_intervals else None,
        }
    return row | {"withheld": int(withheld.sum()) if has_intervals else None}


def show_errors(axes: Axes, rows: list[Row], quantity: str) -> None:
    axes.axhline(0, color="0.8")
    series = itertools.product(SCATTER_STYLES.items(), METHODS)
    for ((scatter, (label, fill)), method), offset in zip(series, (-0.27, -0.09, 0.09, 0.27), strict=True):
        own, colour = select(rows, scatter=scatter, method=method), METHOD_COLOURS[method]
        error, low, high = (
            100 * np.array([row[f"{quantity}_{column}"] for row in own], float)
            for column in ("error", "low", "high")
        )
        places = np.arange(len(own)) + offset
        styles = ["solid" if row["doubt"] is None else "dotted" for row in own]
        axes.vlines(places, low, high, colour, styles)
        axes.plot(
            places, error, "o", color=colour, markerfacecolor=fill, markersize=4, label=f"{method}, {label}"
        )
    axes.set_xticks(range(len(own)), ["true", *map(str, range(1, len(own)))])


def draw(run: Run) -> None:
    rows, figure = run.rows("transport_runs"), new_figure(2, 3, (3.6, 2.8))
    panels, regions = np.reshape(figure.axes, (2, 3)), dict.fromkeys(row["region"] for row in rows)
    for line, quantity in zip(panels, QUANTITIES, strict=True):
        for axes, region in zip(line, regions, strict=True):
            show_errors(axes, select(rows, region=region), quantity)
            axes.set(title=f"{region}: {quantity}", xlabel="draw of the masks", ylabel="error (%)")
    handles, labels = panels[0, 0].get_legend_handles_labels()
    title = "Bars: 95% intervals, dotted if withheld."
    figure.legend(handles, labels, title=title, loc="outside lower center", ncols=4, frameon=False)
    run.figure("transport", figure)


def main(run: Run) -> None:
    camera, (activity, masks) = calibrated(run), phantom(run.seed)
    acquisition = acquired(run, activity)
    mu = mp.Image(in_body() * attenuation_of("water", LINE_KEV), FINE.grid())
    projector = mp.spect_projector(GEOMETRY, mu=mu, collimator=camera.collimator)
    run.table("transport_camera", [camera_row(camera, acquisition)])
    run.table("transport_model", model_rows(camera, projector, acquisition, masks))

    stated = mp.mask_boundary([mp.Image(mask, FINE.grid()) for mask in masks.values()])
    stated = stated.with_registration_error(REGISTRATION_SD_MM)
    errors = np.random.default_rng([run.seed, 2]).normal(size=(run.size(DRAWS, 1), stated.factor.shape[1]))
    boundaries = [stated, *map(stated.moved, errors)]
    rows = []
    for scatter, (additive, sensitivity) in corrections(camera, acquisition).items():
        problem = mp.Problem.of(acquisition.scan.counts, projector, additive)
        to_kbq_per_ml = 1 / (sensitivity * projector.grid.voxel_ml)
        for (number, boundary), method in itertools.product(enumerate(boundaries), METHODS):
            priors = mp.Priors().for_scatter(scatter == "windows")  # As the command.
            estimate = mp.estimate(problem, boundary, method, options=mp.Options(priors=priors)).scaled(
                to_kbq_per_ml
            )
            case = {"scatter": scatter, "method": method, "draw": number}
            rows += [case | row for row in judged(estimate, acquisition.truth, masks)]
    run.table("transport_runs", rows)
    cases = itertools.product(SCATTER_STYLES, METHODS, masks)
    run.table(
        "transport",
        [summary(rows, scatter=scatter, method=method, region=region) for scatter, method, region in cases],
    )
